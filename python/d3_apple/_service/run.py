"""One spell of watching a source: an ordinary watch, which waits its turn for the model."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from .._model import Model
from .._watch.evaluator import RuleEvaluator
from .._watch.events import Event
from .._watch.sampler import Frame
from .._watch.sources import Source
from .._watch.window import FrameWindow
from .turns import Turns

if TYPE_CHECKING:
    from .camera import Camera


class Stopped(Exception):
    """The camera was paused, edited or removed."""


class Run(RuleEvaluator):
    def __init__(self, camera: "Camera", source: Source, model: Model, turns: Turns) -> None:
        super().__init__(model, camera.settings.rules, camera.settings.look)
        self.source, self._camera, self._turns = source, camera, turns
        self._is_stopped = False
        self._was_still = False  # at some window since its last turn
        self.position = 0.0  # the time of the last window
        self.epoch = 0.0  # what the last window's events had added to their times
        self.readings: list[tuple[float, str, float]] = []  # its answers, by time and rule

    def stop(self) -> None:
        self._is_stopped = True
        self.source.stop()

    def look(self, window: FrameWindow[Frame], epoch: float = 0) -> list[Event]:
        if self._is_stopped:
            raise Stopped
        self.position, self.epoch, self.readings = window.time, epoch, []
        self._camera.before_look(self)
        changed = self.sampler.changed(window)
        self._was_still |= not changed
        if not self.schedule.would_ask(window.time, window, changed):
            return self._judge(window, changed)
        came, name, is_live = time.monotonic(), self._camera.name, self.source.is_live
        is_urgent = is_live and self.schedule.is_changing()
        with self._turns.turn(name, is_urgent, self._gives_up, is_live=is_live) as is_granted:
            if not is_granted:
                self.schedule.tally["lost"] += 1 + window.skipped
                return []
            self._camera.waits.append(time.monotonic() - came)
            # What woke the gate, or is about to change a rule, may be gone from newer frames.
            is_telling, self._was_still = self._was_still or is_urgent, False
            if not is_telling and (newer := self.source.newer()):
                window = replace(newer, skipped=window.skipped + 1 + newer.skipped)
                changed = {*changed, *self.sampler.changed(window)}
            return self._judge(window, changed)

    def _judge(self, window: FrameWindow[Frame], changed: Collection[str]) -> list[Event]:
        if window.skipped:
            self._turns.note_dropped(window.skipped)
        return self.judge(window, changed, self.epoch)

    def _gives_up(self) -> bool:
        return self._is_stopped or self.source.has_overdue_status()

    def _ask_for_schedule(
        self, window: FrameWindow[Frame], names: Sequence[str]
    ) -> dict[str, float]:
        probabilities = super()._ask_for_schedule(window, names)
        self.readings += [(window.time + self.epoch, *one) for one in probabilities.items()]
        return probabilities
