"""One way to stop, for every command.

Ctrl-C, SIGTERM and SIGHUP each raise `KeyboardInterrupt`, so a command keeps its work and tidies up
by unwinding. A second signal interrupts the tidying, and ends the process if that is not enough.
"""

import math
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

INTERRUPTED = 130  # the exit status after any of the three, and Typer's for Ctrl-C
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NUDGE = signal.SIGURG  # means nothing else here
# A closing terminal and `timeout` both signal a process and then its group. That is one request.
_ECHO_SECONDS = 0.1
_GRACE_SECONDS = 2.0


def _interrupt() -> None:
    raise KeyboardInterrupt


_reaction: Callable[[], None] = _interrupt
_handled_at = -math.inf


def handle_signals() -> None:
    """For the rest of the process. A signal that it was told to ignore, as by nohup, stays so."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    signal.signal(_NUDGE, lambda *_: None)
    threading.Thread(target=_listen, args=[reading], name="d3-stop", daemon=True).start()
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _handle)


@contextmanager
def stopping_by(reaction: Callable[[], None]) -> Iterator[None]:
    """Call `reaction` at each signal, for code that cannot be unwound, such as an event loop."""
    global _reaction
    before, _reaction = _reaction, reaction
    try:
        yield
    finally:
        _reaction = before


def stop_interrupting() -> None:
    """The command is over. An exception in Python's exit handlers would only print a traceback."""
    global _reaction
    _reaction = lambda: None  # noqa: E731


def _handle(*_: object) -> None:
    global _handled_at
    if (now := time.monotonic()) - _handled_at > _ECHO_SECONDS:
        _handled_at = now
        _reaction()


def _listen(wakeups: int) -> NoReturn:
    """Python runs handlers only between the main thread's native calls. This thread hears all."""
    heard: list[float] = []
    main = threading.main_thread().ident or 0
    while not heard or heard[-1] - heard[0] <= _ECHO_SECONDS:
        is_unhandled = bool(heard) and _handled_at == -math.inf
        if not select.select([wakeups], [], [], _ECHO_SECONDS if is_unhandled else None)[0]:
            # A signal that came just before a wait, or to another thread, does not end the wait.
            signal.pthread_kill(main, _NUDGE)
        elif os.read(wakeups, 1)[0] in _SIGNALS:
            heard.append(time.monotonic())
    time.sleep(_GRACE_SECONDS)
    try:
        _kill_children()
    finally:
        os._exit(INTERRUPTED)


def _kill_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
