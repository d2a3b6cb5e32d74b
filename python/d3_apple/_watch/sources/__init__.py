"""Where frames come from. `address.find_source` makes a `Source` of what a user typed."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from ..sampler import Frame, Sampler
from ..window import FrameWindow


@dataclass(frozen=True)
class Status:
    """The source went offline for `reason`, or came back if there is none."""

    time: float
    reason: str | None = None


News: TypeAlias = Generator[FrameWindow[Frame] | Status, None, None]


class Source(Protocol):
    name: str  # which holds no secret
    is_live: bool  # whether it has no end of its own, and its times are `time.monotonic`'s

    def windows(self, sampler: Sampler) -> News:
        """Each window as it fills, and each outage. Closing this lets go of the source."""

    def has_overdue_status(self) -> bool:
        """Whether an outage is waiting to be told, so that the look in progress should yield."""

    def newer(self) -> FrameWindow[Frame] | None:
        """Take the window that has filled since the last was given, if the source is live."""
        return None

    def stop(self) -> None:
        """From any thread: make `windows` end, if it could otherwise wait for ever."""
        return
