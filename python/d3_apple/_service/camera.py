"""One camera of a site: its thread, its health, and where each of its rules stands."""

import threading
from collections import Counter, deque
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeAlias

from .._core.errors import MediaError
from .._watch.events import Event
from .._watch.following import follow
from .._watch.rules import lineage
from .._watch.schedule import Fate
from .config import CameraSettings
from .outputs.couriers import reason_of
from .recorder import Recorder
from .run import Run
from .store.history import CLIP, SiteEvent

if TYPE_CHECKING:
    from .service import Service

Health: TypeAlias = Literal["connecting", "online", "offline", "blind", "paused", "finished"]

# After an error that ends a source. Cameras lock an account whose login fails too often.
_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 900.0
_RECENT_LOOKS = 900


@dataclass
class RuleState:
    start: SiteEvent | None = None  # while it is active
    is_in_hours: bool = True
    # Unix time and probability. A deque cannot be iterated while it grows: take its `copy()`.
    recent: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_RECENT_LOOKS))

    @property
    def probability(self) -> float | None:
        return self.recent[-1][1] if self.recent else None


class Camera:
    """Its state changes only under the service's lock, so that events keep their order."""

    def __init__(self, settings: CameraSettings, service: "Service") -> None:
        self.name, self.settings, self._service = settings.name, settings, service
        self.health: Health = "paused" if service.is_paused(self.name) else "connecting"
        self.reason: str | None = None  # why it is offline or blind, or finished too soon
        self.rules = {name: RuleState() for name in settings.rules}
        self.recorder = Recorder()
        self.waits: deque[float] = deque(maxlen=100)  # seconds, for its last turns
        self._run: Run | None = None
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()
        self._stopping.set()
        self._blindness: str | None = None  # which outlasts an outage of the source
        self._awaits_answer = False  # It failed with its source working, so frames prove nothing.
        self._earlier = Counter[Fate]()  # the tallies of runs that are over
        self._to_reset: set[str] = set()  # rules that were ended behind the schedule's back
        self._origin = 0.0  # the Unix time of a recording's beginning

    @property
    def is_failing(self) -> bool:
        """Whether it is offline or blind, or its recording could not be read."""
        return self.reason is not None

    def tally(self) -> Counter[Fate]:
        """What became of each look that was due. Those that are "still" the gate saved."""
        with self._service.lock:
            return self._earlier + (self._run.schedule.tally.copy() if self._run else Counter())

    def start(self) -> None:
        """Begin to watch, unless it is paused or is watching already."""
        with self._service.lock:
            if self._service.is_paused(self.name) or not self._stopping.is_set():
                return
            self._stopping = threading.Event()
            self._set_health("connecting")
            self.keep_hours()
            self._thread = threading.Thread(
                target=self._keep_watching, args=[self._stopping], name="d3-camera", daemon=True
            )
            self._thread.start()

    def stop(self, reason: str) -> None:
        """End its active rules, and let go of the source. No event of that run follows."""
        with self._service.lock:
            self._stopping.set()
            self._end_run(reason)
            self.recorder = Recorder()
            if self._service.is_paused(self.name):
                self._set_health("paused")

    def join(self, seconds: float) -> None:
        if self._thread:
            self._thread.join(seconds)

    def keep_hours(self) -> None:
        """A rule ends with its hours, or with those of a rule that it waits for."""
        now, hours = self._service.clock(), self.settings.hours
        with self._service.lock:
            for name, state in self.rules.items():
                limits = [hours[one] for one in lineage(self.settings.rules, name) if one in hours]
                state.is_in_hours = all(now in limit for limit in limits)
                if not state.is_in_hours:
                    self._to_reset.add(name)
                    self._end_rule(name, "its hours ended")

    def before_look(self, run: Run) -> None:
        """A window has come, on the camera's thread."""
        with self._service.lock:
            if run is not self._run:
                return
            if self.health == "connecting":
                self._set_health("online")
            elif not self._awaits_answer:
                self._recover(run)
            run.schedule.reset(self._to_reset)
            run.schedule.resting = {n for n, state in self.rules.items() if not state.is_in_hours}
            self._to_reset = set()

    def _keep_watching(self, stopping: threading.Event) -> None:
        pause = _FIRST_PAUSE
        while not stopping.is_set():
            try:
                self._watch(stopping)
                return
            except Exception as error:
                with self._service.lock:
                    if stopping.is_set():
                        return
                    pause = _FIRST_PAUSE if self.health == "online" else pause
                    is_recording = (
                        not self._run.source.is_live if self._run else self.settings.is_file
                    )
                    self._awaits_answer = not isinstance(error, MediaError)
                    self._fail(reason_of(error))
                    if is_recording:  # Reading it again would repeat its alarms.
                        self._set_health("finished", self.reason)
                        return
            stopping.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _watch(self, stopping: threading.Event) -> None:
        service = self._service
        run = Run(self, service.find_source(self.settings), service.model, service.turns)
        with service.lock:
            if stopping.is_set():
                return
            self._run, self._origin, self.recorder = run, service.clock(), Recorder()
            run.sampler.taps.append(self.recorder.add)
        with closing(follow(run.source, run)) as events:
            for event in events:
                with service.lock:
                    if run is not self._run:
                        return
                    self._take(run, event)
        with service.lock:
            if run is self._run:
                self._end_run("the recording ended")
                self._set_health("finished")

    def _take(self, run: Run, event: Event) -> None:
        if event["event"] in ("look", "blind"):
            self._recover(run)
        if event["event"] == "look":
            for time, rule, probability in sorted(run.readings):
                self.rules[rule].recent.append((self._dated(time), probability))
                self._service.store.add_reading(self._dated(time), self.name, rule, probability)
            self._service.announce({**event, "camera": self.name})
        elif event["event"] == "start":
            if event["rule"] not in self._to_reset:  # or its hours ended during the look.
                self._begin(dict(event), event["time"] - run.epoch)
        elif event["event"] == "end":
            if start := self.rules[event["rule"]].start:
                self._tell({**event, "start": start["id"]})
        elif not event["event"] == self.health == "offline":
            self._tell(dict(event))

    def _begin(self, start: SiteEvent, moment: float) -> None:
        """`moment` is the start's time by the source's own clock."""
        service, history = self._service, self._service.config.history
        start = self._tell(start, self.recorder.nearest(moment))
        if history.clip_before or history.clip_after:
            save = partial(service.store.add_media, start["id"], CLIP)
            since, until = moment - history.clip_before, moment + history.clip_after
            self.recorder.order(since, until, partial(service.clips.submit, save))

    def _tell(self, event: SiteEvent, snapshot: bytes | None = None) -> SiteEvent:
        """Store the event, let the state follow it, and only then announce it."""
        event = self._service.record(self.name, event, self._dated(event["time"]), snapshot)
        if (kind := event["event"]) in ("start", "end"):
            self.rules[event["rule"]].start = event if kind == "start" else None
        elif kind == "offline":
            self.recorder.flush()
            self._set_health("offline", event["reason"])
        else:
            self._blindness = self._blindness if kind == "online" else event.get("reason")
            self._set_health("blind" if self._blindness else "online", self._blindness)
        self._service.announce(event)
        return event

    def _recover(self, run: Run) -> None:
        if self.health == "offline":
            self._tell({"event": "online", "time": self._now(), "source": run.source.name})

    def _fail(self, reason: str) -> None:
        source = self._run.source.name if self._run else self.name
        reason = reason.removeprefix(f"{source}: ")
        self._end_run("the camera failed")
        if (self.health, self.reason) != ("offline", self._service.hide(reason)):
            self._tell(
                {"event": "offline", "time": self._now(), "source": source, "reason": reason}
            )

    def _end_run(self, reason: str) -> None:
        for name in self.rules:
            self._end_rule(name, reason)
        self.recorder.flush()
        self._blindness = None
        if self._run:
            self._run.stop()
            self._earlier, self._run = self.tally(), None

    def _end_rule(self, name: str, reason: str) -> None:
        if start := (state := self.rules[name]).start:
            self._tell(ending(start, self._now(), reason, state.probability))

    def _set_health(self, health: Health, reason: str | None = None) -> None:
        self.health, self.reason = health, reason
        self._service.couriers.refresh()

    def _now(self) -> float:
        """In the time that this camera's events have."""
        if self._run and not self._run.source.is_live:
            return round(self._run.position, 3)
        return round(self._service.clock(), 3)

    def _dated(self, time: float) -> float:
        return time + (self._origin if self._run and not self._run.source.is_live else 0)


def ending(
    start: SiteEvent, time: float, reason: str, probability: float | None = None
) -> SiteEvent:
    """The end of a rule that the model did not see end."""
    return {
        "event": "end",
        "time": max(time, start["time"]),
        "rule": start["rule"],
        "probability": start["probability"] if probability is None else probability,
        "reason": reason,
        "start": start["id"],
    }
