"""Each fast path, precision and backend against the float32 reference implementation."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from ..._backends.base import BackendOptions, Optimizations
from ..._backends.registry import BACKENDS, backends_reading
from ..._checkpoints.catalog import CONVERTED_BITS, SAMPLE_FOLDER
from ..._checkpoints.checkpoint import open_checkpoint
from ..._checkpoints.quantized import BITS, GROUP_SIZES
from ..._core.errors import BackendError
from ..compare.differences import DIVERGED_IN_16_BITS, DIVERGED_IN_FLOAT32
from ..compare.targets import DTYPES, open_local
from ..machine import installed_versions
from .checks import LABELLED, REPORT_IT, Check, Failure, Skip, require_mlx, right_answers
from .under_test import REFERENCE, UNOPTIMIZED, ModelUnderTest, attention_model

_SMALL_SLICE = 2**17
_TEXT_BUCKET, _VISION_BUCKET = 384, 320
_WEIGHTS = ("fp32", "fp16", "int8")

_USE_VLM = f"use --backend mlx-vlm for now, and {REPORT_IT}"
_USE_UNQUANTIZED = f"use another width or --dtype, or an unquantised model, and {REPORT_IT}"
_COREML_REMEDIES = {
    "coreml": f"try other --compute-units, or else use --backend mlx and {REPORT_IT}",
    "coreml-sim": f"pip install --upgrade 'd3-apple[coreml]', or else {REPORT_IT}",
}


def tiny_checks(tiny: ModelUnderTest, scratch: Path) -> Iterator[Check]:
    """Each fast path alone, so that a failure has an address."""
    yield Check("plain float32", tiny.set_reference)
    for switch in fields(Optimizations):
        alone = replace(REFERENCE, optimizations=replace(UNOPTIMIZED, **{switch.name: True}))
        name = f"fast path: {switch.name.replace('_', ' ')}"
        examine = partial(tiny.try_path, alone)
        if switch.name == "fused_attention":
            examine = partial(_fused_attention, scratch)
        yield Check(name, examine, _USE_VLM)
    sliced = replace(REFERENCE, slice_bytes=_SMALL_SLICE)
    yield Check("long prompts in slices", partial(tiny.try_path, sliced), _USE_VLM)
    yield Check("quantised products", _quantized_products, _USE_UNQUANTIZED)
    for bits in CONVERTED_BITS:
        examine = partial(_quantized_bundle, tiny, bits, scratch / f"{bits}-bit")
        yield Check(f"{bits}-bit MLX bundle", examine, _USE_UNQUANTIZED)


def real_heads_checks(wide: ModelUnderTest) -> Iterator[Check]:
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


def _fused_attention(scratch: Path) -> str:
    """It starts only where scores outgrow a slice, and Metal has kernels only for real heads."""
    model = attention_model(scratch)
    model.set_reference()
    return model.try_path(BackendOptions(slice_bytes=_SMALL_SLICE))


def _mlx_vlm(tested: ModelUnderTest, dtype: str) -> str:
    if not installed_versions(["mlx-vlm"]):
        raise Skip("it is not installed; pip install 'd3-apple[mlx-vlm]'")
    if dtype != "float32" and not require_mlx().metal.is_available():
        raise Skip("without Metal, it would first spend long compiling C++ for this precision")
    return tested.try_path(BackendOptions(dtype=dtype), "mlx-vlm")


def _quantized_products() -> str:
    """Metal has a kernel for each width, group and precision, and others for just a few rows."""
    mx = require_mlx()
    from ..._backends.mlx.parameters import QuantizedLinear

    generator = np.random.default_rng(0)
    matrix, inputs = (mx.array(generator.standard_normal((64, 512), np.float32)) for _ in range(2))
    for bits, group, dtype in itertools.product(BITS, GROUP_SIZES, DTYPES):
        x = inputs.astype(getattr(mx, dtype))
        packed, scales, biases = mx.quantize(matrix.astype(x.dtype), group, bits, stream=mx.cpu)
        wide = (table.astype(mx.float32) for table in (scales, biases))
        expanded = np.array(mx.dequantize(packed, *wide, group, bits, stream=mx.cpu))
        expected = np.array(x.astype(mx.float32)) @ expanded.T
        product = QuantizedLinear(packed, scales, biases, group, bits)
        for rows in (1, len(x)):
            found = product(x[:rows]).astype(mx.float32)
            error = np.linalg.norm(found - expected[:rows]) / np.linalg.norm(expected[:rows])
            if not error <= (DIVERGED_IN_FLOAT32 if dtype == "float32" else DIVERGED_IN_16_BITS):
                raise Failure(f"{bits} bits in groups of {group}, in {dtype}: off by {error:.1%}")
    return "every width, group and precision agrees with its expanded matrix"


def _quantized_bundle(source: ModelUnderTest, bits: int, folder: Path) -> str:
    """Against the same bundle expanded, so that what quantising loses hides nothing."""
    source.require_reference()
    from d3_convert.mlx_bundle import write_bundle

    write_bundle(open_checkpoint(source.folder), folder, bits=bits)
    bundle = ModelUnderTest(lambda: folder, source.cases[:1])
    bundle.set_reference()
    # In float32 the CPU would widen the weights, and never run the quantised product.
    return bundle.try_path(BackendOptions(dtype="float16"))


def coreml_checks(scratch: Path, compute_units: str | None) -> Iterator[Check]:
    sample = ModelUnderTest(lambda: SAMPLE_FOLDER, list(LABELLED))
    yield Check("sample model: plain float32", sample.set_reference)
    bundles = {weights: cache(partial(_convert, scratch, weights)) for weights in _WEIGHTS}
    for backend in reversed(backends_reading("coreml_bundle")):
        options = BackendOptions(compute_units=compute_units if backend == "coreml" else None)
        for weights, bundle in bundles.items():
            examine = partial(_try_bundle, sample, bundle, backend, options)
            yield Check(f"{backend}, {weights}", examine, _COREML_REMEDIES[backend])


def require_backend(backend: str) -> None:
    try:
        BACKENDS[backend].check(BackendOptions())
    except BackendError as reason:
        raise Skip(str(reason).partition("; --backend")[0]) from None


def _convert(scratch: Path, weights: str) -> Path:
    from d3_convert.coreml import Plan, require_writer, write_bundle

    try:
        require_writer()
    except BackendError as reason:
        raise Skip(str(reason)) from None
    plan = Plan((_TEXT_BUCKET,), (_VISION_BUCKET,), weights)
    return write_bundle(open_checkpoint(SAMPLE_FOLDER), scratch / f"sample-{weights}", plan)


def _try_bundle(
    sample: ModelUnderTest, bundle: Callable[[], Path], backend: str, options: BackendOptions
) -> str:
    """The backend also holds each graph to its recorded output, before the graph's first use."""
    require_backend(backend)
    folder = bundle()
    with _cache_in(folder.parent / "cache"), open_local(folder, backend, options) as model:
        answers = right_answers(model)
        try:
            return f"{answers}, and {sample.hold(model)}"
        except Skip:
            return f"{answers}; there are no reference answers to compare with"


@contextmanager
def _cache_in(folder: Path) -> Iterator[None]:
    """Keep the compiled graphs of a throwaway bundle out of the user's cache."""
    usual, os.environ["D3_CACHE"] = os.environ.get("D3_CACHE"), str(folder)
    try:
        yield
    finally:
        del os.environ["D3_CACHE"]
        if usual is not None:
            os.environ["D3_CACHE"] = usual
