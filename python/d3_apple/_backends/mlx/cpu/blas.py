"""A fast BLAS for MLX on Linux, whose wheel carries only the unoptimised reference one.

A library loaded globally before MLX takes over its `cblas_*` calls. OpenCV's wheel has an
OpenBLAS with those names; NumPy's and SciPy's rename theirs.
"""

import ctypes
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_THREADED_WIDTH = 256
_KERNEL_NEEDS = {
    "SkylakeX": {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"},
    "Haswell": {"avx2", "fma"},
}


@dataclass(frozen=True)
class Blas:
    """The library that multiplies MLX's matrices on the CPU, or why it is the slow one."""

    name: str
    problem: str | None = None
    library: ctypes.CDLL | None = None


@cache
def load_before_mlx() -> Blas:
    if sys.platform != "linux":
        return Blas("Accelerate")
    if "mlx.core" in sys.modules:
        return Blas("reference", "MLX was imported first; load a d3 model before importing mlx")
    for path in _candidates():
        with suppress(OSError, AttributeError), _environment_defaults(settings(_cpu_flags())):
            library = ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)
            library.openblas_get_config.restype = ctypes.c_char_p
            return Blas(library.openblas_get_config().decode(), library=library)
    return Blas("reference", "no OpenBLAS was found; pip install opencv-python, which has one")


@contextmanager
def threads_for(width: int) -> Iterator[None]:
    """One thread for a narrow model, whose products take less time than waking another."""
    library = load_before_mlx().library
    if library is None or width >= _THREADED_WIDTH:
        yield
        return
    usual = library.openblas_get_num_threads()
    library.openblas_set_num_threads(1)
    try:
        yield
    finally:
        library.openblas_set_num_threads(usual)


def settings(cpu_flags: set[str]) -> dict[str, str]:
    """What OpenBLAS should read from the environment as it loads."""
    # Idle threads would otherwise spin for long on the cores that the other steps need.
    chosen = {"OPENBLAS_THREAD_TIMEOUT": "16"}
    # OpenCV's OpenBLAS goes by the processor's model, and takes a newer one for a very old one.
    kernels = [name for name, needs in _KERNEL_NEEDS.items() if needs <= cpu_flags]
    return chosen | {"OPENBLAS_CORETYPE": kernels[0]} if kernels else chosen


@contextmanager
def _environment_defaults(defaults: dict[str, str]) -> Iterator[None]:
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _cpu_flags() -> set[str]:
    with suppress(OSError):
        return set(Path("/proc/cpuinfo").read_text().split())
    return set()


def _candidates() -> list[str]:
    opencv = importlib.util.find_spec("cv2")
    packages = Path(opencv.origin).parent.parent if opencv and opencv.origin else None
    bundled = sorted(packages.glob("opencv*.libs/libopenblas*")) if packages else []
    return [*map(str, bundled), "libopenblas.so.0"]
