"""Show that `d3 find` on quiet 720p footage takes little longer than decoding it.

The footage is H.264 at 30 frames a second and 2 Mbit/s: a still yard with sensor noise, and one
short visit by a ball in the middle, which the search must find. It is looped from two short pieces
without encoding again, and needs `ffmpeg`. The baseline is OpenCV's `grab()` of every frame, which
converts none to RGB. The search is the whole command, from the start of its process.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from d3_apple._sample.scenes import Scene, Visit

HEIGHT, WIDTH, RATE = 720, 1280, 30
PIECE_SECONDS = 4
VISIT = Visit(1, 3)
ALLOWED_RATIO = 1.5


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def write_piece(path: Path, visits: list[Visit], noise: int) -> None:
    rng = np.random.default_rng(0)
    coarse = rng.integers(90, 170, (HEIGHT // 20, WIDTH // 20), np.uint8)
    yard = np.dstack([cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)] * 3)
    scene = Scene(0, visits, (HEIGHT, WIDTH))
    command = (
        f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r {RATE} -i - "
        f"-vf format=yuv420p,noise=alls={noise}:allf=t -c:v libx264 -preset veryfast -g 60 "
        + ("-b:v 2M" if noise else "-crf 30")
    )
    with subprocess.Popen([*command.split(), path], stdin=subprocess.PIPE) as encoder:
        assert encoder.stdin
        for index in range(PIECE_SECONDS * RATE):
            encoder.stdin.write(scene.paint(yard.astype(np.uint8), index / RATE).tobytes())


def write_footage(folder: Path, seconds: int, noise: int) -> tuple[Path, float]:
    """The file, and the time at which the piece with the visit begins."""
    write_piece(folder / "quiet.mp4", [], noise)
    write_piece(folder / "visit.mp4", [VISIT], noise)
    pieces = ["quiet.mp4"] * (seconds // PIECE_SECONDS)
    pieces[middle := len(pieces) // 2] = "visit.mp4"
    (folder / "pieces.txt").write_text("".join(f"file {piece}\n" for piece in pieces))
    command = "ffmpeg -v error -f concat -i pieces.txt -c copy footage.mp4"
    subprocess.run(command.split(), cwd=folder, check=True)
    return folder / "footage.mp4", middle * PIECE_SECONDS


def decode(path: Path, *, convert: bool) -> None:
    capture = cv2.VideoCapture(str(path))
    while capture.read()[0] if convert else capture.grab():
        pass


def search(path: Path, offset: float) -> None:
    command = ["find", str(path), "--noul", "Is there a ball?", "--model", "sample", "--json"]
    lines = subprocess.check_output([sys.executable, "-m", "d3_apple", *command]).splitlines()
    spans = [(span["start"], span["end"]) for span in map(json.loads, lines)]
    if spans != [(offset + VISIT.start, offset + VISIT.end)]:
        sys.exit(f"The search found {spans}, and not the visit {offset + VISIT.start} s in.")


def cost_of(work: Callable[[], None]) -> Cost:
    def now() -> Cost:
        return Cost(time.perf_counter(), sum(os.times()[:4]))

    before = now()
    work()
    return Cost(*(after - start for start, after in zip(before, now(), strict=True)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3600, help="length of the footage")
    parser.add_argument(
        "--noise", type=int, default=4, help="0 decodes fastest, so is the hardest case"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, offset = write_footage(Path(folder), arguments.seconds, arguments.noise)
        costs = {
            "grab()": cost_of(lambda: decode(path, convert=False)),
            "d3 find": cost_of(lambda: search(path, offset)),
            "read()": cost_of(lambda: decode(path, convert=True)),
        }
    least = costs["grab()"]
    print("            time  ratio  CPU time  ratio")
    for name, (seconds, cpu) in costs.items():
        print(
            f"{name:7} {seconds:6.1f} s {seconds / least.seconds:6.2f} "
            f"{cpu:7.1f} s {cpu / least.cpu_seconds:6.2f}"
        )
    ratio = costs["d3 find"].seconds / least.seconds
    print(f"The search takes {ratio:.2f} times as long as decoding; {ALLOWED_RATIO} is allowed.")
    return int(ratio > ALLOWED_RATIO)


if __name__ == "__main__":
    sys.exit(main())
