"""Folders for unfinished work, which the next run clears if a killed process left them.

A folder's owner holds a lock on it. The system drops that when the owner dies, and unlike a process
id it cannot be mistaken for a later process's, or another container's.
"""

import fcntl
import functools
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

_PATTERN = f".*-{'[0-9a-f]' * 8}.partial"


@contextmanager
def scratch_folder(parent: Path, name: str) -> Iterator[Path]:
    """A new, private folder in `parent`, which goes with all that it holds when the block ends."""
    while True:
        folder = parent / f".{name}-{secrets.token_hex(4)}.partial"
        folder.mkdir(0o700)
        try:
            with ExitStack() as owning:
                with suppress(OSError):  # Where there are no locks, nothing is cleared either.
                    fcntl.flock(owning.enter_context(_opened(folder)), fcntl.LOCK_SH)
                if folder.exists():  # or it was cleared in the moment before it was locked
                    yield folder
                    return
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def temporary_folder() -> AbstractContextManager[Path]:
    clear_temporary_folders()
    return scratch_folder(Path(tempfile.gettempdir()), "d3")


@contextmanager
def gathering_temporary_files() -> Iterator[None]:
    """Put libraries' temporary files in a folder of ours. It holds for the whole process."""
    with temporary_folder() as folder:
        before, tempfile.tempdir = tempfile.tempdir, str(folder)
        try:
            yield
        finally:
            tempfile.tempdir = before


@functools.cache  # Once is enough, and the folder may be too large to list for every request.
def clear_temporary_folders() -> None:
    with suppress(OSError):
        clear_abandoned(Path(tempfile.gettempdir()))


def clear_abandoned(parent: Path) -> None:
    for folder in parent.glob(_PATTERN):
        with suppress(OSError), unowned(folder):
            shutil.rmtree(folder)


@contextmanager
def unowned(path: Path) -> Iterator[None]:
    """Hold the lock on `path`, or raise `OSError` if a live process does."""
    with _opened(path) as handle:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    handle = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield handle
    finally:
        os.close(handle)
