"""A watch keeps up and stays small.

Frame age: a model slower than the step watches a 30 fps stream on loopback. Each frame shows its
own number, so age is measured from when it was sent, through any buffer on the way.
Alarm delay: one of eight rules starts and ends on that stream, with lazy looks and without. A real
model does each pass, and its answers are replaced by a script.
Memory: a real model takes 5,000 looks at frames that never repeat, through the live path.
"""

import argparse
import io
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice
from typing import Any

import numpy as np
import psutil
from PIL import Image

import d3_apple
from d3_apple._tools.bench.workloads import LOOK_QUESTIONS

RULES = {"ball": "Is there a ball?"}
BITS = 24
VISIT_FRAMES = 47  # which no hold divides, so that changes fall at every place between two probes
MOST_GROWTH_MB = 8


@contextmanager
def camera(rate: float, size: tuple[int, int], on_send: Callable[[], None]) -> Iterator[str]:
    """The URL of an MJPEG stream whose frames show their number as black and white stripes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n")
            self.wfile.write(b"Content-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            began = time.monotonic()
            with suppress(ConnectionError):
                for index, number in enumerate(numbers):
                    jpeg = striped(number, size)
                    time.sleep(max(0, began + index / rate - time.monotonic()))
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}"
                    on_send()
                    self.wfile.write(head.encode() + b"\r\n\r\n" + jpeg + b"\r\n")

    numbers = count()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def striped(number: int, size: tuple[int, int]) -> bytes:
    bits = np.array([[255 * (number >> bit & 1) for bit in range(BITS)]], np.uint8)
    file = io.BytesIO()
    Image.fromarray(bits).resize(size, Image.Resampling.NEAREST).convert("RGB").save(file, "JPEG")
    return file.getvalue()


def newest_number(video: Any) -> int:
    row = video.frames[-1][0, :, 0]
    stripes = (row[int((bit + 0.5) * len(row) / BITS)] > 127 for bit in range(BITS))
    return sum(int(white) << bit for bit, white in enumerate(stripes))


class SlowModel(d3_apple.Model):
    """Takes a set time, and notes how old the newest frame is when it answers."""

    name = backend = "slow"

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.sent: list[float] = []
        self.ages: list[float] = []

    def system_one(
        self, state: Any = None, questions: Any = None, images: Any = None, videos: Any = None
    ) -> Any:
        number = newest_number(videos[0])
        time.sleep(self.seconds)
        self.ages.append(time.monotonic() - self.sent[number])
        return {"answers": {name: {"type": "noul", "noul": 0.0} for name in questions}}

    def close(self) -> None:
        pass


class Visited(SlowModel):
    """After a real model's pass, says that the first rule is true in every other run of frames."""

    def __init__(self, model: d3_apple.Model) -> None:
        self.model = model

    def system_one(
        self, state: Any = None, questions: Any = None, images: Any = None, videos: Any = None
    ) -> Any:
        response = self.model.system_one(state, questions, videos=videos)
        is_visited = newest_number(videos[0]) // VISIT_FRAMES % 2
        for name in questions:
            response["answers"][name] = {"type": "noul", "noul": is_visited * (name == "q0")}
        return response


def alarm_delay(name: str, events_each: int = 6) -> None:
    with d3_apple.load(name) as model:
        for hold in 2, 3:
            rules = {
                key: d3_apple.Rule(q["instructions"], hold=hold)
                for key, q in LOOK_QUESTIONS.items()
            }
            figures = []
            for looks in True, False:
                with (
                    camera(10, (1280, 720), lambda: None) as url,
                    closing(d3_apple.watch(Visited(model), url, rules, looks=looks)) as events,
                ):
                    changes = islice((event for event in events if "rule" in event), events_each)
                    delays = [1000 * (time.time() - event["time"]) for event in changes]
                figures.append(
                    f"median {statistics.median(delays):.0f} ms, worst {max(delays):.0f}"
                )
            print(f"frame to event at hold {hold}: every look {figures[0]}; lazy {figures[1]}")


def looks_of(events: Iterator[d3_apple.Event], number: int) -> Iterator[Any]:
    return islice((event for event in events if event["event"] == "look"), number)


def frame_age(look_seconds: float, number: int) -> bool:
    model, step = SlowModel(look_seconds), 1
    with (
        camera(30, (1280, 720), lambda: model.sent.append(time.monotonic())) as url,
        closing(d3_apple.watch(model, url, RULES, step=step, looks=True)) as events,
    ):
        looks = list(looks_of(events, number))
    worst, limit = max(model.ages), look_seconds + step
    print(
        f"frame age over {number} looks of {look_seconds:g} s: median "
        f"{statistics.median(model.ages):.2f} s, worst {worst:.2f} s (limit {limit:g} s); "
        f"worst reported {max(look['age'] for look in looks):.2f} s; "
        f"{sum(look['skipped'] for look in looks)} looks skipped"
    )
    return worst < limit


def memory(name: str, number: int) -> bool:
    process, megabytes = psutil.Process(), []
    with (
        d3_apple.load(name) as model,
        camera(200, (416, 224), lambda: None) as url,
        closing(
            d3_apple.watch(model, url, RULES, window=0.02, step=0.01, rate=200, looks=True)
        ) as events,
    ):
        for _ in looks_of(events, number):
            megabytes.append(process.memory_info().rss / 1e6)
    # The first two fifths are left for the model's bounded cache of frame pairs to fill.
    fifths = [float(np.median(part)) for part in np.array_split(megabytes, 5)]
    growth = fifths[-1] - fifths[2]
    print(
        f"memory over {number:,} looks, by fifths: {', '.join(f'{part:.0f}' for part in fifths)} "
        f"MB; growth from the third to the last {growth:+.1f} MB (limit {MOST_GROWTH_MB})"
    )
    return growth < MOST_GROWTH_MB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sample", help="the model for alarm delay and memory")
    parser.add_argument("--looks", type=int, default=5000, help="looks for memory")
    parser.add_argument("--slow-looks", type=int, default=30, help="looks for frame age")
    parser.add_argument("--look-seconds", type=float, default=1.7, help="the slow model's time")
    arguments = parser.parse_args()
    fresh = frame_age(arguments.look_seconds, arguments.slow_looks)
    alarm_delay(arguments.model)
    level = memory(arguments.model, arguments.looks)
    return 0 if fresh and level else 1


if __name__ == "__main__":
    sys.exit(main())
