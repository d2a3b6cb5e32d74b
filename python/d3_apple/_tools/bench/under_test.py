"""The model to measure: the one that was named, or random weights of its size."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..._backends.memory import require_download_fits, require_preview_fits
from ..._backends.registry import backend_for
from ..._checkpoints import hub
from ..._checkpoints.catalog import Release, find_release
from ..._checkpoints.checkpoint import open_checkpoint
from ..._checkpoints.config import ATTENTION_MODES
from ..._checkpoints.coreml_bundle import is_bundle
from ..._checkpoints.preview import Preview
from ..._core.errors import BackendError, CheckpointError
from ..._core.urls import is_url
from ..architectures import PUBLISHED
from ..synthetic import train_tokenizer, write_random_checkpoint
from .workloads import CORPUS


@dataclass(frozen=True)
class ModelUnderTest:
    title: str
    folder: Path


def find(
    model: str,
    revision: str | None,
    random_weights: bool,
    mode: str | None,
    scratch: Path,
    report: Callable[[str], None],
) -> ModelUnderTest:
    if is_url(model):
        raise CheckpointError(
            "d3 bench times a model in this machine's memory; give one, not a URL"
        )
    release = find_release(model)
    if release:
        from ..._backends.mlx import capacity

        require_download_fits(release, capacity())
    if release and release.packing:  # random weights are never quantised
        release = None
    if random_weights:
        if release is None:
            raise CheckpointError(f"random weights come in these sizes: {', '.join(PUBLISHED)}")
        return _random(release, mode or release.attention_mode, scratch, report)
    if mode is not None:
        raise CheckpointError("the attention mode belongs to the weights; add --random-weights")
    try:
        return ModelUnderTest(model, hub.locate(model, revision, _admit))
    except CheckpointError as error:
        if release is None:
            raise
        report(f"{error}; using random weights of the same size, which cost the same")
        return _random(release, release.attention_mode, scratch, report)


def _admit(preview: Preview) -> None:
    from ..._backends.mlx import capacity

    require_preview_fits(preview, capacity().compact())


def for_backend(
    model: ModelUnderTest, backend: str | None, scratch: Path, report: Callable[[str], None]
) -> Path:
    """The model's folder, or a bundle converted from it if the backend needs one."""
    if is_bundle(model.folder) or backend_for(model.folder, backend).reads == "checkpoint":
        return model.folder
    from d3_convert.coreml import PRESETS, write_bundle

    source = open_checkpoint(model.folder)
    return write_bundle(source, scratch / "bundle", PRESETS["default"], report)


def checkpoint(model: ModelUnderTest) -> Path:
    if is_bundle(model.folder):
        raise BackendError(
            "baselines run a checkpoint; give that as the model, with --backend coreml"
        )
    return model.folder


def blas() -> dict[str, str]:
    if sys.platform != "linux":
        return {}
    from ..._backends.mlx.cpu.blas import load_before_mlx

    return {"BLAS": load_before_mlx().name}


def _random(
    release: Release, mode: str, scratch: Path, report: Callable[[str], None]
) -> ModelUnderTest:
    if mode not in ATTENTION_MODES:
        raise CheckpointError(
            f"no attention mode {mode!r}; choose from {', '.join(ATTENTION_MODES)}"
        )
    report(f"writing {2 * release.parameters / 1e9:.1f} GB of random weights to {scratch}")
    config, tokenizer = PUBLISHED[release.name].config(), train_tokenizer(CORPUS)
    try:
        folder = write_random_checkpoint(scratch / release.name, config, mode, tokenizer=tokenizer)
    except OSError as error:
        raise CheckpointError(f"cannot write to {scratch}: {error.strerror}; set TMPDIR") from None
    return ModelUnderTest(f"random weights of {release.name}'s size, {mode}", folder)
