"""Our own models as targets, and their prompts against those of a checkpoint's own code."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path

from ..._backends.coreml.backend import CoreMLBackend
from ..._checkpoints.config import Decision
from ..._core.errors import RequestError
from ..._core.limits import Limits
from ..._core.questions import parse_question
from ..._core.types import Floats
from ..._host.local import LocalModel
from ..._host.prompts.snapshot import SnapshotTemplate, has_prompt_code
from ..._host.prompts.template import AFTER_STATE, OwnTemplate
from ..._media.sources import short_name
from ..._model import Model
from .cases import Case
from .recording import Answerer, Outcome, Prompt, Source

_BUNDLE_PRECISIONS = {"fp32": "float32", "fp16": "float16"}
_BEFORE, _AFTER = 15, 25  # characters shown around the place where two prompts part


class Local(Answerer):
    """The model writes its own prompts. `trusted` lets the code in `folder` check them."""

    def __init__(self, model: LocalModel, folder: Path, *, trusted: bool = False) -> None:
        self._model, self._folder, self._trusted = model, folder, trusted
        pixels = model.info.max_pixels
        self.source = Source(model.name, model.backend, _precision(model), pixels)
        self.gives_layers = model.engine.layer_count > 0

    def answer(self, case: Case) -> Outcome:
        prepared = self._model.prepare(**case.arguments())
        prompts = {key: Prompt.of(prepared.token_ids(key)) for key in prepared.asked}
        return Outcome.of(self._model.run(prepared), prompts)

    def layers(self, case: Case, key: str) -> list[Floats]:
        return list(self._model.hidden_states(**case.arguments(key))[key].values())

    def misworded(self, cases: Sequence[Case]) -> list[str] | None:
        if not (self._trusted and has_prompt_code(self._folder)):
            return None
        model = self._model
        return misworded(cases, self._folder, model.parts.decision, model.info.limits)


class Served(Answerer):
    def __init__(self, model: Model, url: str) -> None:
        self._model, self.source = model, Source(model.name, short_name(url))

    def answer(self, case: Case) -> Outcome:
        return Outcome.of(self._model.system_one(**case.arguments()))


def _precision(model: LocalModel) -> str:
    """Plain "float32" only when neither the weights nor the arithmetic were rounded."""
    engine = model.engine
    if isinstance(engine, CoreMLBackend):
        weights = engine.bundle.weights
        named = _BUNDLE_PRECISIONS.get(weights, f"{engine.dtype} with {weights} weights")
        return named if engine.bundle.embed.scales is None else f"{named}, int8 embeddings"
    rounded = model.parts.quantization
    return engine.dtype if rounded == "none" else f"{engine.dtype} with {rounded} weights"


def misworded(cases: Sequence[Case], folder: Path, decision: Decision, limits: Limits) -> list[str]:
    """For each prompt that differs, the place where it starts to."""
    templates, found = (OwnTemplate(decision.codes), SnapshotTemplate(folder, decision.codes)), []
    for case in cases:
        questions = {key: parse_question(given, limits) for key, given in case.questions.items()}
        is_listed = decision.prompt_layout and not (case.images or case.videos)
        header = list(questions.values()) if is_listed else []
        for key, question in questions.items():
            place = f"{case.name}, {key}"
            try:
                ours, theirs = (
                    each.state_block(case.state, header)
                    + AFTER_STATE
                    + each.question_block(question)
                    for each in templates
                )
            except RequestError as error:
                found.append(f"{place}: the checkpoint's code refuses it ({error})")
                continue
            if ours != theirs:
                same = len(list(takewhile(bool, map(eq, ours, theirs))))
                near = slice(max(0, same - _BEFORE), same + _AFTER)
                found.append(f"{place}: {ours[near]!r} for the checkpoint's {theirs[near]!r}")
    return found
