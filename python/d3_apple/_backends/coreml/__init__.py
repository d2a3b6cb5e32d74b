"""The two backends that run a Core ML bundle: on Core ML itself, and in a NumPy interpreter."""

import platform
from pathlib import Path

from ..._checkpoints.coreml_bundle import Bundle, open_bundle
from ..._core.errors import BackendError
from ..base import BackendOptions, Opened
from .backend import CoreMLBackend, Runtime
from .tools import require_coremltools

COMPUTE_UNITS = ("CPU_AND_GPU", "CPU_ONLY", "CPU_AND_NE", "ALL")
_OLDEST_MACOS = 15


def open_backend(
    backend: str, folder: Path, weights: Path | None, options: BackendOptions
) -> Opened:
    """No graph is loaded until a request needs it."""
    bundle = open_bundle(folder)
    runtime = _runtime(backend, bundle, options)
    return Opened(folder, bundle.parts, CoreMLBackend(backend, bundle, runtime))


def check(backend: str, options: BackendOptions) -> None:
    if options.dtype is not None:
        raise BackendError(
            "dtype applies to MLX; a Core ML bundle's precision is set by "
            "d3 convert coreml --weights"
        )
    if options.compute_units is not None:
        if backend != "coreml":
            raise BackendError(f"compute_units applies to Core ML, not to the {backend} backend")
        if str(options.compute_units).upper() not in COMPUTE_UNITS:
            raise BackendError(
                f"no compute units {options.compute_units!r}; "
                f"choose from {', '.join(COMPUTE_UNITS)}"
            )
    if backend == "coreml":
        _require_macos()
    require_coremltools()


def _require_macos() -> None:
    version = platform.mac_ver()[0]
    if not version or int(version.partition(".")[0]) < _OLDEST_MACOS:
        found = f"macOS {version}" if version else platform.system()
        raise BackendError(
            f"Core ML bundles need macOS {_OLDEST_MACOS} or later, and this is {found}; "
            "--backend coreml-sim runs the same files, slowly, in NumPy"
        )


def _runtime(backend: str, bundle: Bundle, options: BackendOptions) -> Runtime:
    if backend == "coreml-sim":
        from .sim import Simulator, check_ops

        check_ops(bundle)
        return Simulator()
    from .worker import Worker

    return Worker((options.compute_units or COMPUTE_UNITS[0]).upper())
