"""Each fast path, precision and back end on MLX, against the plain float32 path."""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from ..._backends.base import BackendOptions, Savings
from ..._checkpoints.checkpoint import open_checkpoint
from ..compare.targets import DTYPES, open_local
from ..machine import installed_versions
from .basics import require_mlx
from .checks import REPORT_IT, Check, Skip
from .under_test import NOTHING_SAVED, PLAIN, Subject

_SMALL_SLICE = 2**17
_USE_VLM = f"use --backend mlx-vlm for now, and {REPORT_IT}"


def tiny_checks(tiny: Subject, scratch: Path) -> Iterator[Check]:
    """Each fast path alone, so that a failure has an address."""
    yield Check("plain float32", tiny.set_reference)
    for saving in fields(Savings):
        alone = replace(PLAIN, savings=replace(NOTHING_SAVED, **{saving.name: True}))
        name = f"fast path: {saving.name.replace('_', ' ')}"
        yield Check(name, partial(tiny.try_path, alone), _USE_VLM)
    sliced = replace(PLAIN, slice_bytes=_SMALL_SLICE)
    yield Check("long prompts in slices", partial(tiny.try_path, sliced), _USE_VLM)
    yield Check(
        "8-bit MLX bundle",
        partial(_eight_bit, tiny, scratch / "8-bit"),
        f"use the checkpoint in place of a quantised bundle, and {REPORT_IT}",
    )


def real_heads_checks(wide: Subject) -> Iterator[Check]:
    """Every fast path at once, as a real model runs. Only the scan and the precision vary."""
    yield Check("16 heads of 128: plain float32", wide.set_reference)
    yield Check(
        "chunked scan, float32",
        partial(wide.try_path, BackendOptions(dtype="float32", scan="chunked")),
        "set D3_SCAN=fused if its lines pass, or else use --backend mlx-vlm",
    )
    for dtype in DTYPES:
        yield Check(
            f"fused scan, {dtype}",
            partial(wide.try_path, BackendOptions(dtype=dtype, scan="fused")),
            "upgrade mlx; until then use a --dtype whose line passes, or set D3_SCAN=chunked",
        )
    for dtype in DTYPES:
        yield Check(
            f"mlx-vlm, {dtype}",
            partial(_mlx_vlm, wide, dtype),
            "use --backend mlx, or pip install --upgrade 'd3-apple[mlx-vlm]'",
        )


def _mlx_vlm(subject: Subject, dtype: str) -> str:
    if not installed_versions(["mlx-vlm"]):
        raise Skip("it is not installed; pip install 'd3-apple[mlx-vlm]'")
    if dtype != "float32" and not require_mlx().metal.is_available():
        raise Skip("without Metal, it would first spend long compiling C++ for this precision")
    return subject.try_path(BackendOptions(dtype=dtype), "mlx-vlm")


def _eight_bit(subject: Subject, folder: Path) -> str:
    subject.require_reference()
    from d3_convert.mlx_bundle import write_bundle

    write_bundle(open_checkpoint(subject.folder), folder, bits=8)
    # In float32 the CPU would widen the weights, and never run the quantised product.
    with open_local(folder, "mlx", BackendOptions(dtype="float16")) as model:
        return subject.hold(model)
