"""Core ML in a process of its own.

Core ML can abort its process in ways that Python cannot catch, and its binding holds the GIL
through every call. Here a crash becomes an error, and the caller's other threads keep running.
`multiprocessing` will not do: forking crashes Core ML, and spawning runs the user's script again.
"""

import os
import pickle
import selectors
import signal
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ..._checkpoints.coreml_bundle import graph_path
from ..._core.errors import BackendError
from ..._core.jobs import check_wanted
from .backend import Tensors

_LOG_TAIL = 4096
_LAST_WORDS = 300
_EXIT_SECONDS = 5
_POLL_SECONDS = 0.5
# Stopping a call costs the process and its loaded graphs, so an abandoned one may finish first.
_SPARED_SECONDS = 2.0

# Never freed: closing a pipe would send the parent's half-written call, or wait for its lock.
_inherited: list[object] = []


class Worker:
    """Started on first use, and again on the first use after a crash."""

    def __init__(self, compute_units: str) -> None:
        self._compute_units = compute_units
        self._process: _Process | None = None

    def locate(self, folder: Path, name: str) -> Path:
        return graph_path(folder, name)

    def predict(self, graph: Path, inputs: Tensors) -> Tensors:
        return dict(self._call("predict", graph, inputs))

    def placement(self, graph: Path) -> dict[str, int]:
        return dict(self._call("placement", graph))

    def close(self) -> None:
        if self._process:
            self._process.stop()
        self._process = None

    def _call(self, method: str, graph: Path, *arguments: object) -> Any:
        if self._process is None or not self._process.is_running():
            self.close()
            self._process = _Process(self._compute_units)
        try:
            succeeded, result = self._process.exchange((method, graph, *arguments))
        except (EOFError, OSError, pickle.UnpicklingError):
            cause = self._process.cause_of_death()
            self.close()
            raise BackendError(
                f"Core ML crashed on {graph} ({cause}); the next request starts it again, and "
                "other --compute-units may avoid the crash"
            ) from None
        except BaseException:
            self.close()  # or the interrupted call's reply would answer the next call
            raise
        if not succeeded:
            raise BackendError(f"Core ML failed on {graph}: {result}")
        return result


class _Process:
    def __init__(self, compute_units: str) -> None:
        search = filter(None, [os.environ.get("PYTHONPATH"), *map(str, sys.path)])
        try:
            # Some failures are told only to the native standard error.
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.serve", compute_units],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(search)},
                start_new_session=True,  # Ctrl-C is the caller's to handle
            )
        except OSError as error:
            raise BackendError(f"cannot start a process for Core ML: {error}") from error
        self.stop = weakref.finalize(self, _stop, self._child, self._log, os.getpid())
        self._parent = os.getpid()

    def is_running(self) -> bool:
        return self._parent == os.getpid() and self._child.poll() is None

    def exchange(self, request: object) -> Any:
        assert self._child.stdin and self._child.stdout
        pickle.dump(request, self._child.stdin, pickle.HIGHEST_PROTOCOL)
        self._child.stdin.flush()
        with selectors.DefaultSelector() as reply:
            reply.register(self._child.stdout, selectors.EVENT_READ)
            while not reply.select(_POLL_SECONDS):
                try:
                    check_wanted()
                except BackendError:
                    if not reply.select(_SPARED_SECONDS):
                        raise
        return pickle.load(self._child.stdout)

    def cause_of_death(self) -> str:
        try:
            status = self._child.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "it stopped answering"
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL))
        said = self._log.read().decode(errors="replace").strip().splitlines()
        return f"{cause}: {said[-1][:_LAST_WORDS]}" if said else str(cause)


def _stop(child: "subprocess.Popen[bytes]", log: IO[bytes], parent: int) -> None:
    if os.getpid() != parent:  # After a fork, the process and its pipes are still the parent's.
        _inherited.append(child)
        return
    child.kill()
    child.wait()
    for stream in filter(None, (child.stdin, child.stdout, log)):
        with suppress(OSError):  # closing flushes, into a broken pipe
            stream.close()
