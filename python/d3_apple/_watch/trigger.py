"""From one rule's probabilities to its starts and ends. It is told the time, and is pure."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal, Self, TypeAlias

from .._core.errors import RequestError

# Times this close count as equal. Containers round to a millisecond, and 0.1 + 0.2 is not 0.3.
TOLERANCE = 0.001

Change: TypeAlias = Literal["start", "end"]


def is_number(value: object) -> bool:
    try:
        return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    except OverflowError:
        return False


@dataclass(frozen=True)
class Trigger:
    """A rule's thresholds and where it stands. Each step gives a new one."""

    on: float
    off: float
    hold: int
    cooldown: float
    active: bool = False
    streak: int = 0  # looks in a row that spoke for a change
    ended: float = -math.inf

    def after(self, time: float, probability: float) -> tuple[Self, Change | None]:
        """The trigger after one more look, and what that look changed."""
        streak = self.streak + 1 if self.is_crossed_by(probability) else 0
        if streak >= self.hold:
            if self.active:
                return replace(self, active=False, streak=0, ended=time), "end"
            if not self.is_cooling(time):
                return replace(self, active=True, streak=0), "start"
        return replace(self, streak=streak), None

    def is_crossed_by(self, probability: float) -> bool:
        return probability < self.off if self.active else probability >= self.on

    def is_cooling(self, time: float) -> bool:
        return not self.active and time - self.ended + TOLERANCE < self.cooldown

    def interrupted(self) -> Self:
        """The trigger after a break in the images, which is evidence of nothing."""
        return replace(self, streak=0)

    def replay(self, looks: Iterable[tuple[float, float]]) -> Iterator[tuple[float, Change]]:
        """The changes that these times and probabilities would bring, each with its time."""
        trigger = self
        for time, probability in looks:
            trigger, change = trigger.after(time, probability)
            if change:
                yield time, change


def checked_trigger(on: float, off: float | None, hold: int, cooldown: float) -> Trigger:
    """A trigger at rest, or an error that names the field."""
    if not is_number(on) or not 0 < on <= 1:
        raise RequestError(f"on must be a probability above 0 and up to 1, not {on!r}")
    off = min(0.5, on) if off is None else off
    if not is_number(off) or not 0 < off <= on:
        raise RequestError(f"off must be a probability above 0 and up to on ({on}), not {off!r}")
    if not is_number(hold) or hold < 1 or hold % 1:
        raise RequestError(f"hold must be a whole number of looks, 1 or more, not {hold!r}")
    if not is_number(cooldown) or cooldown < 0:
        raise RequestError(f"cooldown must be a number of seconds, 0 or more, not {cooldown!r}")
    return Trigger(on, off, int(hold), cooldown)
