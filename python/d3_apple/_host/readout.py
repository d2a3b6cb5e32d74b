"""From each prompt's last hidden states to a response."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TypeAlias

import numpy as np

from .._checkpoints.checkpoint import HostParts
from .._core.questions import Question, make_answer
from .._core.targets import EDGE_STEPS, EDGES, Target
from .._core.types import Answer, Floats, Response
from .locating import target_answer
from .prepared import Asked, Prepared

Tails: TypeAlias = Sequence[Sequence[Floats]]  # the last states of each of a question's prompts


def respond(parts: HostParts, prepared: Prepared, last: Iterator[Floats]) -> Response:
    """Takes `prepared.tail` states from `last` for each prompt of each pass."""
    tails = {
        (scene, suffix.tobytes()): list(islice(last, prepared.tail))
        for scene, suffixes in prepared.passes.items()
        for suffix in suffixes
    }

    def answer(asked: Asked) -> Answer:
        own = [tails[scene, suffix.tobytes()] for scene, suffix in prepared.prompts(asked)]
        if isinstance(asked.question, Target):
            return _locate(asked.question, asked, own, parts)
        return _choose(asked.question, own, parts.readout, prepared.temperature)

    with np.errstate(all="ignore"):  # a state that overflowed is reported in its answer
        answers = {
            key: answer(item) if isinstance(item, Asked) else item
            for key, item in prepared.questions.items()
        }
    tokens = _input_tokens(prepared, parts.decision.attention_mode)
    return {
        "model": parts.name,
        "answers": answers,
        "usage": {"input_tokens": tokens, "output_tokens": 0},
    }


def _choose(question: Question, tails: Tails, readout: Floats, temperature: float) -> Answer:
    codes = readout[: len(question.keys)]
    probabilities, *backwards = [_read(tail[-1], codes, temperature) for tail in tails]
    if backwards:
        probabilities = (probabilities + backwards[0][::-1]) / 2
    return make_answer(question, probabilities.tolist())


def _locate(target: Target, asked: Asked, tails: Tails, parts: HostParts) -> Answer:
    decision = parts.decision
    codes = [parts.readout[: EDGE_STEPS if field in EDGES else 2] for field in target.fields]
    fields = list(zip(asked.reads, codes, strict=True))
    readings = [
        [_read(tail[at], own, decision.temperature) for at, own in fields] for tail in tails
    ]
    return target_answer(target, asked.moments, readings, decision.systemone.box_calibration)


def _read(state: Floats, codes: Floats, temperature: float) -> Floats:
    """The probability of each of these rows of the readout."""
    # Not a matrix product, which would wake a second BLAS's threads beside MLX's.
    logits = np.einsum("h,oh->o", state, codes)
    weights = np.exp((logits - logits.max()) / np.float32(temperature))
    return np.asarray(weights / weights.sum())


def _input_tokens(prepared: Prepared, attention_mode: str) -> int:
    prompts = [prompt for asked in prepared.asked.values() for prompt in prepared.prompts(asked)]
    total = sum(len(scene.prefix.ids) + len(suffix) for scene, suffix in prompts)
    if attention_mode == "prefix_bidir":  # The request's state counts once, as does each window's.
        states = {scene.is_window and scene: scene.prefix.state_length for scene, _ in prompts}
        total += sum(states.values()) - sum(scene.prefix.state_length for scene, _ in prompts)
    return total
