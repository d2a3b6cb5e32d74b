"""What a watch reports. Each event is also a line of `d3 watch --json`."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

from .._core.types import Answer


class RuleEvent(TypedDict):
    """A rule started or ended. `saved` is the folder that holds the window's frames.

    An end has a `reason` if it came with the end of the rule that `when` names.
    """

    event: Literal["start", "end"]
    time: float
    rule: str
    probability: float
    saved: NotRequired[str]
    reason: NotRequired[str]


class SourceEvent(TypedDict):
    """A live source stopped sending frames or began again, or the model failed or recovered."""

    event: Literal["offline", "online", "blind", "sighted"]
    time: float
    source: str
    reason: NotRequired[str]


class LookEvent(TypedDict):
    """The model answered about one window. Both mappings have the rules that were asked.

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
