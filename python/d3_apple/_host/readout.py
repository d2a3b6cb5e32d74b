"""From each prompt's last hidden states to a response."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from .._checkpoints.checkpoint import HostParts
from .._core.questions import make_answer
from .._core.targets import EDGE_STEPS, EDGES, Target
from .._core.types import Answer, Floats, Response
from .locating import target_answer
from .prepared import Asked, Prepared


def respond(parts: HostParts, prepared: Prepared, last: Iterator[Floats]) -> Response:
    """Takes `prepared.tail` states from `last` for each prompt of each pass."""
    tail = prepared.tail
    tails = {
        (scene, suffix.tobytes()): list(islice(last, tail))
        for scene, suffixes in prepared.passes().items()
        for suffix in suffixes
    }

    def answer(asked: Asked) -> Answer:
        own = [tails[scene, suffix.tobytes()] for scene, suffix in prepared.prompts(asked)]
        # Not a matrix product, which would wake a second BLAS's threads beside MLX's.
        logits = [
            [np.einsum("h,oh->o", one[at], parts.readout) for at in asked.reads] for one in own
        ]
        return _answer(asked, logits, parts, prepared.temperature)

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


def _answer(
    asked: Asked, logits: Sequence[Sequence[Floats]], parts: HostParts, temperature: float
) -> Answer:
    """`logits` has a row for each token that is read, in each of the question's prompts."""
    question, decision = asked.question, parts.decision
    if isinstance(question, Target):
        counts = [EDGE_STEPS if field in EDGES else 2 for field in question.fields]
        readings = [
            [_softmax(row[:n], decision.temperature) for row, n in zip(rows, counts, strict=True)]
            for rows in logits
        ]
        return target_answer(question, asked.moments, readings, decision.systemone.box_calibration)
    count = len(question.keys)
    probabilities, *backwards = (_softmax(row[:count], temperature) for [row] in logits)
    if backwards:
        probabilities = (probabilities + backwards[0][::-1]) / 2
    return make_answer(question, probabilities.tolist())


def _softmax(logits: Floats, temperature: float) -> Floats:
    weights = np.exp((logits - logits.max()) / np.float32(temperature))
    return np.asarray(weights / weights.sum())


def _input_tokens(prepared: Prepared, attention_mode: str) -> int:
    prompts = [prompt for asked in prepared.asked.values() for prompt in prepared.prompts(asked)]
    total = sum(len(scene.prefix.ids) + len(suffix) for scene, suffix in prompts)
    if attention_mode == "prefix_bidir":  # The request's state counts once, as does each window's.
        states = {scene.is_window and scene: scene.prefix.state_length for scene, _ in prompts}
        total += sum(states.values()) - sum(scene.prefix.state_length for scene, _ in prompts)
    return total
