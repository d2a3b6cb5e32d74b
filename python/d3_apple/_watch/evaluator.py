"""One look: ask the model about a window, and move each rule on by its answer."""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from functools import partial
from operator import call
from typing import TypeAlias

from .._core.errors import BackendError, D3Error, D3Warning, RequestError
from .._core.files import writable_folder
from .._core.jobs import Worker
from .._core.types import Answer, Pixels
from .._media import Video
from .._model import Model
from .events import Event, LookEvent, RuleEvent
from .rules import Rule, probability_of, question_of, trigger_of
from .saving import save_frames
from .schedule import MotionGate
from .settings import Settings
from .sources import Source
from .window import FrameWindow

Answers: TypeAlias = dict[str, Answer]
Runner: TypeAlias = Callable[[Callable[[], Answers]], Answers | None]

_POLL_SECONDS = 0.05


class RuleEvaluator:
    def __init__(self, model: Model, rules: Mapping[str, Rule], settings: Settings) -> None:
        self._model, self._rules, self._settings = model, rules, settings
        self._questions = {name: question_of(rule) for name, rule in rules.items()}
        self._triggers = {name: trigger_of(rule) for name, rule in rules.items()}
        self._gate = MotionGate(settings.skip_still) if settings.skip_still else None
        self._folder = None if settings.save is None else writable_folder(settings.save)
        self._skipped = self._still = 0

    def look(self, span: FrameWindow[Pixels], epoch: float = 0, run: Runner = call) -> list[Event]:
        """The events of one window. `epoch` is added to its time for the reader's sake only.

        `run` makes the call to the model. If it gives up, the look counts as skipped.
        """
        self._skipped += span.skipped
        if self._adds_nothing(span):
            self._still += 1
            return []
        if (answers := run(partial(self._ask, span))) is None:
            self._skipped += 1
            return []
        if self._gate:
            self._gate.remember(span)
        time = round(epoch + span.time, 3)
        probabilities = {
            name: probability_of(rule, answers[name]) for name, rule in self._rules.items()
        }
        look = LookEvent(
            event="look",
            time=time,
            answers=answers,
            probabilities=probabilities,
            skipped=self._skipped,
            still=self._still,
        )
        self._skipped = self._still = 0
        events: list[Event] = [look] if self._settings.looks else []
        for name, probability in probabilities.items():
            self._triggers[name], change = self._triggers[name].after(span.time, probability)
            if change:
                event = RuleEvent(event=change, time=time, rule=name, probability=probability)
                events.append(self._saved(event, span))
        return events

    def interrupt(self) -> None:
        """Note a break in the images. Active rules stay so: nothing was seen to end."""
        self._triggers = {name: trigger.interrupted() for name, trigger in self._triggers.items()}
        if self._gate:
            self._gate.forget()

    def _adds_nothing(self, span: FrameWindow[Pixels]) -> bool:
        # The same answer again matters only to a rule that is counting towards a change.
        counting = any(trigger.streak for trigger in self._triggers.values())
        return self._gate is not None and not counting and self._gate.repeats(span)

    def _ask(self, span: FrameWindow[Pixels]) -> Answers:
        # Labelled from the window's start, as a clip is, so the hour of day changes no answer.
        times = [index / self._settings.rate for index in range(len(span.frames))]
        video = Video(list(span.frames), times)
        answers = self._model.system_one("", self._questions, videos=[video])["answers"]
        for name, answer in answers.items():
            fields: Mapping[str, object] = answer
            if error := fields.get("error"):
                kind = BackendError if error == "invalid_model_output" else RequestError
                raise kind(f"rule {name!r}: {fields['message']}")
        return answers

    def _saved(self, event: RuleEvent, span: FrameWindow[Pixels]) -> RuleEvent:
        if self._folder and event["event"] == "start":
            try:
                path = save_frames(self._folder, event["rule"], event["time"], span.frames)
                event["saved"] = str(path)
            except D3Error as error:  # A full disk must not silence the alarm.
                warnings.warn(f"frames were not saved: {error}", D3Warning, stacklevel=1)
        return event


class Looker:
    """Asks on a thread of its own, so that a long look cannot hold back the news of an outage."""

    def __init__(self, source: Source) -> None:
        self._source, self._worker = source, Worker("d3-look")

    def __call__(self, ask: Callable[[], Answers]) -> Answers | None:
        """What `ask` gives, or None if the source goes offline and the answer is too late."""
        job = self._worker.submit(ask)
        try:
            while not wait([job], _POLL_SECONDS).done:
                if self._source.has_overdue_status():
                    return None
            return job.result()
        finally:
            job.cancel()

    def close(self) -> None:
        self._worker.stop()
