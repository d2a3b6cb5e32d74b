"""Where in the network two sides part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._core.types import Floats

# In the small models that we can run, rounding alone stays well under these.
DIVERGED_IN_FLOAT32 = 1e-3
DIVERGED_IN_16_BITS = 0.05


@dataclass(frozen=True)
class Divergence:
    """One prompt, followed through the layers of both sides."""

    request: str
    question: str
    distances: list[float | None]  # after each layer; None where a state is not finite
    first_layer: int | None  # counted from 0, as the checkpoint's tensors are


def distances(reference: Sequence[Floats], candidate: Sequence[Floats]) -> list[float | None]:
    """After each layer, how far a typical token's state has moved, as a share of its length.

    Each token is measured against itself, since a few have states far longer than the rest.
    The list is empty if the sides differ in layers, width or tokens.
    """
    if [state.shape for state in reference] != [state.shape for state in candidate]:
        return []
    with np.errstate(all="ignore"):
        found = [
            np.sqrt(np.mean(_squared(given - expected) / _squared(expected)))
            for expected, given in zip(reference, candidate, strict=True)
        ]
    return [float(distance) if np.isfinite(distance) else None for distance in found]


def first_past(measured: Sequence[float | None], limit: float) -> int | None:
    past = (layer for layer, size in enumerate(measured) if size is None or size > limit)
    return next(past, None)


def _squared(states: Floats) -> Floats:
    return np.asarray(np.square(states).sum(axis=1))
