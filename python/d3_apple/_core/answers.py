"""From a question's probabilities to its answer, and back."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from .questions import Question
from .types import Answer


def make_answer(question: Question, weights: Sequence[float]) -> Answer:
    """The answer for one weight per option, in the question's order."""
    total = sum(weights)
    if not 0 < total < math.inf:
        message = "the model's output is not finite; in float16, try another dtype"
        return {"type": question.type, "error": "invalid_model_output", "message": message}
    chances = [weight / total for weight in weights]
    by_key = dict(zip(question.keys, chances, strict=True))
    if question.type == "noul":
        return {"type": "noul", "noul": by_key["true"]}
    if question.type == "choice":
        return {
            "type": "choice",
            "choice": max(by_key, key=by_key.__getitem__),
            "probabilities": by_key,
            "confidence": _confidence(chances),
        }
    levels = map(_legend_entry, question.given["criteria"])
    return {
        "type": "score",
        "score": sum(level * chance for level, chance in enumerate(chances)),
        "probabilities": by_key,
        "confidence": _confidence(chances),
        "legend": dict(zip(question.keys, levels, strict=True)),
    }


def probabilities_of(answer: Mapping[str, Any]) -> dict[str, float]:
    """Any type of answer as one probability per option; a noul's are "false" and "true"."""
    if answer["type"] == "noul":
        return {"false": 1 - answer["noul"], "true": answer["noul"]}
    return dict(answer["probabilities"])


def _confidence(chances: Sequence[float]) -> float:
    if len(chances) == 1:
        return 1.0
    entropy = -sum(chance * math.log(chance) for chance in chances if chance > 0)
    return min(1.0, max(0.0, 1 - entropy / math.log(len(chances))))


def _legend_entry(level: object) -> str:
    if isinstance(level, str):
        return level
    # The round trip turns every key into a string, so that the keys can be sorted.
    plain = json.loads(json.dumps(level, default=dict))
    return json.dumps(plain, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
