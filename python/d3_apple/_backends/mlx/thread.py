"""The one thread that touches MLX, whose streams and lazy arrays belong to their maker."""

import atexit
import os
import threading
from collections.abc import Callable
from typing import TypeVar

import mlx.core as mx

from ..._core.errors import BackendError
from ..._core.jobs import Worker, check_wanted

T = TypeVar("T")

_worker, _process, _exiting = Worker("d3-mlx"), os.getpid(), threading.Event()


@atexit.register
def _wind_down() -> None:
    """Python must not be torn down under a running job. Only daemon threads still have any."""
    _exiting.set()
    if os.getpid() == _process:
        _worker.call(lambda: None)


def on_mlx_thread(work: Callable[[], T]) -> T:
    if os.getpid() != _process:
        raise BackendError(
            "MLX does not survive a fork; start processes with multiprocessing's 'spawn' method"
        )

    def unless_exiting() -> T:
        _check_running()
        return work()

    return _worker.call(unless_exiting)


def evaluate(*arrays: object) -> None:
    """Compute `arrays`, and so free what led to them. Abandoned work unwinds here."""
    _check_running()
    mx.eval(*arrays)


def _check_running() -> None:
    check_wanted()
    if _exiting.is_set():
        raise BackendError("the request was abandoned, since Python is exiting")
