"""A door on loopback, through which FFmpeg reads a URL that we open ourselves.

OpenCV gives FFmpeg no settings for one stream alone, reports no cause for a failure, and cannot be
interrupted. Behind a relay, the login, certificate and proxy are ours, and a read ends when we
hang up.
"""

import secrets
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from ..._core.errors import D3Error
from ..._core.login import Login, LoginError
from ..._core.urls import Address

LONGEST_HEAD = 2**16


class Relay(ABC):
    """Serves one opening of a source. `heard` is called whenever the source sends something."""

    url: str  # for FFmpeg

    def __init__(self, address: Address, timeout: float, heard: Callable[[], None]) -> None:
        self.failure: D3Error | None = None
        self._address, self._timeout, self._heard = address, timeout, heard
        self._login = Login(address)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = self._listener.getsockname()[1]
        # Other users of this machine can reach the port, and must not reach the camera.
        self._door = f"127.0.0.1:{self._port}/{secrets.token_hex(16)}"
        self._changed = threading.Condition()
        self._callers: set[socket.socket] = set()
        self._is_closed = False

    @property
    def is_connected(self) -> bool:
        return bool(self._callers) and not self._is_closed

    def start(self) -> None:
        threading.Thread(target=self._listen, name="d3-relay", daemon=True).start()

    def close(self) -> None:
        """Hang up on FFmpeg, whose call then returns. Any thread may do so, and none waits."""
        with self._changed:
            if self._is_closed:
                return
            self._is_closed = True
            for caller in self._callers:
                with suppress(OSError):
                    caller.shutdown(socket.SHUT_RDWR)
        with suppress(OSError):  # On macOS nothing else wakes `accept`.
            socket.create_connection(("127.0.0.1", self._port), 1).close()

    @abstractmethod
    def _serve(self, caller: socket.socket) -> None:
        """Answer one of FFmpeg's connections. A `D3Error` becomes the relay's failure."""

    def _finish(self) -> None:  # noqa: B027
        """Called once no connection is being served."""

    def _listen(self) -> None:
        with self._listener, suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                with self._changed:
                    if self._is_closed:
                        caller.close()
                        break
                    self._callers.add(caller)
                threading.Thread(
                    target=self._attend, args=[caller], name="d3-relay", daemon=True
                ).start()
        with self._changed:
            self._changed.wait_for(lambda: not self._callers)
        self._finish()

    def _attend(self, caller: socket.socket) -> None:
        try:
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(caller)
        except D3Error as error:
            self.failure = error
            if isinstance(error, LoginError):  # FFmpeg would ask again, or for the next segment.
                self.close()
        except OSError:
            pass  # One side has hung up.
        finally:
            with self._changed:
                self._callers.remove(caller)
                caller.close()
                self._changed.notify()
