"""Which rules to ask about which windows. It is told the time and the answers, and is pure.

A rule changes only after `hold` looks in a row cross its threshold. So its looks are kept unasked
until there are enough of them to change it, and then asked newest first: one that does not cross
makes all the older ones moot. The changes are exactly those of asking at every look.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Generic, Literal, NamedTuple, NoReturn, TypeAlias, TypeVar

from .rules import Rule, parents_first, trigger_of
from .trigger import TOLERANCE, Change

Window = TypeVar("Window")
# A look is "made" if any rule was asked about it. The rest say why it was not.
Fate: TypeAlias = Literal["made", "lazy", "still", "resting", "overtaken", "lost"]

_EXCUSES: dict[Fate, str] = {
    "lazy": "that could change no rule",
    "still": "while nothing moved",
    "resting": "with no rule due",
    "overtaken": "overtaken by newer frames",
    "lost": "lost to an outage or error",
}
_MOST_KEPT = 64  # looks for each rule, whose frames take memory


@dataclass(eq=False)
class Look(Generic[Window]):
    time: float
    window: Window
    fate: Fate = "lazy"
    probabilities: dict[str, float] = field(default_factory=dict)


class Transition(NamedTuple):
    """`cause` is the rule whose end brought this one's, if the model was not what ended it."""

    rule: str
    change: Change
    time: float
    probability: float
    cause: str | None = None


class _WouldAsk(Exception):
    pass


def _refuse(*_: object) -> NoReturn:
    raise _WouldAsk


class _Track(Generic[Window]):
    """One rule: its trigger, and the looks that the trigger has not been told of."""

    def __init__(self, name: str, rule: Rule) -> None:
        self.name, self.when, self.every = name, rule.when, rule.every
        self.trigger = trigger_of(rule)
        self.kept: deque[Look[Window]] = deque(maxlen=min(self.trigger.hold, _MOST_KEPT))
        self.last = -math.inf  # the time of its last look
        self.stale = True  # whether the scene has changed since

    def is_due(self, time: float) -> bool:
        return not self.every or time - self.last + TOLERANCE >= self.every

    def must_settle(self) -> bool:
        """Whether its newest look could change it."""
        trigger = self.trigger
        if len(self.kept) == _MOST_KEPT < trigger.hold:
            return True
        return trigger.streak + len(self.kept) >= trigger.hold and not trigger.is_cooling(self.last)

    def unanswered(self) -> Look[Window] | None:
        """The newest kept look whose answer is unknown and still matters."""
        for look in reversed(self.kept):
            if self.name not in look.probabilities:
                return look
            if not self.trigger.is_crossed_by(look.probabilities[self.name]):
                break
        return None

    def settle(self) -> Transition | None:
        """Tell the trigger of the kept looks. Only the newest can change it."""
        change, look = None, self.kept[-1]
        while self.kept:
            past = self.kept.popleft()
            # One that was not asked is moot, since a later look ends the streak.
            if (probability := past.probabilities.get(self.name)) is not None:
                self.trigger, change = self.trigger.after(past.time, probability)
        return change and Transition(self.name, change, look.time, look.probabilities[self.name])

    def interrupt(self) -> None:
        self.trigger, self.stale = self.trigger.interrupted(), True
        self.kept.clear()


class Schedule(Generic[Window]):
    """`ask` gives the probabilities of some rules in one window. `eager` asks at every look.

    A rule that `ask` leaves out has failed by itself: its streak ends, and the others go on.
    """

    def __init__(
        self,
        rules: Mapping[str, Rule],
        ask: Callable[[Window, Sequence[str]], Mapping[str, float]],
        *,
        eager: bool = False,
    ) -> None:
        self._tracks = {name: _Track[Window](name, rules[name]) for name in parents_first(rules)}
        self._ask, self._eager = ask, eager
        self._beat = 0  # looks since every rule was last settled
        self.tally = Counter[Fate]()
        self.questions = 0
        self.resting: Container[str] = ()  # the rules that are not to be asked for now

    def advance(self, time: float, window: Window, changed: Container[str]) -> list[Transition]:
        """Take the next window. `changed` names the rules whose part of the scene is not still."""
        for track in self._tracks.values():
            track.stale |= track.name in changed
        due = [track for track in self._tracks.values() if self._is_due(track, time)]
        # A cooldown's looks cost nothing until its end, where the last of them may count.
        cooling = [track for track in due if track.trigger.is_cooling(track.last)]
        still = [track for track in due if not track.stale and track not in cooling]
        look = Look(time, window)
        self.tally[look.fate] += 1
        try:
            # The same answer again matters only to a rule that is counting towards a change.
            self._settle([track for track in still if track.kept])
            looking = [track for track in due if track not in still or track.trigger.streak]
            self._count(look, "lazy" if looking else "still" if due else "resting")
            return self._end_dependents(self._settle(self._take(look, looking)))
        except BaseException:
            self._count(look, "made" if look.probabilities else "lost")
            self.interrupt()  # A failed look is evidence of nothing.
            raise

    def interrupt(self) -> None:
        """Note a break in the frames. Active rules stay so: nothing was seen to end."""
        self._beat = 0
        for track in self._tracks.values():
            track.interrupt()

    def reset(self, names: Collection[str]) -> None:
        """Make these rules inactive, without a transition: the caller has ended them itself."""
        for name in names:
            track = self._tracks[name]
            track.interrupt()
            track.trigger = replace(track.trigger, active=False)

    def would_ask(self, time: float, window: Window, changed: Container[str]) -> bool:
        """Whether `advance` would need the model. It is tried on a copy."""
        trial = copy(self)
        trial._ask, trial.tally = _refuse, Counter()
        trial._tracks = {name: copy(track) for name, track in self._tracks.items()}
        for track in trial._tracks.values():
            track.kept = track.kept.copy()
        try:
            trial.advance(time, window, changed)
        except _WouldAsk:
            return True
        return False

    def summary(self) -> str:
        """The looks that were due, and what became of them, in words."""
        skipped = [f"{n:,} {_EXCUSES[fate]}" for fate in _EXCUSES if (n := self.tally[fate])]
        return (
            f"looks due: {self.tally.total():,}; made: {self.tally['made']:,}; "
            f"questions asked: {self.questions:,}; looks skipped: {', '.join(skipped) or 'none'}"
        )

    def is_changing(self) -> bool:
        """Whether some rule has crossed its threshold, and may be about to start or end."""
        return any(
            track.trigger.streak or any(track.name in look.probabilities for look in track.kept)
            for track in self._tracks.values()
        )

    def regular(self) -> Collection[str]:
        """The rules that can be expected to be asked at every `hold`-th look."""
        return [
            name
            for name, track in self._tracks.items()
            if self._is_due(track, track.last) and not track.trigger.is_cooling(track.last)
        ]

    def is_awake(self, name: str) -> bool:
        """Whether a rule is neither resting nor waiting for another to start."""
        parent = self._tracks[name].when
        return name not in self.resting and (not parent or self._tracks[parent].trigger.active)

    def _is_due(self, track: _Track[Window], time: float) -> bool:
        return track.is_due(time) and self.is_awake(track.name)

    def _take(self, look: Look[Window], tracks: Sequence[_Track[Window]]) -> list[_Track[Window]]:
        """Give the look to these rules, and say which of them to ask now."""
        if not any(track.kept for track in self._tracks.values()):
            self._beat = 0
        self._beat += bool(tracks)
        asked = []
        for track in tracks:
            is_cooling = track.trigger.is_cooling(look.time)
            wanted = self._eager and (track.stale or not is_cooling)
            # A change puts a rule out of step with the others. One early question brings it back.
            in_step = self._beat % track.trigger.hold == 0 and not (track.every or is_cooling)
            track.kept.append(look)
            track.last, track.stale = look.time, False
            if wanted or in_step or track.must_settle():
                asked.append(track)
        return asked

    def _settle(self, tracks: Sequence[_Track[Window]]) -> list[Transition]:
        while needs := {track.name: look for track in tracks if (look := track.unanswered())}:
            look = max(needs.values(), key=lambda look: look.time)
            names = [name for name, needed in needs.items() if needed is look]
            answered = self._ask(look.window, names)
            for name in names:
                look.probabilities[name] = answered.get(name, math.nan)  # which crosses nothing
                self._tracks[name].stale |= name not in answered
            self.questions += len(names)
            self._count(look, "made")
        return [transition for track in tracks if (transition := track.settle())]

    def _count(self, look: Look[Window], fate: Fate) -> None:
        self.tally[look.fate] -= 1
        self.tally[fate] += 1
        look.fate = fate

    def _end_dependents(self, transitions: Sequence[Transition]) -> list[Transition]:
        """A rule ends with the one that it waits for, since it is asked no more."""
        changes = {transition.rule: transition for transition in transitions}
        for name, track in self._tracks.items():
            parent, own = changes.get(track.when or ""), changes.get(name)
            if parent is None or parent.change != "end":
                continue
            track.interrupt()
            track.last = -math.inf
            if own and own.change == "start":
                track.trigger = replace(track.trigger, active=False)
                del changes[name]
            elif track.trigger.active:
                track.trigger = replace(track.trigger, active=False, ended=parent.time)
                changes[name] = parent._replace(rule=name, cause=parent.rule)
        return [changes[name] for name in self._tracks if name in changes]
