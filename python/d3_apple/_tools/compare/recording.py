"""What a target gives back, and the file that stands in for it later or on another machine."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from ..._core.errors import D3Error
from ..._core.files import replacing, writable_folder
from ..._core.questions import probabilities_of
from ..._core.types import Floats
from .cases import Case

UPSTREAM = "upstream"  # the backend of a target that is the checkpoint's own runtime
FORMAT = "d3-apple-recording"
FORMAT_VERSION = 1
PINNED_TRANSFORMERS = "5.17.0"  # by the checkpoints, whose tokens we follow


@dataclass(frozen=True)
class Source:
    """Who answered."""

    model: str
    backend: str
    precision: str | None = None  # a server does not say
    max_pixels: int | None = None
    # Only the checkpoint's runtime has these, and an older recording of it does not.
    transformers: str | None = None
    splits_differently: bool | None = None

    @property
    def warning(self) -> str | None:
        if not self.splits_differently:
            return None
        return (
            f"the checkpoint's runtime ran on Transformers {self.transformers}, which splits text "
            f"such as Thai differently from the pinned {PINNED_TRANSFORMERS} that d3-apple "
            f"follows; run it again after pip install transformers=={PINNED_TRANSFORMERS}"
        )

    def __str__(self) -> str:
        pixels = f"at most {self.max_pixels:,} pixels" if self.max_pixels else None
        library = self.transformers and f"Transformers {self.transformers}"
        parts = [f"{self.model} on {self.backend}", self.precision, pixels, library]
        return ", ".join(filter(None, parts))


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
    """A target, opened."""

    source: Source
    gives_layers = False

    @abstractmethod
    def answer(self, case: Case) -> Outcome: ...

    def layers(self, case: Case, key: str) -> list[Floats]:
        """One prompt's `[tokens, hidden]` states after each layer, if the target `gives_layers`."""
        return []

    def misworded(self, cases: Sequence[Case]) -> list[str] | None:
        """Where the target's prompts depart from its checkpoint's code; None if unknown."""
        return None


class Recording(Answerer):
    """It holds each request's digest, and so answers only the very same requests."""

    def __init__(self, path: Path) -> None:
        self._path, document = path, _document(path)
        if document is None:
            raise D3Error(
                f"{path} is not a recording; make one with d3 compare MODEL --record FILE"
            )
        try:
            if (version := document["format_version"]) > FORMAT_VERSION:
                raise D3Error(f"{path} is in recording format {version}; upgrade d3-apple")
            self.source = _source(document["source"])
            self._outcomes = {row["sha256"]: _outcome(row) for row in document["requests"]}
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise D3Error(f"{path} is damaged ({error!r}); record it again") from None

    def answer(self, case: Case) -> Outcome:
        outcome = self._outcomes.get(case.digest)
        if outcome is None:
            raise D3Error(
                f"{self._path} was recorded from other requests, without {case.name!r}; give the "
                "same --requests, or record it again"
            )
        if {*outcome.probabilities, *outcome.refusals} != set(case.questions):
            raise D3Error(f"{self._path} is damaged (at {case.name!r}); record it again")
        return outcome


def recordable(path: Path) -> Path:
    """`path`, once it is known to be writable. It may replace only a recording or an empty file."""
    path = writable_folder(path.parent) / path.name
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or _document(path))):
        raise D3Error(f"{path} exists and is not a recording; choose another --record")
    return path


def write_recording(
    path: Path, source: Source, cases: Sequence[Case], outcomes: Sequence[Outcome]
) -> None:
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "source": asdict(source),
        "requests": [
            {"name": case.name, "sha256": case.digest, **asdict(outcome)}
            for case, outcome in zip(cases, outcomes, strict=True)
        ],
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=1) + "\n")


def _document(path: Path) -> dict[str, Any] | None:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) and document.get("format") == FORMAT else None


def _source(given: Mapping[str, Any]) -> Source:
    precision, pixels = given["precision"], given["max_pixels"]
    version, splits = given.get("transformers"), given.get("splits_differently")
    return Source(
        str(given["model"]),
        str(given["backend"]),
        None if precision is None else str(precision),
        None if pixels is None else int(pixels),
        None if version is None else str(version),
        None if splits is None else bool(splits),
    )


def _outcome(row: Mapping[str, Any]) -> Outcome:
    for probabilities in row["probabilities"].values():
        if not probabilities or not all(0 <= p <= 1 for p in probabilities.values()):
            raise ValueError("a probability is not from 0 to 1")
    return Outcome(
        row["probabilities"],
        {key: str(reason) for key, reason in row["refusals"].items()},
        {
            key: Prompt(int(prompt["tokens"]), prompt["sha256"] and str(prompt["sha256"]))
            for key, prompt in row["prompts"].items()
        },
    )
