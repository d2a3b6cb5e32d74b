"""`load`: from a model's name to a model that answers."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ._backends.base import BackendOptions, Opened
from ._backends.memory import COMPACT_DTYPE, Capacity, require_download_fits, require_preview_fits
from ._backends.registry import BackendSpec, backend_for, find_backend, kind_of
from ._checkpoints import hub
from ._checkpoints.catalog import DEFAULT_MODEL
from ._checkpoints.coreml_bundle import is_bundle, open_bundle
from ._checkpoints.preview import Preview
from ._core.calibration_file import read_calibration
from ._core.errors import BackendError, CheckpointError
from ._core.limits import Limits
from ._core.urls import is_url
from ._host.local import HostOptions, LocalModel
from ._host.prompts.snapshot import has_prompt_code
from ._media import MediaOptions
from ._model import Model


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    backend: str | None = None,
    max_pixels: int | None = None,
    *,
    revision: str | None = None,
    subfolder: str | None = None,
    dtype: str | None = None,
    compute_units: str | None = None,
    limits: Limits | None = None,
    permutation_average: bool = False,
    like_upstream: bool = False,
    trust_remote_code: bool = False,
    calibration: str | os.PathLike[str] | None = None,
    api_key: str | None = None,
    timeout: float | None = None,
) -> Model:
    """Load a model, downloading it on first use.

    Args:
        model: A short name such as "d3-edge", a Hub id, a folder, a server's URL, or "sample".
        backend: "mlx", "mlx-vlm", "coreml" or "coreml-sim". The default is "mlx", or "coreml"
            for a Core ML bundle.
        max_pixels: The most pixels of each image and video frame. Fewer are faster.
        revision: A Hub revision, in place of the pinned one.
        subfolder: The folder within `model` that holds the model, as published bundles have.
        dtype: "bfloat16", "float16" or "float32", for the MLX backends.
        compute_units: Where Core ML may run, "CPU_AND_GPU" by default.
        limits: The largest request to accept.
        permutation_average: Ask each choice in both orders, and average.
        like_upstream: Read media and control-token text as the reference runtime does.
        trust_remote_code: Let the checkpoint's own Python files word the prompts.
        calibration: A file from `d3 calibrate`, which corrects the answers to its questions.
        api_key: The key of a server. The default is the variable DECISION_API_KEY.
        timeout: The seconds that a server has for each call, retries included; 120 by default.
    """
    corrections = None if calibration is None else read_calibration(calibration)
    if is_url(model):
        from ._remote.model import connect

        return connect(
            model,
            api_key,
            timeout,
            limits or Limits(),
            corrections,
            backend=backend,
            max_pixels=max_pixels,
            revision=revision,
            subfolder=subfolder,
            dtype=dtype,
            compute_units=compute_units,
            permutation_average=permutation_average,
            like_upstream=like_upstream,
            trust_remote_code=trust_remote_code,
        )
    if timeout is not None:
        raise BackendError("a timeout applies only to a server's URL; leave it out")
    media = MediaOptions(max_pixels, like_upstream, limits or Limits())
    options = BackendOptions(dtype=dtype, compute_units=compute_units)
    folder, parts, engine = open_backend(model, backend, options, revision, subfolder)
    host = HostOptions(
        media=media,
        permutation_average=permutation_average,
        prompt_code=folder if trust_remote_code and has_prompt_code(folder) else None,
        calibration=corrections,
    )
    try:
        return LocalModel(parts, engine, host)
    except BaseException:
        engine.close()
        raise


def open_backend(
    model: str | os.PathLike[str],
    backend: str | None,
    options: BackendOptions,
    revision: str | None = None,
    subfolder: str | None = None,
) -> Opened:
    source = check_backend(model, backend, options, revision, subfolder)
    folder = source if isinstance(source, Path) else _fetch(source, backend, options)
    spec = _suited_backend(folder, backend, model if subfolder is None else folder)
    return spec.open(folder, options)


def check_backend(
    model: str | os.PathLike[str],
    backend: str | None,
    options: BackendOptions,
    revision: str | None = None,
    subfolder: str | None = None,
) -> Path | hub.HubModel:
    """Where the model is, once all has been refused that can be without fetching or reading it."""
    spec = None if backend is None else find_backend(backend)
    source = _within(hub.resolve(model, revision), subfolder)
    if isinstance(source, Path):
        spec = _suited_backend(source, backend, model if subfolder is None else source)
    elif spec and source.release and spec.reads != "checkpoint":
        raise _not_a_bundle(model, spec.name)
    if spec:
        spec.check(options)
    return source


def bundled_rules(model: str, revision: str | None) -> Mapping[str, Mapping[str, Any]]:
    """What `info.rules` would be, without loading the model, or fetching a released checkpoint."""
    if is_url(model):
        return {}
    source = hub.resolve(model, revision)
    if isinstance(source, hub.HubModel):
        if source.release:
            return {}
        source = _fetch(source, None, BackendOptions(dtype=COMPACT_DTYPE))
    return open_bundle(source).parts.rules if is_bundle(source) else {}


def _suited_backend(
    folder: Path, backend: str | None, model: str | os.PathLike[str]
) -> BackendSpec:
    spec = backend_for(folder, backend)
    if spec.reads == kind_of(folder):
        return spec
    if spec.reads == "coreml_bundle":
        raise _not_a_bundle(model, spec.name)
    inner = folder / "mlx"
    other = inner if inner.is_dir() else "its checkpoint"
    raise BackendError(
        f"{folder} is a Core ML bundle, which {backend} cannot run; give --backend coreml, "
        f"or give {other} as the model, or a bundle from d3 convert mlx"
    )


def _fetch(source: hub.HubModel, backend: str | None, options: BackendOptions) -> Path:
    def here() -> Capacity:
        from ._backends.mlx import capacity

        return capacity(backend, options.dtype)

    def admit(preview: Preview) -> None:
        if backend and find_backend(backend).reads != "checkpoint":
            raise _not_a_bundle(str(source), backend)
        require_preview_fits(preview, here())

    if folder := hub.cached(source):
        return folder
    if source.release:
        require_download_fits(source.release, here())
    return hub.download(source, admit=admit)


def _within(source: Path | hub.HubModel, subfolder: str | None) -> Path | hub.HubModel:
    if subfolder is None:
        return source
    inner = Path(subfolder)
    if inner.is_absolute() or ".." in inner.parts or not inner.parts:
        raise CheckpointError(f"subfolder {subfolder!r} is not a folder within the model's")
    if isinstance(source, hub.HubModel):
        return replace(source, subfolder=Path(source.subfolder or "", inner).as_posix())
    if not (source / inner).is_dir():
        raise CheckpointError(f"{source} has no folder {subfolder!r}")
    return source / inner


def _not_a_bundle(model: str | os.PathLike[str], backend: str) -> BackendError:
    return BackendError(
        f"the {backend} backend needs a Core ML bundle, and {model} is not one; run "
        f"d3 convert coreml {shlex.quote(os.fspath(model))} and give the folder that it makes"
    )
