"""Sharing work among the processor's cores, for libraries that release the interpreter's lock."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_MOST_THREADS = 4  # each is started anew and needs that lock between items


def spread(work: Callable[[T], None], items: Sequence[T], threads: int) -> None:
    """Call `work` on each item, in any order, on at most so many threads, this one included.

    The threads last for this call alone. A pool's would be lost in a fork, and refuse work at exit.
    """
    waiting = deque(items)
    failures: list[BaseException] = []

    def take_turns() -> None:
        while not failures:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            try:
                work(item)
            except BaseException as error:
                failures.append(error)

    helpers = []
    with suppress(RuntimeError):  # no thread is to be had, as when Python is exiting
        for _ in range(min(threads, len(items), _cores(), _MOST_THREADS) - 1):
            helper = threading.Thread(target=take_turns, name="d3-spread")
            helper.start()
            helpers.append(helper)
    take_turns()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


def fork_safe_lock() -> threading.Lock:
    """A module's lock. A fork keeps none of the threads that could release it, so frees it."""
    lock = threading.Lock()
    os.register_at_fork(after_in_child=lambda: lock.release() if lock.locked() else None)
    return lock


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
