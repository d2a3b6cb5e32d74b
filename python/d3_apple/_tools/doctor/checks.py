"""What a check is, and the basic ones: MLX, the GPU, the BLAS and the decoders."""

import importlib
import platform
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Literal

import numpy as np

from ... import _sample as sample
from ..._backends.base import BackendOptions
from ..._backends.mlx.cpu import blas
from ..._checkpoints.catalog import SAMPLE_FOLDER
from ..._core.errors import D3Error, D3Warning
from ..._core.types import Pixels
from ..._media import MediaOptions, plan_media
from ..compare.cases import Case
from ..compare.recording import Answerer
from ..compare.targets import open_local

REPORT_IT = "report this, with the output of d3 doctor --json"
# The check of the BLAS says this once; every model that loads would say it again.
_SLOW_BLAS = "MLX will be many times slower"

LABELLED = {
    Case("text", sample.DEMO_TEXT, sample.TEXT_QUESTIONS): sample.DEMO_TEXT_LABELS,
    Case(
        "image", None, sample.MEDIA_QUESTIONS, images=[str(sample.DEMO_IMAGE)]
    ): sample.DEMO_IMAGE_LABELS,
    Case(
        "video", None, sample.MEDIA_QUESTIONS, videos=[str(sample.DEMO_VIDEO)]
    ): sample.DEMO_VIDEO_LABELS,
}
_CHANNELS = ("red", "green", "blue")
_STRONG_COLOUR = 80  # levels between a pixel's channels


class Failure(Exception):
    """What is wrong, and a remedy if it is not the check's usual one."""

    def __init__(self, found: str, remedy: str | None = None) -> None:
        super().__init__(found)
        self.remedy = remedy


class Skip(Exception):
    """Why the check cannot run here."""


@dataclass(frozen=True)
class Result:
    name: str
    status: Literal["pass", "fail", "skip"]
    detail: str
    remedy: str | None = None


@dataclass(frozen=True)
class Check:
    name: str
    examine: Callable[[], str]  # returns what it measured, or raises
    remedy: str = REPORT_IT

    def run(self) -> Result:
        """A warning of ours fails the check: it means that some other path gave the answer."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", D3Warning)
            warnings.filterwarnings("ignore", _SLOW_BLAS)
            try:
                return Result(self.name, "pass", self.examine())
            except Skip as reason:
                return Result(self.name, "skip", str(reason))
            except Failure as failure:
                return Result(self.name, "fail", str(failure), failure.remedy or self.remedy)
            except (D3Error, D3Warning) as error:
                return Result(self.name, "fail", str(error), self.remedy)
            except Exception as error:
                return Result(self.name, "fail", f"crashed with {error!r}", self.remedy)


def basic_checks() -> Iterator[Check]:
    package = "mlx" if sys.platform == "darwin" else "'mlx[cpu]'"
    yield Check("MLX", _mlx, f"pip install --force-reinstall {package}")
    yield Check("Metal", _metal, "use a Python built for arm64, outside any virtual machine")
    yield Check("BLAS", _blas)
    yield Check("image decoding", _image, "pip install --force-reinstall pillow")
    yield Check(
        "video decoding",
        _video,
        "pip install --force-reinstall opencv-python; on Linux it also needs libGL and glib",
    )
    yield Check(
        "sample model's answers", _sample, f"mend any other failure first, or else {REPORT_IT}"
    )


def require_mlx() -> ModuleType:
    try:
        return importlib.import_module("mlx.core")
    except ImportError:
        raise Skip("MLX does not load") from None


def right_answers(model: Answerer) -> str:
    """Hold a form of the sample model to what is really in its text, image and clip."""
    for case, labels in LABELLED.items():
        outcome = model.answer(case)
        for key, label in labels.items():
            if key in outcome.refusals:
                raise Failure(f"{case.name}, {key}: {outcome.refusals[key]}")
            probabilities, question = outcome.probabilities[key], case.questions[key]
            given = max(probabilities, key=probabilities.__getitem__)
            given = question["criteria"][int(given)] if question["type"] == "score" else given
            if given != (right := str(label).lower()):
                raise Failure(f"{case.name}, {key}: it says {given}, but the answer is {right}")
    return f"all {sum(map(len, LABELLED.values()))} right"


def _mlx() -> str:
    try:
        import mlx.core as mx
    except ImportError as error:
        raise Failure(f"it does not load ({error})") from None
    if (product := (mx.full((8, 8), 2.0) @ mx.full((8, 8), 3.0)).sum().item()) != 3072:
        raise Failure(f"a small matrix product sums to {product!r}, not 3072")
    return f"multiplies on the {mx.default_device().type.name.upper()}"


def _metal() -> str:
    if sys.platform != "darwin":
        raise Skip("this is not a Mac, so MLX runs on the CPU")
    if platform.machine() != "arm64":
        raise Failure(f"this Python is built for {platform.machine()}")
    mx = require_mlx()
    if not mx.metal.is_available():
        raise Failure("MLX finds no GPU")
    device = mx.device_info()
    return f"{device['device_name']}, {device['max_recommended_working_set_size'] / 2**30:.0f} GiB"


def _blas() -> str:
    if sys.platform == "darwin":
        raise Skip("MLX always has Accelerate on a Mac")
    library = blas.load_before_mlx()
    if library.problem:
        raise Failure("MLX has only its reference BLAS, many times slower", library.problem)
    return " ".join(library.name.split()[:2])


def _image() -> str:
    [frame, _] = _decoded([sample.DEMO_IMAGE], [])
    colour = sample.DEMO_IMAGE_LABELS["colour"]
    if (seen := _ball(frame)) != colour:
        raise Failure(f"the {colour} ball comes out as {seen or 'nothing'}")
    return f"a {colour} ball"


def _video() -> str:
    """The ball comes late, so this also shows that the frames are in order and reach the end."""
    balls = list(map(_ball, _decoded([], [sample.DEMO_VIDEO])))
    colour = sample.DEMO_VIDEO_LABELS["colour"]
    if (balls[0], balls[-1]) != (None, colour):
        seen = ", ".join(ball or "nothing" for ball in balls)
        raise Failure(f"a {colour} ball should arrive, but the frames show {seen}")
    return f"a {colour} ball arrives, in {len(balls)} frames"


def _decoded(images: list[Path], videos: list[Path]) -> list[Pixels]:
    with plan_media(images, videos, MediaOptions()) as plan:
        [visual] = plan.decode()
    return [frame for pair in visual.pairs for frame in (pair.first, pair.second)]


def _ball(frame: Pixels) -> str | None:
    """The colour of the one strongly coloured thing in a frame, if there is one."""
    pixels = frame.reshape(-1, 3)
    strongest = pixels[np.ptp(pixels, axis=1).argmax()]
    return _CHANNELS[strongest.argmax()] if np.ptp(strongest) > _STRONG_COLOUR else None


def _sample() -> str:
    require_mlx()
    with open_local(SAMPLE_FOLDER, "mlx", BackendOptions()) as model:
        return f"{right_answers(model)}, in {model.source.precision}"
