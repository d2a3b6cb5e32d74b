"""Thresholds that would have done better on a user's marks, as far as the store can prove it.

The store has only the looks that were asked, and lazy looks leave up to `hold` - 1 in a row
unasked. So a setting is replayed with every answer that those could have had. It spares a false
alarm only if no answers would start it, and catches an event only if all would. That is why a
longer `hold` can seldom be proved, except for a camera with `looks = true`.
"""

import itertools
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from ..._tools.evaluation.tuning import EARLY_SECONDS, HOLDS, best_trigger
from ..._watch.rules import lineage, trigger_of
from ..._watch.trigger import Trigger
from ..config import CameraSettings
from ..store.history import History
from .marks import marked
from .timeline import Entry

_MOST_MARKS = 100  # a rule's newest, since each costs the service a search
_LEAD_SECONDS = 10.0  # replayed before an event, since one rule that stays on misses the next
_LATEST_SECONDS = 30.0  # A start later than this into an event does not count as catching it.

Look = tuple[float, float | None]  # a time, and a probability unless it was not asked


class Outcome(NamedTuple):
    """Over all the answers that the unasked looks could have had."""

    fewest_starts: int
    most_starts: int
    may_be_active: bool


@dataclass(frozen=True)
class Episode:
    """One mark: the looks that lead up to it, and from `opens` those that it covers."""

    verdict: str
    opens: float
    looks: tuple[Look, ...]

    def is_wrong(self, trigger: Trigger) -> bool:
        outcome = self.outcome(trigger)
        if self.verdict == "false":
            return outcome.may_be_active
        return outcome.most_starts > 1 if self.verdict == "right" else not outcome.fewest_starts

    def is_lost(self, trigger: Trigger) -> bool:
        return self.verdict == "right" and not self.outcome(trigger).fewest_starts

    def outcome(self, trigger: Trigger) -> Outcome:
        # Thresholds with no probability between them do the same.
        places = bisect_left(self._sorted, trigger.on), bisect_left(self._sorted, trigger.off)
        if (key := (*places, trigger.hold, trigger.cooldown)) not in self._outcomes:
            self._outcomes[key] = self._replay(trigger)
        return self._outcomes[key]

    @cached_property
    def _sorted(self) -> list[float]:
        return sorted(probability for _, probability in self.looks if probability is not None)

    @cached_property
    def _outcomes(self) -> dict[tuple[float, ...], Outcome]:
        return {}

    def _replay(self, trigger: Trigger) -> Outcome:
        branches, may_be_active = {(trigger, 0)}, False
        if self.looks and self.looks[0][0] < self.opens and (self.looks[0][1] or 0) >= trigger.off:
            branches.add((replace(trigger, active=True), 0))
        for time, probability in self.looks:
            is_inside, before, branches = time >= self.opens, branches, set()
            answers = (0.0, 1.0) if probability is None else (probability,)
            for (state, starts), answer in itertools.product(before, answers):
                state, change = state.after(time, answer)
                may_be_active |= is_inside and state.active
                if state.ended > -math.inf and not state.is_cooling(time):
                    state = replace(state, ended=-math.inf)  # so that branches merge again
                branches.add((state, min(2, starts + (is_inside and change == "start"))))
            if may_be_active and self.verdict == "false":
                break
        counts = [starts for _, starts in branches]
        return Outcome(min(counts), max(counts), may_be_active)


def suggest(written: Trigger, episodes: Sequence[Episode]) -> Trigger | None:
    """A setting with fewer errors that is sure to catch every event marked right."""

    def errors(trigger: Trigger) -> int:
        return sum(episode.is_wrong(trigger) for episode in episodes)

    def errors_of(trigger: Trigger) -> int:
        is_ruled_out = any(episode.is_lost(trigger) for episode in episodes)
        return len(episodes) + 1 if is_ruled_out else errors(trigger)

    best = best_trigger(written, errors_of)
    # Marks say little about the rest of the day, so whatever need not move stays.
    holds = range(written.hold, best.hold, 1 if best.hold > written.hold else -1)
    moves: list[dict[str, Any]] = [{"on": written.on, "off": written.off}, {"off": written.off}]
    for move in *moves, *({"hold": hold} for hold in reversed(holds)), *moves:
        nearer = replace(best, **move)
        nearer = replace(nearer, off=min(nearer.off, nearer.on))
        if errors_of(nearer) <= errors_of(best):
            best = nearer
    return best if errors_of(best) < errors(written) else None


def advise(history: History, camera: CameraSettings, now: float) -> Iterator[dict[str, Any]]:
    """For each rule that has marks: their numbers, and a `suggested` setting or else `why_not`."""
    marks = {name: marked(history, camera, name, _MOST_MARKS) for name in camera.rules}
    for name, entries in marks.items():
        if not entries:
            continue
        written, counts = trigger_of(camera.rules[name]), Counter(one.verdict for one in entries)
        episodes = [episode_of(history, camera, name, one, now) for one in entries]
        advice = {"camera": camera.name, "rule": name, "marks": counts, "written": _shown(written)}
        is_needed = any(
            other != name and name in lineage(camera.rules, other) and one.verdict == "right"
            for other in marks
            for one in marks[other]
        )
        if is_needed:
            yield advice | {"why_not": "waited_for"}
        elif not counts["right"] and not counts["missed"]:
            yield advice | {"why_not": "nothing_to_catch"}
        elif best := suggest(written, episodes):
            fixed = [one for one in episodes if one.is_wrong(written) and not one.is_wrong(best)]
            broken = [one for one in episodes if one.is_wrong(best) and not one.is_wrong(written)]
            gains = Counter(one.verdict for one in fixed)
            gains.subtract(one.verdict for one in broken)
            yield advice | {
                "suggested": _shown(best),
                "spared": gains["false"],
                "caught": gains["missed"],
            }
        elif not any(one.is_wrong(written) for one in episodes):
            yield advice | {"why_not": "no_mistakes"}
        else:
            yield advice | {"why_not": "inseparable" if camera.look.looks else "unasked"}


def episode_of(
    history: History, camera: CameraSettings, name: str, mark: Entry, now: float
) -> Episode:
    rule, look = camera.rules[name], camera.look
    step = look.step * math.ceil((rule.every or look.step) / look.step)
    opens, closes = mark.at - EARLY_SECONDS, now if mark.until is None else mark.until
    if mark.verdict == "missed":
        closes += look.window
    else:
        opens -= (rule.hold - 1) * step
    if mark.verdict != "false":
        closes = min(closes, mark.at + _LATEST_SECONDS + max(HOLDS) * step)
    # Behind the gate, the last answer may be from long before, and still stand.
    since = opens - _LEAD_SECONDS - rule.cooldown
    readings = history.readings(camera.name, name, since - (look.skip_still or 0), closes + 0.01)
    readings = readings[max(0, bisect_left(readings, (since, 0)) - 1) :]
    query = """SELECT at FROM events
        WHERE at BETWEEN ? AND ? AND camera = ? AND rule = ? AND kind = 'end'"""
    ends = history.database.execute(query, [since - rule.cooldown, closes, camera.name, name])
    cooling = [(at - 0.01, at + rule.cooldown) for (at,) in ends if rule.cooldown]
    looks = tuple(with_unasked(readings, step, rule.hold, cooling))
    return _remembered(Episode(str(mark.verdict), opens, looks))


def with_unasked(
    readings: Sequence[tuple[float, float]],
    step: float,
    hold: int,
    cooling: Sequence[tuple[float, float]] = (),
) -> Iterator[Look]:
    """The readings, and the looks between them that another setting might have asked.

    The rest of a long gap is the gate's or an outage's, and no setting has a look there.
    """
    yield from readings[:1]
    for (last, _), (time, probability) in itertools.pairwise(readings):
        is_cooling = any(start <= last < end for start, end in cooling)
        most = 2 * max(HOLDS) if is_cooling else max(1, hold - 1)
        for back in range(min(most, round((time - last) / step) - 1), 0, -1):
            yield time - back * step, None
        yield time, probability


@lru_cache(maxsize=4 * _MOST_MARKS)
def _remembered(episode: Episode) -> Episode:
    """An equal episode that has its outcomes already, so that a new mark costs only its own."""
    return episode


def _shown(trigger: Trigger) -> dict[str, float]:
    return {"on": trigger.on, "off": trigger.off, "hold": trigger.hold}
