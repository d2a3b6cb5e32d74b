"""What to put in a bundle: its buckets, and the precision of its text graph."""

from dataclasses import dataclass

from d3_apple._core.errors import D3Error

BYTES_A_WEIGHT = {"int8": 1, "fp16": 2, "fp32": 4}
_SMALLEST = 16
_MOST_TOKENS = 32_768
_MOST_PATCHES = 16_384


@dataclass(frozen=True)
class Plan:
    text_buckets: tuple[int, ...] = (256, 640, 1536, 4096)
    vision_buckets: tuple[int, ...] = (320, 1536, 3072)
    weights: str = "int8"

    def __post_init__(self) -> None:
        if self.weights not in BYTES_A_WEIGHT:
            raise D3Error(f"no weights {self.weights!r}; choose from {', '.join(BYTES_A_WEIGHT)}")
        for kind, most in (("text", _MOST_TOKENS), ("vision", _MOST_PATCHES)):
            sizes = tuple(sorted(set(getattr(self, f"{kind}_buckets"))))
            if not sizes or sizes[0] < _SMALLEST or sizes[-1] > most:
                raise D3Error(f"--{kind}-buckets takes sizes from {_SMALLEST} to {most:,}")
            object.__setattr__(self, f"{kind}_buckets", sizes)
        for size in self.vision_buckets:
            if size % 4:
                raise D3Error(
                    f"--vision-buckets counts patches, four to a token; use {size + -size % 4}, "
                    f"not {size}"
                )


PRESETS = {
    "default": Plan(),
    # A 2-second look is two frame pairs of up to 100,352 pixels (392 patches), and a question.
    "camera": Plan(text_buckets=(352,), vision_buckets=(400,)),
}
