"""The four classes of the published d3-edge port, with its arguments."""

import os
from pathlib import Path
from typing import ClassVar, TypeAlias

from ._backends.base import BackendOptions, Opened
from ._backends.registry import BACKENDS, Reads, backends_reading
from ._checkpoints import hub
from ._core.errors import BackendError, CheckpointError
from ._core.files import expanded
from ._core.limits import Limits
from ._host.local import HostOptions, LocalModel
from ._host.prompts.snapshot import has_prompt_code
from ._load import open_backend
from ._media import MediaOptions

Location: TypeAlias = str | os.PathLike[str]


class _PortModel(LocalModel):
    _reads: ClassVar[Reads]

    def __init__(
        self,
        snapshot: Location,
        folder: Location,
        max_pixels: int | None = None,
        *,
        backend: str | None = None,
        like_upstream: bool = False,
        limits: Limits | None = None,
    ) -> None:
        """Load converted weights from `folder`, beside the checkpoint in `snapshot`.

        As in the published port, the snapshot's `d3_format.py` and `d3_runtime.py` are run to word
        the prompts if it has them. Use `load` to run no code from a checkpoint.
        """
        suited = backends_reading(self._reads)
        if (backend := backend or suited[0]) not in suited:
            choices = " or ".join(suited)
            raise BackendError(f"{type(self).__name__} runs on {choices}, not on {backend!r}")
        media = MediaOptions(max_pixels, like_upstream, limits or Limits())
        source = hub.locate(snapshot)
        options = HostOptions(media=media, prompt_code=source if has_prompt_code(source) else None)
        _, parts, engine = self._open(source, folder, backend)
        try:
            super().__init__(parts, engine, options)
        except BaseException:
            engine.close()
            raise

    def _open(self, snapshot: Path, folder: Location, backend: str) -> Opened:
        return open_backend(folder, backend, BackendOptions())


class D3MLXVideo(_PortModel):
    """Text, images and video on MLX. `folder` may hold only weights and `config.json`."""

    _reads = "checkpoint"

    def _open(self, snapshot: Path, folder: Location, backend: str) -> Opened:
        weights = expanded(folder)
        if not weights.is_dir():
            raise CheckpointError(f"no folder {folder}; make one with d3 convert mlx")
        return BACKENDS[backend].open(snapshot, BackendOptions(), weights)


class D3CoreMLText(_PortModel):
    """Text on Core ML. Graphs load when first used, so text alone never loads the vision tower."""

    _reads = "coreml_bundle"


class D3CoreMLImage(D3CoreMLText):
    """Text and images on Core ML."""


class D3CoreMLVideo(D3CoreMLImage):
    """Text, images and video on Core ML."""
