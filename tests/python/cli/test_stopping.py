"""Signals and standard streams, in real processes. A stand-in command keeps them quick."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from support.serving import PATIENCE, wait_until

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
TIDY = """
try:
    print(flush=True)
    while True:
        time.sleep(0.01)
finally:
    print("tidied")
"""


@contextmanager
def command(body, ignoring=0):
    """`d3`, with `body` in the place of its commands."""
    program = f"""
import signal, subprocess, sys, time
from d3_apple import _cli
from d3_apple._cli import complain, stopping
for number in {list(map(int, SIGNALS))}:
    signal.signal(number, signal.SIG_IGN if number == {ignoring:d} else signal.SIG_DFL)
_cli.run = lambda _: exec({body!r}, globals())
_cli.main()
"""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", SIGNALS)
def test_each_signal_unwinds_the_command(number):
    with command(TIDY) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.communicate(timeout=PATIENCE) == ("tidied\n", "")
    assert process.returncode == 130


def test_a_signal_that_was_ignored_stays_so():
    with command("print(flush=True); time.sleep(0.3)", ignoring=signal.SIGHUP) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        assert process.communicate(timeout=PATIENCE) == ("", "")
    assert process.returncode == 0


def test_a_signal_that_misses_the_main_thread_still_ends_its_wait():
    body = """
import threading
threading.Timer(0.1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
threading.Event().wait()
"""
    with command(body) as process:
        assert process.wait(PATIENCE) == 130


def test_a_second_signal_ends_a_native_call_and_the_children():
    body = """
import hashlib
stopping._GRACE_SECONDS = 0
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
with stopping.stopping_by(lambda: None):
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
"""
    with command(body) as process:
        child = psutil.Process(int(process.stdout.readline()))
        wait_until(lambda: time.sleep(0.2) or process.terminate() or process.poll())
    assert process.returncode == 130
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE)


def test_standard_error_that_is_never_read_holds_nothing_up():
    body = "for _ in range(300): complain('x' * 1000); print('y' * 1000, file=sys.stderr)\nprint(1)"
    with command(body) as process:
        assert (process.wait(PATIENCE), process.stdout.read()) == (0, "1\n")


def test_a_thread_that_is_blocked_on_standard_output_does_not_spoil_the_exit():
    body = """
import select, threading
threading.Thread(target=print, args=["x" * 10**6], daemon=True).start()
while select.select([], [1], [], 0)[1]:
    time.sleep(0.01)
"""
    with command(body) as process:
        assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")


def test_a_line_that_a_full_disk_cut_short_does_not_spoil_the_next(tmp_path):
    body = f"""
import contextlib, os, resource
os.dup2(os.open({str(tmp_path / "log")!r}, os.O_WRONLY | os.O_CREAT), 1)
for line, room in ("first", 3), ("second", 3), ("third", 99), ("fourth", 99):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, 99))
    with contextlib.suppress(OSError):
        print(line)
"""
    with command(body) as process:
        process.wait(PATIENCE)
    assert (tmp_path / "log").read_text() == "fir\nthird\nfourth\n"


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("--version >&-", 1, "d3: standard output: Bad file descriptor\n"),
        ("--version <&- 2>&-", 0, ""),
        ("aks 2>&-", 2, ""),
        (f"aks 2<{os.devnull}", 2, ""),  # every write fails, as on a full disk
    ],
)
def test_any_stream_may_be_closed_or_unwritable(line, status, said):
    shell = ["sh", "-c", f'"$0" -m d3_apple {line}', sys.executable]
    done = subprocess.run(shell, capture_output=True, text=True)
    assert (done.returncode, done.stderr, "d3:" in done.stdout) == (status, said, False)
