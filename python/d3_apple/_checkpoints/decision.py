"""`decision_config.json`: how prompts are attended to and how answers are read out."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from .._core.errors import CheckpointError
from .._core.questions import MAX_OPTIONS
from .documents import reading_json

AttentionMode: TypeAlias = Literal["noncausal_full_attention", "prefix_bidir", "causal"]
ATTENTION_MODES: tuple[AttentionMode, ...] = get_args(AttentionMode)

_KNOWN: dict[str, tuple[object, ...]] = {
    "format_version": (1,),
    "prompt": ("d3",),
    "pooling": ("last",),
    "readout_dtype": ("float32", "bfloat16"),
    "attention_mode": ATTENTION_MODES,
    "prompt_layout": (None,),
    "temperature_by_questions": (None,),
}
_DEFAULTS: dict[str, Any] = {
    "attention_mode": "causal",
    "readout_dtype": "float32",
    "temperature": 1.0,
}


@dataclass(frozen=True)
class Decision:
    codes: tuple[str, ...]
    attention_mode: AttentionMode
    temperature: float = 1.0
    max_length: int | None = None
    token_ids: tuple[int, ...] | None = None  # of the codes, to check the tokenizer against


def read_decision(path: Path) -> Decision:
    with reading_json(path) as document:
        given = _DEFAULTS | document
        for key, known in _KNOWN.items():
            if given.get(key) not in known:
                raise CheckpointError(
                    f"{path} sets {key} to {given.get(key)!r}, which this release does not "
                    f"implement (it has {', '.join(map(repr, known))})"
                )
        temperature = float(given["temperature"])
        if not 0 < temperature < math.inf:
            raise ValueError(f"the temperature is {temperature}, not a positive number")
        codes, token_ids = tuple(map(str, given["codes"])), tuple(given["token_ids"])
        if not len(set(codes)) == len(codes) == len(token_ids) == MAX_OPTIONS:
            raise ValueError(f"it must list {MAX_OPTIONS} distinct codes and their token ids")
        max_length = given.get("max_length") or given.get("validated_length")
        return Decision(
            codes, given["attention_mode"], temperature, max_length and int(max_length), token_ids
        )
