"""Work on another thread, which can be cancelled even while it runs."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from .errors import BackendError

T = TypeVar("T")

_enclosing: ContextVar[tuple[Future[Any], ...]] = ContextVar("jobs", default=())


def check_wanted() -> None:
    """Unwind if this job, or one that is waiting for it, was cancelled. Long loops call this."""
    if any(job.cancelled() for job in _enclosing.get()):
        raise BackendError("the request was abandoned")


def failed_with(error: BaseException) -> Future[Any]:
    future = Future[Any]()
    future.set_exception(error)
    return future


class Job(Future[T]):
    """It never counts as running, so `cancel` succeeds until there is an outcome."""

    def __init__(self, work: Callable[[], T]) -> None:
        super().__init__()
        self._work: Callable[[], T] | None = work
        self._context = copy_context()
        self._context.run(_enclosing.set, (*_enclosing.get(), self))
        self.add_done_callback(Job._let_go)  # type: ignore[arg-type]

    def run(self) -> None:
        work, context = self._work, self._context
        if work is not None:
            try:
                context.run(check_wanted)
                self.finish(context.run(work))
            except BaseException as error:
                self.fail(error)
        del self, context  # or an error's traceback would keep the work's arrays in a cycle

    def finish(self, result: T) -> None:
        with suppress(InvalidStateError):  # cancelled meanwhile
            self.set_result(result)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.set_exception(error)

    def wait(self) -> T:
        """The result. An interruption, such as Ctrl-C, cancels the work."""
        try:
            return self.result()
        finally:
            self.cancel()
            del self

    def _let_go(self) -> None:
        self._work = None  # A cancelled request's pixels go now, not when its turn would come.
        self._context = Context()
        if self.cancelled():
            self.set_running_or_notify_cancel()


class Worker:
    """Runs jobs in order, on a daemon: an executor refuses work once the main thread has ended."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._start()

    def submit(self, work: Callable[[], T]) -> Job[T]:
        return self.put(Job(work))

    def put(self, job: Job[T]) -> Job[T]:
        if sys.is_finalizing():  # Daemon threads have stopped, so a wait would never end.
            job.fail(BackendError("the request was abandoned, since Python is exiting"))
        elif self._process != os.getpid():  # A fork keeps no thread; the jobs are the parent's.
            self._start()
        self._jobs.put(job)
        return job

    def call(self, work: Callable[[], T]) -> T:
        """Run `work` in its turn. A future's callback is on this thread, and must not queue."""
        return work() if threading.current_thread() is self._thread else self.submit(work).wait()

    def stop(self) -> None:
        """End the thread after the jobs that it has."""
        self._jobs.put(None)

    def _start(self) -> None:
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._process = os.getpid()
        self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while job := self._jobs.get():
            job.run()
            del job
