"""A real `d3 watch` and the `d3 serve` that it asks, through a seeded storm of faults.

In each round one or two faults strike, and a ball comes or goes in front of the camera. That is
owed one alarm: a `start` or an `end` that the webhook's receiver accepts. It is lost if it has not
come 30 s after the camera, the server and the receiver are back. A full disk is no excuse: it stays
full until the alarm has come. Meanwhile a client sends the server text, images and video.

Signals stop the watch in the first act and the server in the last, so each has two acts of unbroken
life in which to show a leak.
"""

import argparse
import http.client
import importlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil

from d3_apple._sample import scenes
from server import make_bodies

ROOT = Path(__file__).parents[2]
PATIENCE = 30.0
MOST_GROWTH_MB, MOST_NEW_FILES = 8, 2
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
LOOKS = ("--window", "0.5", "--step", "0.25", "--rate", "8", "--timeout", "1")
FRAME_SIZE = (96, 128)

Fault = Callable[[], AbstractContextManager[object]]


class Miss(Exception):
    """The storm cannot go on."""


def wait_for(condition: Callable[[], object], miss: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Miss(f"{miss} after {PATIENCE:g} s")
        time.sleep(0.05)


class Command:
    """One of d3's, which may be stopped and started again. Its output is added to `log`."""

    def __init__(self, name: str, folder: Path, *arguments: str) -> None:
        self.name, self.log = name, folder / f"{name}.jsonl"
        self.arguments = [name, "--json", *arguments]
        self.said: list[str] = []
        self.lives: list[list[tuple[float, int]]] = []  # megabytes and open files after each round
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", "d3_apple", *self.arguments],
                stdout=log,
                stderr=subprocess.PIPE,  # which no full disk can silence
                text=True,
                env={**os.environ, "DECISION_API_KEY": "", "TMPDIR": str(self.log.parent)},
            )
        self._listener = threading.Thread(target=self.said.extend, args=[self.process.stderr])
        self._listener.start()
        self.lives.append([])
        self.statuses = {0}  # that it may exit with

    def records(self) -> list[dict[str, Any]]:
        found = []
        for line in self.log.read_text().splitlines():
            with suppress(ValueError):  # A full disk cut it short.
                found.append(json.loads(line))
        return found

    def measure(self) -> None:
        if self.process.poll() is not None:
            raise Miss(f"d3 {self.name} exited unasked, with {self.process.returncode}")
        self.lives[-1].append((self.process.memory_info().rss / 1e6, self.process.num_fds()))

    def await_exit(self) -> None:
        wait_for(lambda: self.process.poll() is not None, f"hang: d3 {self.name} had not exited")
        self._listener.join()
        if self.process.returncode not in {*self.statuses, -signal.SIGKILL}:
            raise Miss(f"d3 {self.name} exited with {self.process.returncode}")

    def close(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self._listener.join()

    def level(self) -> tuple[str, bool]:
        """The last third of its longest life, against the middle third."""
        life = max(self.lives, key=len)
        third = len(life) // 3
        # The least of each, since a request in progress adds to both and a leak never leaves.
        (megabytes, files), (later_megabytes, later_files) = (
            map(min, zip(*part, strict=True)) for part in (life[-2 * third : -third], life[-third:])
        )
        growth, new_files = later_megabytes - megabytes, later_files - files
        return (
            f"d3 {self.name} over {len(life)} rounds: {later_megabytes:.0f} MB ({growth:+.1f}), "
            f"{later_files:g} open files ({new_files:+g})",
            growth <= MOST_GROWTH_MB and new_files <= MOST_NEW_FILES,
        )


class Storm:
    def __init__(self, seed: int, cleanup: ExitStack) -> None:
        sys.path.insert(0, str(ROOT / "tests" / "python"))
        stand_ins = importlib.import_module("support.watching")
        self.random, self.has_ball = random.Random(seed), False
        self.frames = [scenes.image(0, colour, FRAME_SIZE) for colour in ("none", "red")]
        self.owed: list[str] = []
        self.loggable: list[int] = []  # the places in `owed` of those that met no full disk
        self.outcomes: Counter[str] = Counter()  # of the client's requests
        self.excuses = 0  # Odd while a request may fail. One that spans a change may, too.
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.camera = cleanup.enter_context(stand_ins.mjpeg_camera())
        self.camera.frame = self.frames[0]
        self.receiver = cleanup.enter_context(stand_ins.receiver())
        self.server = Command("serve", self.folder, "--model", "sample", "--port", "0")
        cleanup.callback(self.server.close)
        wait_for(self.server.records, "hang: the server had not started")
        url = self.server.records()[0]["url"]
        self.server.arguments[-1] = url.rpartition(":")[2]
        self.address = "127.0.0.1", int(self.server.arguments[-1])
        self.watch = Command(
            *("watch", self.folder, f"http://{self.camera.host}", "--model", url, *LOOKS),
            *("--noul", "Is there a ball?", "--webhook", f"http://{self.receiver.host}"),
            *("--save", str(self.folder / "saved")),
        )
        cleanup.callback(self.watch.close)
        self.is_over = threading.Event()
        self.client = threading.Thread(target=self.keep_asking, args=[make_bodies(20, 0)])
        self.client.start()
        cleanup.callback(self.is_over.set)

    def run(self, repeats: int) -> None:
        """Each act has every outage so many times, some on a full disk, beside its own faults."""
        outages: list[Fault] = [
            partial(self.camera_away, "close"),
            partial(self.camera_away, "stall"),
            partial(self.receiver_away, hangs_up=False),
            partial(self.receiver_away, hangs_up=True),
            self.uploads_left_unfinished,
        ]
        disks: list[Fault | None] = [partial(self.disk_full, 0), partial(self.disk_full, 20)]
        first: list[Fault] = [partial(self.watch_stopped, number) for number in SIGNALS]
        last: list[Fault] = [partial(self.server_stopped, n) for n in (*SIGNALS, signal.SIGKILL)]
        self.round(ExitStack, None)  # a calm one
        for own in first, outages * repeats, last:
            rooms = cycle([*disks, None, None])
            rounds: list[tuple[Fault, Fault | None]] = [(fault, None) for fault in own]
            drawn = self.random.sample(outages * repeats, len(outages) * repeats)
            rounds += zip(drawn, rooms, strict=False)
            self.random.shuffle(rounds)
            for outage, disk in rounds:
                self.round(outage, disk)
        self.is_over.set()
        self.client.join()
        for command in self.watch, self.server:
            command.process.terminate()
            command.await_exit()

    def round(self, outage: Fault, disk: Fault | None) -> None:
        with disk() if disk else ExitStack():
            with outage():
                self.has_ball = not self.has_ball
                self.camera.frame = self.frames[self.has_ball]
                self.owe(is_loggable=not disk)
                time.sleep(self.random.uniform(1.5, 3))
            self.await_alarms()
        self.watch.measure()
        self.server.measure()

    def owe(self, *, is_loggable: bool = True) -> None:
        self.loggable += [len(self.owed)] * is_loggable
        self.owed.append("start" if self.has_ball else "end")

    def alarms(self) -> list[dict[str, Any]]:
        """Those accepted. A webhook may send one twice."""
        return list({b["time"]: b for b in self.receiver.bodies.copy() if "rule" in b}.values())

    def await_alarms(self) -> None:
        lost = f"lost alarm: number {len(self.owed)}, {self.owed[-1]!r}, had not come"
        wait_for(lambda: len(self.alarms()) >= len(self.owed), lost)

    @contextmanager
    def camera_away(self, mode: str) -> Iterator[None]:
        self.camera.mode = mode
        yield
        self.camera.mode = "send"

    @contextmanager
    def receiver_away(self, *, hangs_up: bool) -> Iterator[None]:
        def admits(*_: object) -> bool:
            if hangs_up:
                raise ConnectionAbortedError
            return False

        self.receiver.guard = SimpleNamespace(admits=admits, status=503, offers=[])
        yield
        self.receiver.guard = None

    @contextmanager
    def uploads_left_unfinished(self) -> Iterator[None]:
        head = b"POST /v1/systemone HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 999999\r\n\r\n"
        with ExitStack() as uploads:
            for _ in range(8):
                uploads.enter_context(socket.create_connection(self.address)).sendall(head + b"{")
            yield

    @contextmanager
    def disk_full(self, room: int) -> Iterator[None]:
        """No file can grow, or the watch's log only by `room` bytes, which tears a line."""
        processes = self.watch.process, self.server.process
        usual = self.watch.process.rlimit(psutil.RLIMIT_FSIZE)
        most = room and self.watch.log.stat().st_size + room
        self.watch.statuses = {0, 1}  # 1 if its log loses an alarm
        self.excuses += 1
        for process in processes:
            process.rlimit(psutil.RLIMIT_FSIZE, (most, usual[1]))
        yield
        for process in processes:
            process.rlimit(psutil.RLIMIT_FSIZE, usual)
        self.excuses += 1

    @contextmanager
    def watch_stopped(self, number: int) -> Iterator[None]:
        """At the worst moment: it holds an alarm that the receiver has not taken."""
        began = time.time()
        with self.receiver_away(hangs_up=False):
            yield
            wait_for(
                lambda: any("rule" in e and e["time"] > began for e in self.watch.records()),
                "lost alarm: the watch had not raised it",
            )
            self.watch.process.send_signal(number)
            time.sleep(1)
        self.watch.await_exit()
        self.await_alarms()
        calls = len(self.camera.requests)
        self.watch.start()  # It needs its server to begin with, so the next fault waits.
        wait_for(lambda: len(self.camera.requests) > calls, "hang: the watch had not started")
        if self.has_ball:  # which is news to this one
            self.owe()

    @contextmanager
    def server_stopped(self, number: int) -> Iterator[None]:
        self.excuses += 1
        with self.uploads_left_unfinished():
            self.server.process.send_signal(number)
            self.server.await_exit()
        yield
        starts = len(self.server.records())
        self.server.start()
        wait_for(lambda: len(self.server.records()) > starts, "hang: the server had not started")
        self.excuses += 1

    def keep_asking(self, bodies: list[bytes]) -> None:
        for body in cycle(bodies):
            if self.is_over.wait(0.1):
                return
            excuses = self.excuses
            try:
                with closing(http.client.HTTPConnection(*self.address, PATIENCE)) as connection:
                    connection.request("POST", "/v1/systemone", body)
                    is_answered = "answers" in json.load(connection.getresponse())
            except TimeoutError:
                self.outcomes["hung"] += 1
                continue
            except (OSError, ValueError, http.client.HTTPException):
                is_answered = False
            is_excused = excuses % 2 or excuses != self.excuses
            self.outcomes["answered" if is_answered else "excused" if is_excused else "failed"] += 1

    def checks(self) -> dict[str, bool]:
        alarms, logged, outcomes = self.alarms(), self.watch.records(), self.outcomes
        unlogged = sum(alarms[place] not in logged for place in self.loggable)
        tracebacks = sum("Traceback" in line for line in self.watch.said + self.server.said)
        leftovers = len(list(self.folder.rglob("*.partial")))
        return {
            f"{len(alarms)} alarms came, for {len(self.owed)} owed, in order": (
                [alarm["event"] for alarm in alarms] == self.owed
            ),
            f"the log lacks {unlogged} of the {len(self.loggable)} it had room for": not unlogged,
            f"{outcomes['answered']} requests were answered and {outcomes['hung']} hung; "
            f"{outcomes['excused']} failed with the server away or its disk full, and "
            f"{outcomes['failed']} otherwise": not outcomes["hung"] + outcomes["failed"],
            f"{tracebacks} tracebacks, and {leftovers} drafts left": not tracebacks + leftovers,
            **dict(command.level() for command in (self.watch, self.server)),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=1, help="more make a longer storm")
    arguments = parser.parse_args()
    if not hasattr(psutil, "RLIMIT_FSIZE"):
        sys.exit("this needs Linux, to limit the size of a running process's files")
    for number in SIGNALS:  # If one is ignored here, as in a background job, children inherit that.
        signal.signal(number, signal.default_int_handler)
    began = time.monotonic()
    with ExitStack() as cleanup:
        storm = Storm(arguments.seed, cleanup)
        try:
            storm.run(arguments.repeats)
            checks = storm.checks()
        except Miss as miss:
            checks = {str(miss): False}
        kinds = Counter(event["event"] for event in storm.watch.records())
    print(
        f"seed {arguments.seed}, {time.monotonic() - began:.0f} s; the watch was offline "
        f"{kinds['offline']} times and blind {kinds['blind']}"
    )
    for finding, is_met in checks.items():
        print(f"{'ok  ' if is_met else 'MISS'} {finding}")
    if not all(checks.values()):
        sys.stderr.writelines(storm.watch.said + storm.server.said)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
