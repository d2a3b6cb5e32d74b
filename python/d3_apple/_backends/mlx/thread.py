"""The one thread that touches MLX, whose streams and lazy arrays belong to their maker."""

import atexit
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

import mlx.core as mx

from ..._core.errors import BackendError

T = TypeVar("T")


@dataclass
class _Job:
    work: Callable[[], Any]
    outcome: Future[Any] = field(default_factory=Future)
    abandoned: bool = False


class _Worker(threading.Thread):
    """A daemon rather than an executor, which would refuse work once the main thread has ended."""

    def __init__(self) -> None:
        super().__init__(name="d3-mlx", daemon=True)
        self.jobs: queue.Queue[_Job] = queue.Queue()
        self.job: _Job | None = None
        self.closing = False

    def run(self) -> None:
        while True:
            self.job = self.jobs.get()
            try:
                check_wanted()
                self.job.outcome.set_result(self.job.work())
            except BaseException as error:
                self.job.outcome.set_exception(error)
            self.job = None
            self.jobs.task_done()


_worker = _Worker()
_worker.start()


@atexit.register
def _wind_down() -> None:
    """Python must not be torn down under a running job. Only daemon threads still have any."""
    _worker.closing = True
    if _worker.is_alive():
        _worker.jobs.join()


def on_mlx_thread(work: Callable[[], T]) -> T:
    if not _worker.is_alive():
        raise BackendError(
            "MLX does not survive a fork; start processes with multiprocessing's 'spawn' method"
        )
    job = _Job(work)
    _worker.jobs.put(job)
    try:
        result: T = job.outcome.result()
    finally:
        job.abandoned = True
    return result


def check_wanted() -> None:
    """Unwind the running job if its caller was interrupted, or Python is exiting."""
    if _worker.job is not None and (_worker.job.abandoned or _worker.closing):
        raise BackendError("the request was abandoned")


def evaluate(*arrays: object) -> None:
    """Compute `arrays`, and so free what led to them."""
    check_wanted()
    mx.eval(*arrays)
