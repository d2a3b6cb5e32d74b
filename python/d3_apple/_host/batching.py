"""Short text requests as one set of prompts, so that the weights are read once for them all."""

from collections.abc import Sequence

import numpy as np

from .._backends.base import Prompts
from .._backends.positions import text_positions
from .prepare import Prepared

# Enough rows to keep a matrix product busy, and few enough that the first request waits little.
BATCH_TOKENS = 1024
# A longer prompt gains little, and the steps that mix tokens would pad the others to its length.
_PROMPT_TOKENS = 192


def prompt_lengths(request: Prepared) -> list[int]:
    prefix = len(request.prefix.ids) if request.prefix else 0
    return [prefix + len(suffix) for suffix in request.distinct_suffixes()]


def short_text_tokens(request: Prepared) -> int | None:
    """The tokens of all its prompts, or None if it has media or is too long to join a batch."""
    lengths = [] if request.visuals else prompt_lengths(request)
    total = sum(lengths)
    return total if 0 < total <= BATCH_TOKENS and max(lengths) <= _PROMPT_TOKENS else None


def merge(requests: Sequence[Prepared], system_prefix: int) -> Prompts:
    """Every request's distinct prompts, in order. All share the `system_prefix` tokens."""
    whole = [
        np.concatenate([request.prefix.ids, suffix])
        for request in requests
        if request.prefix is not None
        for suffix in request.distinct_suffixes()
    ]
    return Prompts(
        prefix=whole[0][:system_prefix],
        suffixes=[ids[system_prefix:] for ids in whole],
        positions=text_positions(0, max(map(len, whole))),
        media_slots=np.empty(0, np.int32),
        features=(),
    )
