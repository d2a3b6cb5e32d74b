"""Show how time and memory grow with the size of a request, on random weights.

growth  each of state, questions and images at ten times its usual size, then all three
long    an 8,192-token prompt at d3-edge's size
soak    2,000 requests of varied lengths

Each measurement has a fresh process, whose peak resident size is the memory figure.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import psutil

from d3_apple._backends.base import BackendOptions, Optimizations
from d3_apple._checkpoints.config import read_config
from d3_apple._host.local import HostOptions, LocalModel
from d3_apple._load import open_backend
from d3_apple._tools.architectures import PUBLISHED, TINY, Architecture
from d3_apple._tools.bench.arithmetic import request_flops
from d3_apple._tools.bench.variant import peak_memory
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint

T = TypeVar("T")
Size: TypeAlias = tuple[int, int, int]  # words, questions, images

EDGE = PUBLISHED["d3-edge"]
# All three at ten times would take most of an hour here at the full width.
QUARTER_WIDTH = replace(
    EDGE,
    hidden=256,
    mlp=896,
    heads=(2, 1),
    linear_heads=(4, 4),
    tower=(12, 192, 768, 3),
    vocabulary=1,
)
SIZES = {
    "usual": (300, 8, 1),
    "10x state": (3000, 8, 1),
    "10x questions": (300, 80, 1),
    "10x images": (300, 8, 10),
    "10x all": (3000, 80, 10),
}
TIMING_NOISE = 1.1
REPEAT_SECONDS = 25


class Figures(NamedTuple):
    tokens: int
    flops: int
    seconds: float
    usual_seconds: float
    peak: int


def request(words: int, questions: int, images: int, seed: int = 0) -> dict[str, Any]:
    generator = np.random.default_rng(seed)
    return {
        "state": " word" * words,
        "questions": {
            str(n): {"type": "noul", "instructions": f"Is {n}?"} for n in range(questions)
        },
        "images": list(generator.integers(0, 256, (images, 256, 256, 3), np.uint8)),
    }


def load(folder: Path) -> LocalModel:
    _, parts, engine = open_backend(folder, "mlx", BackendOptions())
    return LocalModel(parts, engine, HostOptions())


def timed(model: LocalModel, size: Size) -> float:
    asked = request(*size)
    model.clear_caches()
    start = time.perf_counter()
    assert "noul" in model.system_one(**asked)["answers"]["0"]
    return time.perf_counter() - start


def measure(folder: Path, size: Size, usual_runs: int) -> Figures:
    """The usual request runs before and after, since a machine's speed drifts by the minute."""
    model = load(folder)
    timed(model, (10, 2, 1))
    own: list[float] = []
    usual = [timed(model, SIZES["usual"]) for _ in range(usual_runs)]
    while len(own) < 3 and sum(own) < REPEAT_SECONDS:
        own.append(timed(model, size))
        usual += [timed(model, SIZES["usual"]) for _ in range(usual_runs)]
    prepared = model.prepare(**request(*size))
    config, mode = read_config(folder / "config.json"), model.parts.decision.attention_mode
    flops = request_flops(config, mode, prepared, Optimizations())
    tokens = len(prepared.token_ids("0"))
    return Figures(tokens, flops, fmean(own), fmean(usual or own), peak_memory())


def serve_many(folder: Path) -> list[int]:
    """The most bytes resident in each run of 250 requests."""
    model, generator, resident = load(folder), np.random.default_rng(0), []
    for seed in range(2000):
        words, questions, images = generator.integers((1, 1, 0), (600, 5, 2)).tolist()
        model.system_one(**request(words, questions, images, seed))
        resident.append(psutil.Process().memory_info().rss)
    return [max(resident[start : start + 250]) for start in range(0, 2000, 250)]


def in_fresh_process(job: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def write(folder: Path, architecture: Architecture) -> Path:
    tokenizer = train_tokenizer([" word", "Is"])
    return write_random_checkpoint(folder, architecture.config(), tokenizer=tokenizer)


def growth(folder: Path) -> bool:
    write(folder, QUARTER_WIDTH)
    measured = {name: in_fresh_process(measure, folder, size, 3) for name, size in SIZES.items()}
    usual, met = measured["usual"], True
    for name, own in measured.items():
        flops, peak = own.flops / usual.flops, own.peak / usual.peak
        seconds = own.seconds / own.usual_seconds
        print(
            f"{name:14}{own.tokens:6} tokens  arithmetic {flops:6.1f}x  time {own.seconds:6.1f} s "
            f"{seconds:6.1f}x  memory {own.peak / 1e9:.2f} GB {peak:.2f}x"
        )
        met &= own is usual or (seconds <= TIMING_NOISE * flops and peak <= flops)
    return met


def long(folder: Path) -> bool:
    model = load(write(folder, replace(TINY, layers="A")))
    around = len(model.prepare(**request(1, 1, 0)).token_ids("0")) - 1
    own = in_fresh_process(measure, write(folder, EDGE), (8192 - around, 1, 0), 0)
    print(f"{own.tokens} tokens at d3-edge's size: {own.seconds:.0f} s, {own.peak / 1e9:.2f} GB")
    return own.peak < 6e9


def soak(folder: Path) -> bool:
    peaks = in_fresh_process(serve_many, write(folder, TINY))
    print("MB by 250 requests:", *(f"{peak / 1e6:.0f}" for peak in peaks))
    return max(peaks[4:]) <= 1.05 * max(peaks[:4])


def main() -> int:
    parts = {part.__name__: part for part in (growth, long, soak)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts, help="default: all")
    chosen = parser.parse_args().part
    with tempfile.TemporaryDirectory() as folder:
        met = [part(Path(folder)) for name, part in parts.items() if chosen in (None, name)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
