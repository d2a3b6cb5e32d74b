"""What to put in a bundle: its buckets, its precisions, and any rules that it is made for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from d3_apple._core.errors import D3Error
from d3_apple._watch.rules import Rule

BYTES_A_WEIGHT = {"int8": 1, "fp16": 2, "fp32": 4}
_SMALLEST = 16
_MOST_TOKENS = 32_768
_MOST_PATCHES = 16_384


@dataclass(frozen=True)
class Plan:
    text_buckets: tuple[int, ...] = (256, 640, 1536, 4096)
    vision_buckets: tuple[int, ...] = (320, 1536, 3072)
    weights: str = "int8"
    compact: bool = False  # int8 embeddings and a tower stored in float16, which is format 2
    # With these, a look graph replaces the text graphs. It needs no bucket, but takes one.
    rules: Mapping[str, Rule] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.weights not in BYTES_A_WEIGHT:
            raise D3Error(f"no weights {self.weights!r}; choose from {', '.join(BYTES_A_WEIGHT)}")
        if self.rules and not self.compact:
            raise D3Error("--rules needs --preset phone")
        if self.rules and len(set(self.text_buckets)) > 1:
            raise D3Error("with --rules there is one text graph; give --text-buckets one size")
        for kind, most in (("text", _MOST_TOKENS), ("vision", _MOST_PATCHES)):
            sizes = tuple(sorted(set(getattr(self, f"{kind}_buckets"))))
            if not sizes and kind == "text" and self.rules:
                continue
            if not sizes or sizes[0] < _SMALLEST or sizes[-1] > most:
                raise D3Error(f"--{kind}-buckets takes sizes from {_SMALLEST} to {most:,}")
            object.__setattr__(self, f"{kind}_buckets", sizes)
        for size in self.vision_buckets:
            if size % 4:
                raise D3Error(
                    f"--vision-buckets counts patches, four to a token; use {size + -size % 4}, "
                    f"not {size}"
                )


# A 2-second look is two frame pairs of up to 100,352 pixels (392 patches), and a question.
_CAMERA = Plan(text_buckets=(352,), vision_buckets=(400,))
PRESETS = {"default": Plan(), "camera": _CAMERA, "phone": replace(_CAMERA, compact=True)}
