"""The models that are examined, each with the answers of the float32 reference implementation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..._backends.base import BackendOptions, Optimizations
from ..._core.types import Floats
from ..architectures import TINY, Architecture
from ..compare.cases import Case
from ..compare.differences import (
    DIVERGED_IN_16_BITS,
    SAME_IN_16_BITS,
    SAME_IN_FLOAT32,
    Differences,
    distances,
    first_past,
)
from ..compare.recording import Answerer, Outcome
from ..compare.targets import open_local
from ..synthetic import train_tokenizer, write_random_checkpoint
from .checks import Failure, Skip, require_mlx

UNOPTIMIZED = Optimizations(**{switch.name: False for switch in fields(Optimizations)})
REFERENCE = BackendOptions(dtype="float32", scan="plain", optimizations=UNOPTIMIZED)

# Narrow, but with d3-edge's heads: Metal picks its kernels by their number and size.
REAL_HEADS = Architecture(
    "dAdA",
    hidden=64,
    mlp=128,
    heads=(4, 1),
    linear_heads=(16, 16),
    tower=(1, 128, 128, 2),
    vocabulary=1,
    learned_positions=64,
)
_QUESTIONS = {
    "late": {"type": "noul", "instructions": "Was it late?"},
    "mood": {
        "type": "score",
        "instructions": "How is the mood?",
        "criteria": ["low", "so so", "up"],
    },
}
_STATE = "The parcel came on Friday."


@dataclass
class ModelUnderTest:
    """`make` gives the model's folder, and is not called until a check needs it."""

    make: Callable[[], Path]
    cases: list[Case]
    small: bool = True  # then the reference runs on the CPU, and layers are compared too
    _expected: list[Outcome] = field(default_factory=list)
    _layers: list[Floats] = field(default_factory=list)

    @cached_property
    def folder(self) -> Path:
        return self.make()

    def set_reference(self) -> str:
        require_mlx()
        with (
            _cpu() if self.small else nullcontext(),
            open_local(self.folder, "mlx", REFERENCE) as model,
        ):
            outcomes = list(map(model.answer, self.cases))
            for outcome in outcomes:
                for key, reason in outcome.refusals.items():
                    raise Failure(f"question {key!r}: {reason}")
            self._layers = self._layers_of(model) if self.small else []
        self._expected = outcomes
        count = sum(len(case.questions) for case in self.cases)
        return f"{count} answers to compare with" + (", from the CPU" if self.small else "")

    def require_reference(self) -> None:
        if not self._expected:
            raise Skip("the reference gave no answers to compare with")

    def try_path(self, options: BackendOptions, backend: str = "mlx") -> str:
        self.require_reference()
        with open_local(self.folder, backend, options) as model:
            return self.hold(model)

    def hold(self, model: Answerer) -> str:
        """Hold another form of this model to the reference's answers."""
        self.require_reference()
        found = Differences.between(self.cases, self._expected, list(map(model.answer, self.cases)))
        for refusal in found.refused:
            raise Failure(f"question {refusal.question!r}: {refusal.candidate}")
        largest = max(difference.size for difference in found.answered)
        allowed = SAME_IN_FLOAT32 if model.source.precision == "float32" else SAME_IN_16_BITS
        if largest > allowed:
            raise Failure(f"off the reference by {largest:.2g}, where {allowed:g} is allowed")
        # In 16 bits the tolerance is wide enough for a bug to hide in, but the states show it.
        if allowed == SAME_IN_16_BITS and self._layers and model.gives_layers:
            moved = distances(self._layers, self._layers_of(model))
            if (layer := first_past(moved, DIVERGED_IN_16_BITS)) is not None:
                raise Failure(f"off the reference from layer {layer} on")
        return f"within {largest:.1e} of the reference"

    def _layers_of(self, model: Answerer) -> list[Floats]:
        return model.layers(self.cases[0], next(iter(self.cases[0].questions)))


def tiny_model(scratch: Path) -> ModelUnderTest:
    image, clip = _noise(256, 256), _noise(4, 64, 96)
    text = Case("text", _STATE, _QUESTIONS)
    return _random(scratch / "tiny", TINY, [text, Case("media", None, _QUESTIONS, [image], [clip])])


def real_heads_model(scratch: Path) -> ModelUnderTest:
    cases = [Case("video", _STATE, _QUESTIONS, videos=[_noise(2, 96, 128)])]
    return _random(scratch / "real-heads", REAL_HEADS, cases)


def attention_model(scratch: Path) -> ModelUnderTest:
    """Text heads of 256, and the largest towers' heads of 72."""
    architecture = replace(TINY, layers="AA", head_dim=256, tower=(1, 144, 64, 2))
    cases = [Case("video", _STATE, _QUESTIONS, videos=[_noise(2, 96, 128)])]
    return _random(scratch / "attention", architecture, cases)


def _random(folder: Path, architecture: Architecture, cases: list[Case]) -> ModelUnderTest:
    def make() -> Path:
        tokenizer = train_tokenizer([_STATE, str(_QUESTIONS)])
        return write_random_checkpoint(folder, architecture.config(), tokenizer=tokenizer)

    return ModelUnderTest(make, cases)


def _noise(*shape: int) -> object:
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


@contextmanager
def _cpu() -> Iterator[None]:
    """So that a bug in the GPU cannot be on both sides of a comparison."""
    import mlx.core as mx

    from ..._backends.mlx.thread import on_mlx_thread

    def switch(device: mx.Device) -> None:
        mx.set_default_device(device)
        on_mlx_thread(lambda: mx.set_default_device(device))  # in case each thread has its own

    usual = mx.default_device()
    switch(mx.Device(mx.cpu))
    try:
        yield
    finally:
        switch(usual)
