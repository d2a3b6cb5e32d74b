"""Refusing a model that cannot fit, before it is downloaded or sends the machine into swap."""

import sys

from .._checkpoints.catalog import Release
from .._core.errors import BackendError

_GB = 10**9
# The embedding table stays on disk, and is at most this share of any published model.
_EMBEDDING_SHARE = 0.43


def physical_memory() -> int:
    import psutil

    return int(psutil.virtual_memory().total)


def require_fits(name: str, needed: int, available: int) -> None:
    if needed > available:
        raise BackendError(
            f"{name} needs at least {needed / _GB:.1f} GB of memory and this machine can give "
            f"{available / _GB:.1f} GB; choose a smaller model (d3 models lists them), or on a "
            "Mac convert it to 8 bits with d3 convert mlx --bits 8"
        )


def require_download_fits(release: Release, dtype: str | None) -> None:
    wide = dtype == "float32" or (dtype is None and sys.platform != "darwin")
    needed = release.parameters * (1 - _EMBEDDING_SHARE) * (4 if wide else 2)
    require_fits(release.name, int(needed), physical_memory())
