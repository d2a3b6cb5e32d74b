"""What a side gives back, in a form that is the same for every kind of side."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ..._core.answers import probabilities_of
from ..._core.types import Floats
from .cases import Case

UPSTREAM = "upstream"


@dataclass(frozen=True)
class Source:
    """Who answered."""

    model: str
    backend: str
    precision: str | None = None  # a server does not say
    max_pixels: int | None = None

    def __str__(self) -> str:
        pixels = f"at most {self.max_pixels:,} pixels" if self.max_pixels else None
        return ", ".join(filter(None, [f"{self.model} on {self.backend}", self.precision, pixels]))


@dataclass(frozen=True)
class Prompt:
    """Enough to tell two prompts apart, and too little to read one."""

    tokens: int
    sha256: str | None = None  # the checkpoint's runtime gives only a length when there are media

    @classmethod
    def of(cls, ids: Sequence[int]) -> Self:
        return cls(len(ids), hashlib.sha256(json.dumps(list(ids)).encode()).hexdigest())

    def differs_from(self, other: "Prompt") -> bool:
        digests = {self.sha256, other.sha256} - {None}
        return self.tokens != other.tokens or len(digests) > 1


@dataclass(frozen=True)
class Outcome:
    """One request's result. Each question is in `probabilities` or in `refusals`."""

    probabilities: dict[str, dict[str, float]]
    refusals: dict[str, str]
    prompts: dict[str, Prompt] = field(default_factory=dict)

    @classmethod
    def of(cls, response: Mapping[str, Any], prompts: dict[str, Prompt] | None = None) -> Self:
        answers = response["answers"].items()
        return cls(
            {key: probabilities_of(answer) for key, answer in answers if "error" not in answer},
            {key: answer["message"] for key, answer in answers if "error" in answer},
            prompts or {},
        )

    @classmethod
    def refused(cls, case: Case, reason: object) -> Self:
        return cls({}, dict.fromkeys(case.questions, str(reason)))


class Answerer(ABC):
    """A side, opened."""

    source: Source
    gives_layers = False

    @abstractmethod
    def answer(self, case: Case) -> Outcome: ...

    def layers(self, case: Case, key: str) -> list[Floats]:
        """One prompt's `[tokens, hidden]` states after each layer, if the side `gives_layers`."""
        return []

    def misworded(self, cases: Sequence[Case]) -> list[str] | None:
        """Where the side's prompts depart from its checkpoint's code; None if that is not known."""
        return None
