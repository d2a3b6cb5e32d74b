"""The shapes of requests and responses, and the array types used throughout."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int32]
Pixels: TypeAlias = NDArray[np.uint8]

QuestionType: TypeAlias = Literal["choice", "noul", "score"]


class ChoiceQuestion(TypedDict):
    """Pick one of 1 to 255 options; `criteria` maps each to its description or to None."""

    type: Literal["choice"]
    instructions: NotRequired[Any]
    criteria: Mapping[str, Any]


class NoulQuestion(TypedDict):
    """Yes or no; `criteria` may describe "true" and "false"."""

    type: Literal["noul"]
    instructions: NotRequired[Any]
    criteria: NotRequired[Mapping[str, Any] | None]


class ScoreQuestion(TypedDict):
    """Place on a scale; `criteria` lists 2 to 10 levels, lowest first."""

    type: Literal["score"]
    instructions: NotRequired[Any]
    criteria: Sequence[Any]


class BoxQuestion(TypedDict):
    """Where something is in the image, or with `at`, so many seconds into the one video."""

    type: Literal["box"]
    instructions: str
    at: NotRequired[float | None]


class TrackQuestion(TypedDict):
    """Where something is all through the one video, `rate` times a second (default 1)."""

    type: Literal["track"]
    instructions: str
    rate: NotRequired[int | None]


Questions: TypeAlias = Mapping[
    str,
    ChoiceQuestion | NoulQuestion | ScoreQuestion | BoxQuestion | TrackQuestion | Mapping[str, Any],
]


class ChoiceAnswer(TypedDict):
    type: Literal["choice"]
    choice: str
    probabilities: dict[str, float]
    confidence: float


class NoulAnswer(TypedDict):
    type: Literal["noul"]
    noul: float


class ScoreAnswer(TypedDict):
    type: Literal["score"]
    score: float
    probabilities: dict[str, float]
    confidence: float
    legend: dict[str, str]


class Box(TypedDict):
    """Edges from 0 to 1: fractions of the image's height and width, from its top left corner."""

    top: float
    bottom: float
    left: float
    right: float


class BoxAnswer(TypedDict):
    type: Literal["box"]
    box: Box
    confidence: float
    time: NotRequired[float]  # in a video, the moment nearest `at`


class TrackPoint(TypedDict):
    time: float
    box: Box
    confidence: float
    visible: float  # the probability that the target is in view


class TrackAnswer(TypedDict):
    type: Literal["track"]
    track: list[TrackPoint]


class FailedAnswer(TypedDict):
    """Stands for one question that could not be answered; the others still are."""

    type: Any
    error: Literal["invalid_question", "max_length_exceeded", "invalid_model_output"]
    message: str


Answer: TypeAlias = ChoiceAnswer | NoulAnswer | ScoreAnswer | BoxAnswer | TrackAnswer | FailedAnswer


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int


class Response(TypedDict):
    model: str
    answers: dict[str, Answer]
    usage: Usage
