"""A site of many cameras is prompt, fair, level in memory, and loses nothing when it is killed.

cameras: `d3 watch --config` in a process of its own, on drawn MJPEG streams on loopback.
overload: a scripted model that is too slow for such streams.
week: a drawn camera on a turned clock, with a scripted model and a small store.
kills: a service that alarms as fast as it can, killed at a random moment, again and again.
"""

import argparse
import io
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

import d3_apple
from d3_apple._core.types import Pixels
from d3_apple._sample.scenes import Scene, Visit
from d3_apple._service.config import read_config
from d3_apple._service.service import Service
from d3_apple._service.store.history import History, SiteEvent
from d3_apple._watch.sampler import Sampler
from d3_apple._watch.sources import News, Source

SIZE, FPS = (360, 640), 10
VISIT_SECONDS, WARMING_SECONDS, IDLE_SECONDS = 6, 20, 15
MOST_MB_A_CAMERA, MOST_GROWTH_MB = 60, 8
DAY = 86_400
RULE = 'rules.ball.question = "Is there a ball?"\n'


class Film:
    """A camera's frames, drawn beforehand with sensor noise. `visits` are their Unix times."""

    def __init__(self, seed: int) -> None:
        scene, rng = Scene(seed, [Visit(0, VISIT_SECONDS)], SIZE), np.random.default_rng(seed)
        noise = rng.integers(-3, 4, (4, *SIZE, 1), np.int16)
        times = [-1.0] * 4 + [index / FPS for index in range(VISIT_SECONDS * FPS)]
        jpegs = [jpeg(scene.frame(at) + noise[index % 4]) for index, at in enumerate(times)]
        self._empty, self._visit = jpegs[:4], jpegs[4:]
        self.visits: list[float] = []

    def frame(self, now: float) -> bytes:
        for began in self.visits:
            if 0 <= (index := int((now - began) * FPS // 1)) < len(self._visit):
                return self._visit[index]
        return random.choice(self._empty)


def jpeg(pixels: Any) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=85)
    return file.getvalue()


@contextmanager
def streaming(films: Sequence[Film]) -> Iterator[list[str]]:
    """A line of the config file for each film, whose camera is named by its number."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n")
            self.wfile.write(b"Content-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            with suppress(ConnectionError):
                while True:
                    body = films[int(self.path[1:])].frame(time.time())
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(body)}"
                    self.wfile.write(head.encode() + b"\r\n\r\n" + body + b"\r\n")
                    time.sleep(1 / FPS)

    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield [f'cameras.{n}.source = "{url}/{n}"\n' for n in range(len(films))]
        finally:
            server.shutdown()


@contextmanager
def config_file(text: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "site.toml").write_text(text)
        yield path


@contextmanager
def watching(lines: Sequence[str]) -> Iterator[tuple[psutil.Process, list[SiteEvent]]]:
    """The real command, once it is watching, and its events, each with when it was `heard`."""
    command = [sys.executable, "-c", "from d3_apple._cli import main; main()", "watch", "--json"]
    events: list[SiteEvent] = []
    with (
        config_file(f'model = "sample"\n{RULE}{"".join(lines)}') as path,
        subprocess.Popen([*command, "--config", path], stdout=-1, stderr=-1, text=True) as process,
    ):

        def listen() -> None:
            for line in process.stdout or ():
                events.append(json.loads(line) | {"heard": time.time()})

        (listener := threading.Thread(target=listen)).start()
        try:
            next(line for line in process.stderr or () if "watching" in line)
            yield psutil.Process(process.pid), events
        finally:
            process.terminate()
            listener.join()


def cameras(number: int, rounds: int) -> bool:
    films, rng, period = [Film(seed) for seed in range(number)], random.Random(0), 30
    with streaming(films) as lines:
        with watching(lines[:1]) as (process, events):
            films[0].visits = [time.time() + 2]
            time.sleep(VISIT_SECONDS + 6)
            alone = process.memory_info().rss
        with watching(lines) as (process, events):
            time.sleep(WARMING_SECONDS)
            before = sum(process.cpu_times()[:2])
            time.sleep(IDLE_SECONDS)
            idle = (sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS / number
            for film in films:
                slack = period - 2 * VISIT_SECONDS
                film.visits = [
                    time.time() + period * n + rng.uniform(0, slack) for n in range(rounds)
                ]
            time.sleep(period * rounds)
            each = (process.memory_info().rss - alone) / 1e6 / (number - 1)
    starts = [event for event in events if event["event"] == "start"]
    delays, answers = [], []
    for name, film in enumerate(films):
        for began in film.visits:
            own = (one for one in starts if one["camera"] == str(name))
            if found := next((e for e in own if 0 < e["time"] - began < 2 * VISIT_SECONDS), None):
                delays.append(found["heard"] - began)
                answers.append(found["heard"] - found["time"])
    print(
        f"- {number} cameras of {SIZE[1]}×{SIZE[0]} at {FPS} frames a second, with the sample: "  # noqa: RUF001
        f"{len(delays)} of {number * rounds} visits were reported, and "
        f"{len(starts) - len(delays)} other starts. From the ball's first frame to the alarm took "
        f"{spread(delays)}; from the deciding frame, {spread(answers)}. An idle camera took "
        f"{idle:.1%} of a core, and each after the first added {each:.0f} MB."
    )
    return len(delays) == number * rounds and each < MOST_MB_A_CAMERA


def spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.2f} s at the median and {max(seconds):.2f} s at worst"


class Scripted(d3_apple.Model):
    """Takes a set time, and gives the probability that `judge` finds in the newest frame."""

    name = backend = "scripted"

    def __init__(self, judge: Callable[[Pixels], float], seconds: float = 0) -> None:
        self._judge, self._seconds, self.passes = judge, seconds, 0

    def system_one(
        self, state: Any = None, questions: Any = None, images: Any = None, videos: Any = None
    ) -> Any:
        time.sleep(self._seconds)
        self.passes += 1
        answer = {"type": "noul", "noul": self._judge(videos[0].frames[-1])}
        return {"answers": dict.fromkeys(questions, answer)}

    def close(self) -> None:
        pass


def overload(number: int, seconds: float, pass_seconds: float = 0.4) -> bool:
    """The answers are random, so that some camera is nearly always about to change."""
    rng = random.Random(0)
    model = Scripted(lambda _: rng.choice([0.1, 0.9]), pass_seconds)
    ungated = "".join(f"cameras.{n}.skip_still = false\n" for n in range(number))
    with (
        streaming([Film(0)] * number) as lines,
        config_file(RULE + "".join(lines) + ungated) as path,
        Service(read_config(path), lambda _: model, lambda _: None, lambda _: None) as service,
    ):
        time.sleep(seconds)
        waits = [list(camera.waits) for camera in service.cameras.values()]
        load, turns = service.turns.load(), [len(own) for own in waits]
        share = number * model.passes * pass_seconds / sum(turns)
    worst = max(map(max, waits))
    print(
        f"- With {pass_seconds:g} s passes for {number} cameras, a round takes {share:.1f} s. "
        f"The longest wait was {worst:.1f} s, {worst / share:.2f} times that, and each had "
        f"{min(turns)} to {max(turns)} turns. The service said that it was "
        f"{'overloaded' if load.is_overloaded else 'KEEPING UP'}."
    )
    return worst <= 2 * share and load.is_overloaded


class Drawn(Source):
    """Noisy frames with no waiting between them, which are bright for `visit` of every `period`."""

    name, is_live = "drawn", False

    def __init__(self, seconds: float, visit: float, period: float) -> None:
        self._seconds, self._visit, self._period = seconds, visit, period
        self.position = 0.0

    def windows(self, sampler: Sampler) -> News:
        dark = np.random.default_rng(0).integers(0, 100, (96, 160, 3), np.uint8)
        for index in count():
            self.position = now = index / sampler.window.rate
            if now >= self._seconds:
                return
            is_visit = now % self._period < self._visit
            pixels = np.roll(dark, index, 1) + 150 if is_visit else dark
            if window := sampler.add(now, sampler.take(now, pixels, bgr=False)):
                yield window

    def has_overdue_status(self) -> bool:
        return False


def brightness(frame: Pixels) -> float:
    return float(frame[0, 0, 0] > 127)


def week(days: float) -> bool:
    look = "source = 0, rate = 0.05, window = 20, step = 20, skip_still = 600"
    text = "history = { days = 3, max_gb = 0.01, clip_before = 30, clip_after = 30 }\n"
    text += f"{RULE}cameras.a = {{ {look} }}"
    source = Drawn(days * DAY, 60, 600)
    began, process, starts, megabytes, largest = time.time(), psutil.Process(), count(), [], 0

    def listen(event: SiteEvent) -> None:
        if event["event"] == "start":
            next(starts)

    with config_file(text) as path:
        config = read_config(path)
        with Service(
            config,
            lambda _: Scripted(brightness),
            listen,
            print,
            find_source=lambda _: source,
            clock=lambda: began + source.position,
        ) as service:
            while not service.is_finished:
                time.sleep(0.25)
                service.tick()
                with service.store.writing():  # so that no file comes or goes meanwhile
                    largest = max(largest, sum(f.stat().st_size for f in config.store.rglob("*")))
                megabytes.append(process.memory_info().rss / 1e6)
        with History(config.store) as history:
            kept = [record.at for record in history.events()]
    fifths = [float(np.median(part)) for part in np.array_split(megabytes, 5)]
    print(
        f"- Over {days:g} simulated days of a small camera, with a look every 20 s and "
        f"{next(starts):,} visits, memory was {', '.join(f'{part:.0f}' for part in fifths)} MB by "
        f"fifths. The store peaked at {largest / 1e6:.1f} MB of its 10, and kept "
        f"{(max(kept) - min(kept)) / DAY:.1f} days of events of its 3."
    )
    return fifths[-1] - fifths[1] < MOST_GROWTH_MB and largest <= config.history.max_bytes


def victim(path: Path, seconds: float, pipe: Connection) -> None:
    def listen(event: SiteEvent) -> None:
        if "id" in event:
            os.write(pipe.fileno(), f"{event['id']}\n".encode())

    config, model = read_config(path), Scripted(brightness, 0.002)
    pipe.send("about to open the store")
    with Service(
        config, lambda _: model, listen, print, find_source=lambda _: Drawn(seconds, 2, 4)
    ) as service:
        while not service.is_finished:
            service.tick()
            time.sleep(0.01)


def kills(number: int) -> bool:
    """A quarter come while the store opens, and the rest after the first alarm."""
    forks, rng, announced, sound = (
        multiprocessing.get_context("forkserver"),
        random.Random(0),
        [],
        0,
    )
    forks.set_forkserver_preload(["d3_apple._service.service", "cv2", "psutil"])
    look = "source = 0, rate = 1, window = 1, skip_still = false"
    text = f"history.max_gb = 0.03\n{RULE}cameras.a = {{ {look} }}\ncameras.b = {{ {look} }}"
    with config_file(text) as path:
        for run in range(number + 1):
            is_last = run == number  # It only starts and stops, which ends what was left active.
            ours, theirs = forks.Pipe(duplex=False)
            process = forks.Process(target=victim, args=[path, 0 if is_last else DAY, theirs])
            process.start()
            theirs.close()
            ours.recv()
            if is_alarming := run % 4:
                ours.poll(None)
            process.join(None if is_last else rng.uniform(0, 0.3 if is_alarming else 0.02))
            process.kill()
            process.join()
            with ours, open(ours.fileno(), closefd=False) as lines:
                announced += lines.read().split()
            with History(path.parent / "events") as history:
                verdict = history.database.execute("PRAGMA integrity_check").fetchone()
                sound += not is_last and process.exitcode == -9 and verdict == ("ok",)
        with History(path.parent / "events") as history:
            stored = {record.event["id"]: record.event for record in history.events()}
    lost = len(set(announced) - stored.keys())
    starts = {id for id, event in stored.items() if event["event"] == "start"}
    unended = len(starts - {event.get("start") for event in stored.values()})
    print(
        f"- After {number} SIGKILLs at random moments, the store opened and passed SQLite's "
        f"integrity check {sound} times. Of {len(announced):,} announced events {lost} were "
        f"missing, and {unended} starts were left without an end."
    )
    return sound == number and bool(announced) and not lost and not unended


def main() -> int:
    parts: dict[str, Callable[[], bool]] = {
        "week": lambda: week(arguments.days),  # first, while this process is small
        "cameras": lambda: cameras(arguments.cameras, arguments.rounds),
        "overload": lambda: overload(arguments.cameras, arguments.seconds),
        "kills": lambda: kills(arguments.kills),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--cameras", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3, help="visits to each camera, 30 s apart")
    parser.add_argument("--seconds", type=float, default=40, help="of overload")
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    missed = [name for name in arguments.only or parts if not parts[name]()]
    if missed:
        print(f"missed the bound: {', '.join(missed)}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
