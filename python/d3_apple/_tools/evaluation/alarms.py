"""A rule's starts, held against the spans in which it should have been on."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal

from ..._watch.trigger import TOLERANCE, Trigger
from .clips import Period
from .recording import Recording

# Labels are seldom exact, and a model may notice something a moment before its labeller did.
EARLY_SECONDS = 1.0


@dataclass(frozen=True)
class Alarm:
    start: float
    end: float
    verdict: Literal["caught", "repeat", "false alarm"]


@dataclass(frozen=True)
class Replay:
    """One rule over one clip."""

    recording: Recording
    alarms: list[Alarm]
    delays: list[float]
    missed: list[Period]

    @property
    def errors(self) -> int:
        return len(self.missed) + len(self.alarms) - len(self.delays)


@dataclass(frozen=True)
class Trial:
    """One setting of one rule over every clip that is labelled for it."""

    trigger: Trigger
    replays: list[Replay]

    @property
    def seconds(self) -> float:
        return sum(replay.recording.seconds for replay in self.replays)

    @property
    def errors(self) -> int:
        return sum(replay.errors for replay in self.replays)

    @property
    def misses(self) -> int:
        return sum(len(replay.missed) for replay in self.replays)

    def count(self, verdict: str) -> int:
        return sum(alarm.verdict == verdict for replay in self.replays for alarm in replay.alarms)

    def figures(self) -> dict[str, Any]:
        delays = [delay for replay in self.replays for delay in replay.delays]
        false_alarms = self.count("false alarm")
        return {
            "on": self.trigger.on,
            "off": self.trigger.off,
            "hold": self.trigger.hold,
            "spans": len(delays) + self.misses,
            "caught": len(delays),
            "misses": self.misses,
            "repeats": self.count("repeat"),
            "false_alarms": false_alarms,
            "false_alarms_per_hour": 3600 * false_alarms / self.seconds if self.seconds else None,
            "median_delay": round(median(delays), 3) if delays else None,
            "longest_delay": round(max(delays), 3) if delays else None,
        }


def try_trigger(
    trigger: Trigger, rule: str, recordings: Sequence[Recording], window: float
) -> Trial:
    labelled = [recording for recording in recordings if rule in recording.clip.spans]
    return Trial(trigger, [_replay(trigger, rule, recording, window) for recording in labelled])


def _replay(trigger: Trigger, rule: str, recording: Recording, window: float) -> Replay:
    spans = recording.clip.spans[rule]
    # A span stays in view for one window after its end.
    opens = [span.start - EARLY_SECONDS - TOLERANCE for span in spans]
    closes = [span.end + window + TOLERANCE for span in spans]
    times = [time for time, _ in trigger.replay(recording.looks.get(rule, ()))]
    alarms: list[Alarm] = []
    delays: dict[int, float] = {}
    for start, end in zip(times[::2], [*times[1::2], recording.seconds], strict=False):
        near = range(bisect_left(closes, start), bisect_right(opens, start))
        if free := [index for index in near if index not in delays]:
            index = min(free, key=lambda index: _distance(start, spans[index]))
            delays[index] = max(0.0, start - spans[index].start)
        alarms.append(Alarm(start, end, "caught" if free else "repeat" if near else "false alarm"))
    missed = [
        span
        for index, span in enumerate(spans)
        # In a clip that was interrupted, a span that could still have been caught is no miss.
        if index not in delays and (recording.finished or closes[index] < recording.seconds)
    ]
    return Replay(recording, alarms, list(delays.values()), missed)


def _distance(time: float, span: Period) -> float:
    return max(span.start - time, time - span.end, 0)
