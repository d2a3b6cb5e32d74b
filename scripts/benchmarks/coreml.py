"""Show what converting to Core ML costs, that the saved files agree with MLX, and what each
preset saves. The bounds are for a checkpoint of d3-edge's size with the published tokenizer.

Nothing here needs a Mac, and nothing here is a Core ML timing: the graphs run in `coreml-sim`.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from d3_apple._backends.base import Backend, BackendOptions
from d3_apple._backends.coreml.backend import CoreMLBackend, Tensors
from d3_apple._backends.coreml.sim import Simulator
from d3_apple._backends.coreml.sim.package import Package
from d3_apple._backends.mlx import open_on_mlx
from d3_apple._checkpoints import hub
from d3_apple._checkpoints.checkpoint import Checkpoint, open_checkpoint
from d3_apple._checkpoints.coreml_bundle import open_bundle
from d3_apple._checkpoints.shapes import EMBEDDINGS
from d3_apple._checkpoints.weights import Weights
from d3_apple._core.questions import probabilities_of
from d3_apple._core.types import Floats, Ints
from d3_apple._host.local import HostOptions, LocalModel
from d3_apple._media import MediaOptions
from d3_apple._media.visuals import FramePair
from d3_apple._tools.compare.cases import builtin_cases
from d3_convert.coreml.rounding import RoundedWeights, quantize

LOOK_PIXELS = 100_352
LOOK = [
    "Is there a person at the door?",
    "Is someone carrying a parcel?",
    "Is the door open?",
    "Is there an animal in view?",
    "Is anyone lying on the ground?",
    "Is a car parked in the driveway?",
    "Is there smoke or fire?",
    "Is someone waving at the camera?",
]
QUESTIONS: Any = {text: {"type": "noul", "instructions": text} for text in LOOK}
ROUNDINGS = {"embeddings": "int8 embeddings", "tower": "float16 tower", "text": "int8 text graph"}
REQUEST: dict[str, Any] = {
    "state": "The parcel came two weeks late, the box was crushed, and nobody answers my emails.",
    "questions": {
        "team": {
            "type": "choice",
            "instructions": "Which team should handle this?",
            "criteria": dict.fromkeys(("billing", "shipping", "technical", "sales")),
        }
    },
}


class Report:
    def __init__(self) -> None:
        self.missed = False

    def __call__(self, what: str, value: float, most: float | None = None) -> None:
        within = most is None or value <= most
        self.missed |= not within
        bound = "" if most is None else f"  (at most {most:g}{'' if within else ': MISSED'})"
        print(f"{what:<58}{value:>10.4g}{bound}", flush=True)


class Counter(Simulator):
    """Computes nothing, and adds up the multiplications in the matrix products of each call."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[str] = []
        self.multiplications = 0

    def predict(self, graph: Path, inputs: Tensors) -> dict[str, Floats]:
        package = Package(graph)
        shapes = {name: constant.shape for name, constant in package.constants.items()}
        declared = [*package.inputs, *(output for op in package.ops for output in op.outputs)]
        shapes |= {value.name: value.shape for value in declared}
        for op in package.ops:
            if op.kind in ("linear", "matmul"):
                flipped = op.kind == "matmul" and package.constants[op.arguments["transpose_x"][0]]
                depth = shapes[op.arguments["x"][0]][-2 if flipped else -1]
                self.multiplications += depth * math.prod(op.outputs[0].shape)
        self.calls.append(graph.stem)
        return {name: np.zeros(shapes[name], np.float32) for name in package.outputs}


class AsInBundle(Weights):
    """A checkpoint with some of `ROUNDINGS`, as an int8 phone bundle has all of them."""

    def __init__(self, original: Weights, parts: Sequence[str]) -> None:
        vars(self).update(vars(original))
        self._parts, self._text = parts, RoundedWeights(original, "int8")
        self._tower = RoundedWeights(original, "fp32", halved=True)

    def stored(self, name: str, rows: Ints | None = None) -> NDArray[Any]:
        if len(shape := self.shapes[name]) > 1 and name.startswith("visual."):
            if "tower" in self._parts:
                return self._tower[name].reshape(shape)
        elif len(shape) == 2 and name != EMBEDDINGS and "text" in self._parts:
            return self._text[name] if rows is None else self._text[name][rows]
        return super().stored(name, rows)

    def rows(self, name: str, ids: Ints) -> Floats:
        rows = super().rows(name, ids)
        return quantize(rows).values() if "embeddings" in self._parts else rows


def convert(model: Path, output: Path, report: Report, *flags: str) -> None:
    command = ["convert", "coreml", str(model), "--output", str(output), *flags]
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "d3_apple", *command], stdout=sys.stderr) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("the conversion failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    report(f"{output.name} bundle: wall seconds to convert", time.perf_counter() - start, 600)
    report(f"{output.name} bundle: CPU seconds", usage.ru_utime + usage.ru_stime)
    report(f"{output.name} bundle: peak GB", peak, 4)


def megabytes(folder: Path, pattern: str) -> float:
    return sum(path.stat().st_size for path in folder.glob(pattern) if path.is_file()) / 1e6


def count_look(folder: Path, frames: NDArray[np.uint8]) -> Counter:
    bundle, counter = replace(open_bundle(folder), reference=None), Counter()
    options = HostOptions(media=MediaOptions(LOOK_PIXELS))
    model = LocalModel(bundle.parts, CoreMLBackend("counter", bundle, counter), options)
    response = model.system_one(None, QUESTIONS, videos=[frames])
    if failed := [answer for answer in response["answers"].values() if "error" in answer]:
        sys.exit(f"the look does not fit {folder.name}: {failed[0]}")
    calls = ", ".join(f"{counter.calls.count(name)} x {name}" for name in sorted({*counter.calls}))
    tokens = response["usage"]["input_tokens"] / len(LOOK)
    print(f"a look of {tokens:.0f}-token prompts on {folder.name}: {calls}")
    return counter


def compare(model: Path, folder: Path, pair: FramePair, report: Report) -> None:
    checkpoint, bundle = open_checkpoint(model), open_bundle(folder)
    rounded = replace(checkpoint, weights=AsInBundle(checkpoint.weights, ["text"]))
    simulated = CoreMLBackend("coreml-sim", bundle, Simulator())
    results = []
    for engine in (simulated, open_on_mlx(rounded, "mlx", BackendOptions(dtype="float32"))):
        with LocalModel(checkpoint.parts, engine, HostOptions()) as host:
            answer = host.system_one(**REQUEST)["answers"]["team"]
            results.append((np.array([*probabilities_of(answer).values()]), *engine.encode([pair])))
    (ours, our_tokens), (theirs, tokens) = results
    report("one prompt against MLX: largest probability gap", max(abs(ours - theirs)), 0.04)
    distance = float(np.linalg.norm(our_tokens - tokens) / np.linalg.norm(tokens))
    report("one frame pair against MLX: relative distance", distance, 1e-4)
    report("text graph against its recorded reference", simulated.check("text", 256) or 0, 0.04)


def answers(checkpoint: Checkpoint, engine: Backend, requests: Sequence[Any]) -> Floats:
    with LocalModel(checkpoint.parts, engine, HostOptions()) as host:
        given = [one for each in requests for one in host.system_one(**each)["answers"].values()]
    return np.concatenate([[*probabilities_of(answer).values()] for answer in given])


def on_mlx(checkpoint: Checkpoint, parts: Sequence[str], requests: Sequence[Any]) -> Floats:
    rounded = replace(checkpoint, weights=AsInBundle(checkpoint.weights, parts))
    return answers(rounded, open_on_mlx(rounded, "mlx", BackendOptions(dtype="float32")), requests)


def price_roundings(name: str, model: Path, requests: Sequence[Any], report: Report) -> None:
    """Each alone, against the checkpoint as it is, in float32."""
    checkpoint = open_checkpoint(model)
    exact = on_mlx(checkpoint, [], requests)
    for part, words in ROUNDINGS.items():
        gap = max(abs(on_mlx(checkpoint, [part], requests) - exact))
        report(f"{name}, {words}: largest probability gap", gap)


def format_1(model: Path, scratch: Path, frames: NDArray[np.uint8], report: Report) -> None:
    default, camera = scratch / "default", scratch / "camera"
    # A child inherits its parent's peak, so both conversions come before any other work.
    for folder in (default, camera):
        convert(model, folder, report, "--preset", folder.name)
        report(f"{folder.name} bundle: MB in all", megabytes(folder, "**/*"))
    report("camera bundle: MB of graphs", megabytes(camera, "*.mlpackage/**/*"), 700)
    counts = {each.name: count_look(each, frames).multiplications for each in (default, camera)}
    for name, count in counts.items():
        report(f"{name} bundle: billions of multiplications a look", count / 1e9)
    report("camera over default", counts["camera"] / counts["default"], 0.55)
    compare(model, default, FramePair(*frames[:2, :224, :416]), report)


def format_2(model: Path, scratch: Path, frames: NDArray[np.uint8], report: Report) -> None:
    phone, rules, file = scratch / "phone", scratch / "rules", scratch / "rules.toml"
    file.write_text("".join(f'rules.{n}.question = "{text}"\n' for n, text in enumerate(LOOK)))
    convert(model, rules, report, "--preset", "phone", "--rules", str(file))
    report("rules bundle: MB in all", megabytes(rules, "**/*"), 480)
    convert(model, phone, report, "--preset", "phone")
    report("phone bundle: MB in all", megabytes(phone, "**/*"), 740)
    for folder, calls, most in ((phone, None, None), (rules, 1, 590)):
        counter, name = count_look(folder, frames), f"{folder.name} bundle"
        text_calls = sum(not call.startswith("vision") for call in counter.calls)
        report(f"{name}: text calls a look", text_calls, calls)
        report(f"{name}: billions of multiplications a look", counter.multiplications / 1e9, most)

    small_look = [{"questions": QUESTIONS, "videos": [frames[:, :96, :160]]}]
    cases = [case.arguments() for case in builtin_cases()]
    price_roundings("sample", hub.locate("sample"), cases, report)
    price_roundings("a small look", model, small_look, report)
    # The converter has just held it to its reference.
    checkpoint, bundle = open_checkpoint(model), replace(open_bundle(rules), reference=None)
    ours = answers(checkpoint, CoreMLBackend("coreml-sim", bundle, Simulator()), small_look)
    gap = max(abs(ours - on_mlx(checkpoint, [*ROUNDINGS], small_look)))
    report("the look graph against MLX: largest probability gap", gap, 0.04)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a checkpoint of d3-edge's size; its weights may be random")
    parser.add_argument("--phone", action="store_true", help="in place of default and camera")
    arguments, report = parser.parse_args(), Report()
    frames = np.random.default_rng(0).integers(0, 256, (4, 720, 1280, 3), np.uint8)
    with tempfile.TemporaryDirectory() as scratch:
        measure = format_2 if arguments.phone else format_1
        measure(hub.locate(arguments.model), Path(scratch), frames, report)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
