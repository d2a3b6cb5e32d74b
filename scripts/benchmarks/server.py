"""Load `d3 serve` with closed loops of 1, 8 and 64 clients, on a mix of text, images and video.

Every image and video is new to the server. Afterwards each answer is compared with that of the
same model in this process. The loops take turns, since a shared machine's speed drifts by more than
they differ.
"""

import argparse
import base64
import http.client
import io
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
from PIL import Image

import d3_apple
from d3_apple._core.questions import probabilities_of
from d3_apple._sample import MEDIA_QUESTIONS, TEXT_QUESTIONS, scenes, tickets

CLIENTS = (1, 8, 64)
TURN_REQUESTS = 200  # enough that most of a turn's requests meet a queue of its full length
MIX = {"one question": 8, "four questions": 4, "json": 2, "40 options": 2, "image": 3, "video": 1}
FOUR = {**TEXT_QUESTIONS, "urgent": {"type": "noul", "instructions": "Is this urgent?"}}
FORTY = {
    "queue": {
        "type": "choice",
        "instructions": "Which queue should take this?",
        "criteria": dict.fromkeys(f"queue {number}" for number in range(40)),
    }
}
MODEL_STAGES = r"(?:vision|text);dur=([\d.]+)"
TOLERANCE = 1e-4
# Over the second half of the turns, since memory still climbs for a while after the warm-up.
ALLOWED_GROWTH = 1.05


@dataclass(frozen=True)
class Call:
    body: bytes
    status: int
    reply: bytes
    seconds: float
    model_seconds: float


@dataclass
class Loop:
    """All the turns of one number of clients."""

    calls: list[Call] = field(default_factory=list)
    seconds: float = 0

    @property
    def rate(self) -> float:
        return len(self.calls) / self.seconds

    def row(self) -> str:
        p50, p90 = np.percentile([1000 * call.seconds for call in self.calls], [50, 90])
        busy = sum(call.model_seconds for call in self.calls) / self.seconds
        return f"{self.rate:11.1f} {p50:7.1f} {p90:7.1f} {busy:11.0%}"


def make_request(kind: str, seed: int) -> dict[str, Any]:
    text, colour = tickets.ticket(seed).text, scenes.COLOURS[seed % 3]
    if kind == "image":
        file = io.BytesIO()
        Image.fromarray(scenes.image(seed, colour, (480, 640))).save(file, "JPEG")
        return {"questions": MEDIA_QUESTIONS, "images": [data_url("image/jpeg", file.getvalue())]}
    if kind == "video":
        return {"questions": MEDIA_QUESTIONS, "videos": [data_url("video/mp4", clip(seed, colour))]}
    if kind == "json":
        return {"state": {"id": seed, "channel": "email", "message": text}, "questions": FOUR}
    one = {"team": TEXT_QUESTIONS["team"]}
    return {"state": text, "questions": {"one question": one, "40 options": FORTY}.get(kind, FOUR)}


def clip(seed: int, colour: str) -> bytes:
    """Two seconds at 15 frames a second."""
    scene = scenes.Scene(seed, [scenes.Visit(0, 2, colour)], (224, 416))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.mp4")
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 15, (416, 224))
        for index in range(30):
            writer.write(scene.frame(index / 15).take((2, 1, 0), axis=2))
        writer.release()
        return path.read_bytes()


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def make_bodies(count: int, first_seed: int) -> list[bytes]:
    """The same kinds in the same order for any seed, so that the loops do equal work."""
    kinds = [kind for kind, share in MIX.items() for _ in range(share * count // sum(MIX.values()))]
    random.Random(0).shuffle(kinds)
    return [
        json.dumps(make_request(kind, seed)).encode() for seed, kind in enumerate(kinds, first_seed)
    ]


def turns(count: int) -> Iterator[tuple[int, int]]:
    """Clients and requests for each turn. Every other round runs backwards, to cancel a drift."""
    for number, done in enumerate(range(0, count, TURN_REQUESTS)):
        for clients in reversed(CLIENTS) if number % 2 else CLIENTS:
            yield clients, min(TURN_REQUESTS, count - done)


@contextmanager
def server(model: str) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "d3_apple", "serve", "--model", model, "--port", "0"]
    environment = {**os.environ, "DECISION_API_KEY": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout is not None
            line = process.stdout.readline() or sys.exit("the server did not start")
            yield int(line.rpartition(":")[2]), psutil.Process(process.pid)
        finally:
            process.terminate()


def closed_loop(port: int, bodies: list[bytes], clients: int) -> tuple[list[Call], float]:
    """Each client sends its next request as soon as it has its last answer."""
    waiting = iter(bodies)

    def client(_: int) -> list[Call]:
        calls = []
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for body in waiting:
                sent = time.perf_counter()
                connection.request("POST", "/v1/systemone", body)
                response = connection.getresponse()
                reply, seconds = response.read(), time.perf_counter() - sent
                stages = re.findall(MODEL_STAGES, response.getheader("server-timing", ""))
                model_seconds = sum(map(float, stages)) / 1000
                calls.append(Call(body, response.status, reply, seconds, model_seconds))
        return calls

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        calls = [call for made in threads.map(client, range(clients)) for call in made]
    return calls, time.perf_counter() - start


def is_right(call: Call, model: d3_apple.Model) -> bool:
    def flat(response: Any) -> dict[tuple[str, str], float]:
        return {
            (key, option): probability
            for key, answer in response["answers"].items()
            for option, probability in probabilities_of(answer).items()
        }

    served, local = flat(json.loads(call.reply)), flat(model.system_one(**json.loads(call.body)))
    return list(served) == list(local) and all(
        abs(served[key] - local[key]) <= TOLERANCE for key in local
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sample")
    parser.add_argument("--requests", type=int, default=1000, help="for each loop; at least 20")
    arguments = parser.parse_args()
    count = max(arguments.requests // 20, 1) * 20

    loops = {clients: Loop() for clients in CLIENTS}
    with server(arguments.model) as (port, process):
        # The sample model's small features take over 400 images to fill their cache.
        seeds = range(count, count + count // 2)
        images = [json.dumps(make_request("image", seed)).encode() for seed in seeds]
        calls = closed_loop(port, images + make_bodies(count, 0), CLIENTS[-1])[0]
        resident = [process.memory_info().rss]
        for clients, size in turns(count):
            made, seconds = closed_loop(port, make_bodies(size, len(calls)), clients)
            calls += made
            loop = loops[clients]
            loop.calls += made
            loop.seconds += seconds
            resident.append(process.memory_info().rss)

    print(f"{arguments.model}, {count} requests a loop")
    print("MB once warm and after each turn:", *(f"{size / 1e6:.0f}" for size in resident))
    print("clients  requests/s  p50 ms  p90 ms  model busy")
    for clients, loop in loops.items():
        print(f"{clients:7} {loop.row()}")
    refused = sum(call.status != 200 for call in calls)
    with d3_apple.load(arguments.model) as model:
        wrong = sum(not is_right(call, model) for call in calls if call.status == 200)
    gain = loops[64].rate / loops[1].rate
    growth = resident[-1] / resident[len(resident) // 2]
    checks = {
        f"{refused} of {len(calls)} requests were not answered with 200": not refused,
        f"{wrong} answers differ from the local model's by over {TOLERANCE}": not wrong,
        f"memory ended at {growth:.2f} times its size halfway": growth <= ALLOWED_GROWTH,
        f"64 clients got {gain:.2f} times the throughput of 1": gain >= 1,
    }
    for finding, is_met in checks.items():
        print(f"{'ok  ' if is_met else 'MISS'} {finding}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
