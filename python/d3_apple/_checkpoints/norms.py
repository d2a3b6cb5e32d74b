"""Settling whether a folder stores its norms' scales whole, or as offsets from one.

Read the wrong way, a model runs and answers nonsense. Tensors' names do not tell, and nor does the
size of the values, since both kinds occur near 0.5. Their rounding can: every published offset is
a bfloat16, so a whole scale minus one is a bfloat16 too, which a small offset minus one seldom is.
"""

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .._core.errors import CheckpointError
from .documents import unrelated
from .layouts import STATEMENT, Identified, Norms
from .shapes import is_offset_norm
from .weights import Weights

# Distinct values that must agree, so that a few round numbers prove nothing.
_ENOUGH = 32
# Training after a conversion rounds anew the few scales that are under 0.5.
_STRAY_SHARE = 0.1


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

    values = _stored(weights).astype(np.float64)
    as_offsets, as_scales = _is_bfloat16(values), _is_bfloat16(values - 1)
    fit_whole = as_scales.all() and len(np.unique(values)) >= _ENOUGH
    # An offset of 0.5 or more is rounded just as a scale is, so it is no evidence.
    telling = values[(values < 0.5) | ~as_offsets]
    surely_whole = fit_whole and len(np.unique(telling)) >= _ENOUGH

    if marked is Norms.DISPUTED:
        if not surely_whole:
            raise unsettled(found, name)
        return True
    if marked is Norms.OFFSET or not weights.is_converted:
        if surely_whole:
            raise unsettled(found, "its marks say offset, and its values are rounded as whole")
        return False
    if np.mean(as_offsets & ~as_scales) > _STRAY_SHARE:
        raise unsettled(found, "it is named like a conversion, but no 1 was added to its values")
    if marked is Norms.UNMARKED and not fit_whole:
        raise unsettled(found, "it has mlx-vlm's names, and no mark of what made it")
    return True


def unsettled(found: Identified, reason: str) -> CheckpointError:
    return CheckpointError(
        f"cannot tell whether the norms of {found.marks.model} are offset or whole: {reason}; "
        "restore the files and names that it was published with, use d3 convert mlx on the "
        f'original, or if you know, write {{"format_version": 1, "norms": "offset"}} (or "whole") '
        f"in a {STATEMENT} beside the weights"
    )


def _stored(weights: Weights) -> NDArray[np.float32]:
    names = filter(is_offset_norm, weights.shapes)
    return np.concatenate([weights.stored(name).astype(np.float32) for name in names])


def _is_bfloat16(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray(values == values.astype(ml_dtypes.bfloat16).astype(np.float64))
