"""Work on another thread, which can be cancelled even while it runs."""

import os
import sys
import threading
from collections import deque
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


async def result_of(job: Future[T]) -> T:
    """Cancelling this cancels the job."""
    import asyncio

    outcome = asyncio.wrap_future(job)
    try:
        await asyncio.wait([outcome])
        return outcome.result()
    finally:
        job.cancel()
        outcome.cancel()
        del job, outcome  # or an error's traceback would hold its body in a reference cycle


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


class Pool:
    """Runs jobs oldest first, and `size` at a time, each on a daemon of its own.

    Unlike an executor's, its size may change at any time.
    """

    def __init__(self, name: str, size: int) -> None:
        self._name, self.size = name, size
        self._reset()

    def put(self, job: Job[T]) -> Job[T]:
        if self._process != os.getpid():
            self._reset()
        with self._lock:
            self._waiting.append(job)
            self._fill()
        return job

    def _reset(self) -> None:
        self._waiting: deque[Job[Any]] = deque()
        self._lock, self._running, self._process = threading.RLock(), 0, os.getpid()

    def _fill(self) -> None:
        while self._waiting and self._running < self.size:
            if (job := self._waiting.popleft()).done():
                continue
            try:
                threading.Thread(target=self._run, args=[job], name=self._name, daemon=True).start()
                self._running += 1
            except RuntimeError as error:  # Python is exiting, or the system has no more threads.
                job.fail(BackendError(f"the request was abandoned: {error}"))

    def _run(self, job: Job[Any]) -> None:
        job.run()
        with self._lock:
            self._running -= 1
            self._fill()
