"""From windows to events: asking the model what the schedule needs to know."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from .._core.errors import BackendError, D3Error, D3Warning, RequestError
from .._core.files import writable_folder
from .._core.questions import as_text
from .._core.types import Answer
from .._media import Video
from .._model import Model, info_of
from .events import Event, LookEvent, RuleEvent
from .rules import Rule, probability_of, question_of
from .sampler import Frame, Sampler
from .saving import save_frames
from .schedule import Schedule, Transition
from .settings import Box, Settings
from .window import FrameWindow

Answers: TypeAlias = dict[str, Answer]
Caller: TypeAlias = Callable[[Callable[[], Answers]], Answers]
_Pass: TypeAlias = tuple[str, dict[str, Any], list[Video]]  # state, questions and videos


class RuleEvaluator:
    def __init__(self, model: Model, rules: Mapping[str, Rule], settings: Settings) -> None:
        self._model, self._rules, self._settings = model, rules, settings
        self._folder = None if settings.save is None else writable_folder(settings.save)
        self.sampler = Sampler(model, rules, settings)
        self.schedule = Schedule(rules, self._ask_for_schedule, eager=settings.looks)
        self.call: Caller = lambda ask: ask()  # where, and when, each question is put to the model
        self.is_lenient = False  # whether a failed answer goes to `failure`, and is not raised
        self._failures: dict[str, D3Error] = {}
        self._is_checked = not isinstance(model, Model)  # A stand-in needs only `system_one`.
        self._answered: list[tuple[float, Answers]] = []  # in this call of `look`
        self._last_asked: dict[str, float] = {}
        self._reported = self.schedule.tally.copy()

    def look(self, window: FrameWindow[Frame], epoch: float = 0) -> list[Event]:
        """The events of the next window, after a `look` event if anything was asked.

        `epoch` is added to their times for the reader's sake only.
        """
        return self.judge(window, self.sampler.changed(window), epoch)

    def judge(
        self, window: FrameWindow[Frame], changed: Collection[str], epoch: float
    ) -> list[Event]:
        """As `look`, for a caller that has already asked the sampler what changed."""
        if not self._is_checked:
            self._check(window)
        self.schedule.tally["overtaken"] += window.skipped
        self._answered = []
        transitions = self.schedule.advance(window.time, window, changed)
        self._failures = {n: why for n, why in self._failures.items() if self.schedule.is_awake(n)}
        events: list[Event] = [self._look_event(epoch)] if self._answered else []
        regular = self.schedule.regular()
        self.sampler.expect({n: time for n, time in self._last_asked.items() if n in regular})
        return events + [self._rule_event(transition, window, epoch) for transition in transitions]

    def ask(self, window: FrameWindow[Frame], names: Collection[str]) -> Answers:
        """These rules' answers, whatever the schedule says. One that failed is raised."""
        return _sound(self._answers(window, names))

    def failure(self) -> D3Error | None:
        """Why a rule that ought to be watched is not, if its last answer failed."""
        return next(iter(self._failures.values()), None)

    def probabilities(self, answers: Answers) -> dict[str, float]:
        return {name: probability_of(self._rules[name], one) for name, one in answers.items()}

    def _passes(self, window: FrameWindow[Frame], names: Collection[str]) -> Iterator[_Pass]:
        """One for each crop and state that these rules have."""
        passes: dict[tuple[Box, str], dict[str, Any]] = {}
        # Where answers are joint, a rule's must not move with which others happen to be due.
        for name in self._rules if info_of(self._model).joint_answers else names:
            rule = self._rules[name]
            state = "" if rule.state is None else as_text(rule.state)
            passes.setdefault((self.sampler.crops[name], state), {})[name] = question_of(rule)
        # Labelled from the window's start, as a clip is, so the hour of day changes no answer.
        times = [index / self._settings.rate for index in range(len(window.frames))]
        for (crop, state), questions in passes.items():
            if any(name in names for name in questions):
                frames = [frame.fitted(crop) for frame in window.frames]
                yield state, questions, [Video(frames, times)]

    def _check(self, window: FrameWindow[Frame]) -> None:
        """Refuse a mistaken rule now: its first question may be hours away."""
        for state, questions, videos in self._passes(window, self._rules):
            _sound(self._model._foreseen_failures(state, questions, videos))
        self._is_checked = True

    def _answers(self, window: FrameWindow[Frame], names: Collection[str]) -> Answers:
        answers: Answers = {}
        for state, questions, videos in self._passes(window, names):
            # Not `submit`, which would go round a subclass's own `system_one`.
            answers |= self._model.system_one(state, questions, videos=videos)["answers"]
        return {name: answers[name] for name in self._rules if name in names}

    def _ask_for_schedule(
        self, window: FrameWindow[Frame], names: Sequence[str]
    ) -> dict[str, float]:
        answers = self.call(partial(self._answers if self.is_lenient else self.ask, window, names))
        self._failures |= (failures := _failures(answers))
        if answers := {name: one for name, one in answers.items() if name not in failures}:
            self._answered.append((window.time, answers))
        for name in answers:
            self._failures.pop(name, None)
            self._last_asked[name] = max(window.time, self._last_asked.get(name, window.time))
        return self.probabilities(answers)

    def _look_event(self, epoch: float) -> LookEvent:
        time, answers = max(self._answered, key=lambda answered: answered[0])
        since, self._reported = self.schedule.tally - self._reported, self.schedule.tally.copy()
        return LookEvent(
            event="look",
            time=round(epoch + time, 3),
            answers=answers,
            probabilities=self.probabilities(answers),
            skipped=since["overtaken"] + since["lost"],
            still=since["still"],
        )

    def _rule_event(
        self, change: Transition, window: FrameWindow[Frame], epoch: float
    ) -> RuleEvent:
        time = round(epoch + change.time, 3)
        event = RuleEvent(
            event=change.change, time=time, rule=change.rule, probability=change.probability
        )
        if change.cause:
            event["reason"] = f"{change.cause} ended"
        if self._folder and change.change == "start":
            frames = [frame.fitted(self.sampler.crops[change.rule]) for frame in window.frames]
            try:
                event["saved"] = str(save_frames(self._folder, change.rule, time, frames))
            except D3Error as error:  # A full disk must not silence the alarm.
                warnings.warn(f"frames were not saved: {error}", D3Warning, stacklevel=1)
        return event


def _failures(answers: Mapping[str, Mapping[str, object]]) -> dict[str, D3Error]:
    return {
        name: (BackendError if error == "invalid_model_output" else RequestError)(
            f"rule {name!r}: {answer['message']}"
        )
        for name, answer in answers.items()
        if (error := answer.get("error"))
    }


def _sound(answers: Answers) -> Answers:
    for failure in _failures(answers).values():
        raise failure
    return answers
