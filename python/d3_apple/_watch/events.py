"""What a watch reports. Each event is also a line of `d3 watch --json`."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

from .._core.types import Answer


class RuleEvent(TypedDict):
    """A rule started or ended. `saved` is the folder that holds the window's frames."""

    event: Literal["start", "end"]
    time: float
    rule: str
    probability: float
    saved: NotRequired[str]


class SourceEvent(TypedDict):
    """A live source stopped sending images, or began again."""

    event: Literal["offline", "online"]
    time: float
    source: str
    reason: NotRequired[str]


class LookEvent(TypedDict):
    """The model answered about one window. Both mappings are keyed by rule.

    Since the last look, `skipped` were overtaken by newer frames and `still` were left out because
    nothing moved. On a live source, `age` is the seconds from the newest frame to this answer.
    """

    event: Literal["look"]
    time: float
    answers: dict[str, Answer]
    probabilities: dict[str, float]
    skipped: int
    still: int
    age: NotRequired[float]


Event: TypeAlias = RuleEvent | SourceEvent | LookEvent
