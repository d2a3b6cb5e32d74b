"""Checks of a model that the user names: a checkpoint, or a bundle of either kind."""

import shlex
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from ..._backends.base import BackendOptions
from ..._backends.coreml import COMPUTE_UNITS
from ..._backends.coreml.backend import CoreMLBackend
from ..._backends.registry import BACKENDS
from ..._checkpoints import hub, manifest
from ..._checkpoints.checkpoint import is_complete, open_checkpoint
from ..._checkpoints.coreml_bundle import (
    REMAKE,
    GraphKind,
    graph_name,
    is_bundle,
    is_complete_bundle,
    open_bundle,
)
from ..._checkpoints.documents import REFETCH
from ..._core.errors import CheckpointError, D3Error
from ..._core.urls import is_url
from ..compare.cases import builtin_cases
from .checks import Check, Skip
from .paths import require_backend
from .under_test import ModelUnderTest

_DEVICES = {"cpu": "CPU", "gpu": "GPU", "neural_engine": "Neural Engine"}


def find_offline(model: str) -> Path:
    if is_url(model):
        raise CheckpointError("d3 doctor examines this machine; check a server with d3 compare")
    source = hub.resolve(model)
    if isinstance(source, Path):
        return source
    folder = hub.downloaded(source, lambda found: is_complete_bundle(found) or is_complete(found))
    if folder is None:
        raise CheckpointError(f"{model} is not on this machine; run d3 pull {shlex.quote(model)}")
    return folder


def model_checks(folder: Path, compute_units: str | None) -> Iterator[Check]:
    if is_bundle(folder):
        return _bundle_checks(folder, BackendOptions(compute_units=compute_units))
    return _checkpoint_checks(folder)


def _checkpoint_checks(folder: Path) -> Iterator[Check]:
    def files() -> str:
        name = open_checkpoint(folder).parts.name
        if not manifest.describes(folder):
            raise Skip(f"{name} has no manifest to check them with")
        manifest.verify(folder, every_byte=True)
        return f"every byte of {name} matches its manifest"

    first_of_each_kind = {case.kind: case for case in reversed(builtin_cases())}
    model = ModelUnderTest(lambda: folder, list(first_of_each_kind.values()), small=False)
    yield Check("your model: files", files, REFETCH)
    yield Check(
        "your model: plain float32",
        model.set_reference,
        "if it is too large for float32 here, use d3 compare with a recording made elsewhere",
    )
    yield Check(
        "your model: default path",
        partial(model.try_path, BackendOptions()),
        "try --dtype float16 or float32; d3 compare names the first layer that differs",
    )


def _bundle_checks(folder: Path, options: BackendOptions) -> Iterator[Check]:
    def files() -> str:
        bundle = open_bundle(folder)
        if not bundle.checksums:
            raise Skip("the bundle lists no checksums")
        bundle.verify(every_byte=True)
        return f"all {len(bundle.checksums)} match their checksums"

    yield Check("your bundle: files", files, REMAKE)
    try:
        buckets = open_bundle(folder).buckets
    except D3Error:  # the line above has said why
        return
    for kind, sizes in buckets.items():
        for size in sizes:
            name, graph = graph_name(kind, size), (folder, options, kind, size)
            yield Check(
                f"{name}: output",
                partial(_output, *graph, smallest=size == sizes[0]),
                f"try other --compute-units, or {REMAKE}",
            )
            yield Check(
                f"{name}: placement", partial(_placement, *graph), "try other --compute-units"
            )


def _output(
    folder: Path, options: BackendOptions, kind: GraphKind, size: int, *, smallest: bool
) -> str:
    name = "coreml"
    try:
        require_backend(name)
    except Skip as reason:
        if not smallest:
            raise Skip(f"{reason}; coreml-sim runs only the smallest graph of a kind") from None
        name, options = "coreml-sim", BackendOptions()
    with _open(folder, name, options) as backend:
        distance = backend.check(kind, size)
    if distance is None:
        raise Skip("the bundle records no output to compare with; use d3 compare")
    return f"within {distance:.1e} of the recorded one, on {name}"


def _placement(folder: Path, options: BackendOptions, kind: GraphKind, size: int) -> str:
    with _open(folder, "coreml", options) as backend:
        counts = backend.placement(kind, size)
    units = (options.compute_units or COMPUTE_UNITS[0]).upper()
    places = ", ".join(f"{name} {counts[device]:,}" for device, name in _DEVICES.items())
    fell_back = units != "CPU_ONLY" and counts["cpu"] == sum(counts.values())
    return f"ops under {units}: {places}" + ("; all on the CPU, which is slow" if fell_back else "")


def _open(folder: Path, backend: str, options: BackendOptions) -> closing[CoreMLBackend]:
    require_backend(backend)
    engine = BACKENDS[backend].open(folder, options).engine
    assert isinstance(engine, CoreMLBackend)
    return closing(engine)
