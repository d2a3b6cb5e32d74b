"""Time the Swift host's own work beside Python's, in a release build and in processor time.

The graphs do nothing here, so no figure is a Core ML timing. The tokenizer is the real one, and the
tables have d3-edge's sizes. A look is two new 1280 x 720 frames and eight prompts. It needs the
`dev` extra, which holds the vocabulary.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import d3_apple
from d3_apple._backends.coreml.backend import CoreMLBackend, Tensors
from d3_apple._backends.coreml.sim import Simulator
from d3_apple._checkpoints.coreml_bundle import open_bundle
from d3_apple._core.types import Floats
from d3_apple._host.local import HostOptions, LocalModel
from d3_apple._host.prompts.tokenizer import Tokenizer
from d3_convert.coreml import PRESETS

ROOT = Path(__file__).parents[2]
HIDDEN, TOWER = 1024, 768
TOKENIZER_SECONDS, LOOK_SECONDS = 1.0, 0.040
QUESTIONS = [
    "Is there a person at the door?",
    "Is someone carrying a parcel?",
    "Is the door open?",
    "Is there an animal in view?",
    "Is anyone lying on the ground?",
    "Is a car parked in the driveway?",
    "Is there smoke or fire?",
    "Is someone waving at the camera?",
]


class IdleGraphs(Simulator):
    def predict(self, graph: Path, inputs: Tensors) -> dict[str, Floats]:
        if "patches" in inputs:
            return {"tokens": np.full((len(inputs["patches"]) // 4, HIDDEN), 0.25, np.float32)}
        return {"final": np.full((1, HIDDEN), 0.25, np.float32)}


def write_bundle(folder: Path) -> None:
    sys.path.insert(0, str(ROOT / "tests" / "python"))
    cache = ROOT / ".pytest_cache" / "d" / "vocabulary"
    cache.mkdir(parents=True, exist_ok=True)
    importlib.import_module("swift.hollow").write_hollow_bundle(
        folder,
        importlib.import_module("support.vocabulary").rebuild(cache),
        hidden=HIDDEN,
        tower=TOWER,
        text_buckets=PRESETS["camera"].text_buckets,
        vision_buckets=PRESETS["camera"].vision_buckets,
    )


def time_swift(bundle: Path, looks: int) -> Any:
    questions = bundle / "questions.json"
    questions.write_text(json.dumps({q: {"type": "noul", "instructions": q} for q in QUESTIONS}))
    command = ["swift", "run", "--quiet", "--configuration", "release", "d3-swift-benchmark"]
    arguments = [str(bundle), str(questions), str(looks)]
    return json.loads(subprocess.check_output([*command, *arguments], cwd=ROOT))


def time_python(folder: Path, looks: int) -> Any:
    start = time.process_time()
    Tokenizer(folder / "tokenizer.json", {})
    tokenizer = time.process_time() - start

    bundle = open_bundle(folder)
    model = LocalModel(bundle.parts, CoreMLBackend("idle", bundle, IdleGraphs()), HostOptions())
    watcher = d3_apple.Watcher(model, {question: question for question in QUESTIONS}, looks=True)
    camera = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
    times = []
    for pair in range(looks + 2):
        start = time.process_time()
        for frame in (2 * pair, 2 * pair + 1):
            camera[0] = frame % 256
            watcher.push(camera, frame / 2, bgr=True)
        times.append(time.process_time() - start)
    return {"tokenizer": tokenizer, "looks": times[2:]}  # The first look encodes both pairs.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--looks", type=int, default=100, choices=range(1, 121), metavar="1..120")
    looks = parser.parse_args().looks
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch) / "bundle"
        write_bundle(bundle)
        swift, python = time_swift(bundle, looks), time_python(bundle, looks)
    rows = [
        ("load the tokenizer", swift["tokenizer"], python["tokenizer"], TOKENIZER_SECONDS),
        (
            f"one look (median of {looks})",
            statistics.median(swift["looks"]),
            statistics.median(python["looks"]),
            LOOK_SECONDS,
        ),
    ]
    print(f"{'milliseconds':26}{'Swift':>8}{'Python':>8}{'bound':>8}")
    for name, *seconds in rows:
        print(f"{name:26}" + "".join(f"{1000 * value:8.1f}" for value in seconds))
    print(f"{'a look skipped as still':26}{1000 * statistics.median(swift['still']):8.1f}")
    misses = [name for name, ours, _, bound in rows if ours >= bound]
    for name in misses:
        print(f"missed: {name}", file=sys.stderr)
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
