"""Settling whether a folder stores its norms' scales whole, or as offsets from one.

Read the wrong way, a model runs and answers nonsense. Tensors' names do not tell, and nor does the
size of a tensor's values, since both kinds occur near 0.5. Their rounding can. Adding 1 drops a
small number's last bits, so a sum never has bits that its difference from 1 could not hold; and
since ties round to even, its own last bit is more often 0 than 1.
"""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .._core.errors import CheckpointError
from .._core.types import Floats
from .documents import unrelated
from .layouts import STATEMENT, Identified, Norms
from .shapes import is_offset_norm
from .weights import Weights

_ENOUGH = 32  # distinct values, so that a few round numbers prove nothing
_SIGMAS = 3
# Training or casting after a conversion rounds anew the few scales that are under 0.5.
_STRAY_SHARE = 0.1
# Training starts every scale at 1. This near to it, too few sums tie to show in a small model.
_BARELY_TRAINED = 0.2


def settle(weights: Weights, found: Identified) -> None:
    """By the user's word, or by the marks if the tensors bear them out. Otherwise, refuse."""
    weights.norms_are_whole = _are_whole(weights, found)


def settle_beside(converted: Weights, original: Weights) -> None:
    """By comparison with the weights that they came from, whatever the marks say."""
    stored, whole = _stored(converted), _stored(original) + (not original.norms_are_whole)
    for offset in (0, 1):
        if np.allclose(stored + offset, whole, rtol=0.01, atol=0.01):  # bfloat16 keeps 8 bits
            converted.norms_are_whole = offset == 0
            return
    raise unrelated(converted.folder, original.folder, "norms")


def _are_whole(weights: Weights, found: Identified) -> bool:
    if found.stated:
        return found.stated is Norms.WHOLE
    marked, name = found.layout.norms, found.layout.name
    if marked is Norms.WHOLE and not weights.is_converted:
        raise unsettled(found, f"it is marked as {name}, and the tensors are not converted")
    if not weights.is_renamed:
        return False

    shown = _shown_by_values(weights)
    if marked is Norms.DISPUTED:
        if shown is not Norms.WHOLE:
            raise unsettled(found, name)
        return True
    if marked is Norms.OFFSET or not weights.is_converted:
        if shown is Norms.WHOLE:
            raise unsettled(found, "its marks say offset, and its values are rounded as whole")
        return False
    if shown is Norms.OFFSET:
        raise unsettled(found, "it is named like a conversion, but no 1 was added to its values")
    if marked is Norms.UNMARKED and not (shown or _is_barely_trained(_stored(weights))):
        raise unsettled(found, "it has mlx-vlm's names, and its values show no sign of an added 1")
    return True


def _shown_by_values(weights: Weights) -> Norms | None:
    tensors = [_narrowest(tensor) for tensor in _tensors(weights)]
    values = np.concatenate([tensor.astype(np.float32) for tensor in tensors])
    for untrained, kind in ((0, Norms.OFFSET), (1, Norms.WHOLE)):
        if (values == untrained).all():
            return kind
    strays = np.concatenate([_cannot_be_sums(tensor) for tensor in tensors])
    odd = np.concatenate([tensor.view(f"u{tensor.itemsize}") & 1 for tensor in tensors])
    leans_even = odd.mean() < 0.5 - _SIGMAS * 0.5 / math.sqrt(len(odd))
    if leans_even and not strays.any() and len(np.unique(values)) >= _ENOUGH:
        return Norms.WHOLE
    return Norms.OFFSET if strays.mean() > _STRAY_SHARE else None


def _narrowest(values: Floats) -> NDArray[Any]:
    """In the least precise type that holds them, whichever they were widened to."""
    with np.errstate(over="ignore"):
        casts = (values.astype(kind) for kind in (ml_dtypes.bfloat16, np.float16))
        return next((cast for cast in casts if (cast.astype(np.float32) == values).all()), values)


def _cannot_be_sums(values: NDArray[Any]) -> NDArray[np.bool_]:
    offsets = values.astype(np.float64) - 1
    return np.asarray(offsets != offsets.astype(values.dtype).astype(np.float64))


def _is_barely_trained(scales: Floats) -> bool:
    return bool(np.median(np.abs(scales - 1)) < _BARELY_TRAINED)


def unsettled(found: Identified, reason: str) -> CheckpointError:
    return CheckpointError(
        f"cannot tell whether the norms of {found.marks.model} are offset or whole: {reason}; "
        "restore the files and names that it was published with, use d3 convert mlx on the "
        f'original, or if you know, write {{"format_version": 1, "norms": "offset"}} (or "whole") '
        f"in a {STATEMENT} beside the weights"
    )


def _tensors(weights: Weights) -> list[Floats]:
    names = filter(is_offset_norm, weights.shapes)
    return [weights.stored(name).astype(np.float32) for name in names]


def _stored(weights: Weights) -> Floats:
    return np.concatenate(_tensors(weights))
