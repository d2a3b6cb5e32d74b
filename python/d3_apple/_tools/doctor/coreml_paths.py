"""Freshly converted bundles of the sample model, in the interpreter and on Core ML."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from ..._backends.base import BackendOptions
from ..._backends.coreml import COREML_BACKENDS, require_usable
from ..._checkpoints.catalog import SAMPLE_FOLDER
from ..._checkpoints.checkpoint import open_checkpoint
from ..._core.errors import BackendError
from ..compare.targets import open_local
from .basics import LABELLED, right_answers
from .checks import REPORT_IT, Check, Skip
from .under_test import Subject

_WEIGHTS = ("fp32", "fp16", "int8")
_TEXT_BUCKET, _VISION_BUCKET = 384, 320
_REMEDIES = {
    "coreml": f"try other --compute-units, or else use --backend mlx and {REPORT_IT}",
    "coreml-sim": f"pip install --upgrade 'd3-apple[coreml]', or else {REPORT_IT}",
}


def coreml_checks(scratch: Path, compute_units: str | None) -> Iterator[Check]:
    sample = Subject(lambda: SAMPLE_FOLDER, list(LABELLED))
    yield Check("sample model: plain float32", sample.set_reference)
    bundles = {weights: cache(partial(_convert, scratch, weights)) for weights in _WEIGHTS}
    for backend in reversed(COREML_BACKENDS):
        options = BackendOptions(compute_units=compute_units if backend == "coreml" else None)
        for weights, bundle in bundles.items():
            examine = partial(_try_bundle, sample, bundle, backend, options)
            yield Check(f"{backend}, {weights}", examine, _REMEDIES[backend])


def require_backend(backend: str) -> None:
    try:
        require_usable(backend, BackendOptions())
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
    sample: Subject, bundle: Callable[[], Path], backend: str, options: BackendOptions
) -> str:
    """The back end also holds each graph to its recorded output, before the graph's first use."""
    require_backend(backend)
    folder = bundle()
    with _cache_in(folder.parent / "cache"), open_local(folder, backend, options) as model:
        answers = right_answers(model)
        try:
            return f"{answers}, and {sample.hold(model)}"
        except Skip:
            return f"{answers}; there are no plain answers to compare with"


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
