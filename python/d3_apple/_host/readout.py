"""From each prompt's last hidden state to a response."""

from collections.abc import Iterator

import numpy as np

from .._checkpoints.checkpoint import HostParts
from .._core.questions import make_answer
from .._core.types import Answer, Floats, Response
from .prepare import Asked, Prepared


def respond(parts: HostParts, prepared: Prepared, last: Iterator[Floats]) -> Response:
    """Takes one state from `last` for each distinct suffix."""
    with np.errstate(all="ignore"):  # a state that overflowed is reported in its answer
        # Not a matrix product, which would wake a second BLAS's threads beside MLX's.
        logits = {
            suffix.tobytes(): np.einsum("h,oh->o", next(last), parts.readout)
            for suffix in prepared.distinct_suffixes()
        }
        answers = {
            key: _answer(item, logits, prepared.temperature) if isinstance(item, Asked) else item
            for key, item in prepared.questions.items()
        }
    tokens = _input_tokens(prepared, parts.decision.attention_mode)
    return {
        "model": parts.name,
        "answers": answers,
        "usage": {"input_tokens": tokens, "output_tokens": 0},
    }


def _answer(asked: Asked, logits: dict[bytes, Floats], temperature: float) -> Answer:
    count = len(asked.question.keys)
    probabilities, *backwards = (
        _softmax(logits[suffix.tobytes()][:count], temperature) for suffix in asked.suffixes
    )
    if backwards:
        probabilities = (probabilities + backwards[0][::-1]) / 2
    return make_answer(asked.question, probabilities.tolist())


def _softmax(logits: Floats, temperature: float) -> Floats:
    weights = np.exp((logits - logits.max()) / np.float32(temperature))
    return np.asarray(weights / weights.sum())


def _input_tokens(prepared: Prepared, attention_mode: str) -> int:
    suffixes = prepared.suffixes
    if prepared.prefix is None or not suffixes:
        return 0
    total = len(suffixes) * len(prepared.prefix.ids) + sum(map(len, suffixes))
    if attention_mode == "prefix_bidir":
        total -= (len(suffixes) - 1) * prepared.prefix.state_length
    return total
