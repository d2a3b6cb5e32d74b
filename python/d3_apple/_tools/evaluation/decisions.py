"""Asking a model one case, and pairing its answers with the labels."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ..._core.errors import RequestError
from ..._core.questions import Question
from ..._model import Model
from ..tables.failures import RowFailures
from .cases import Case, Label, Problem, first_likeliest, option_names, option_probabilities


@dataclass(frozen=True)
class Decision:
    """One answered question. `flipped` is None unless it was also answered in reverse."""

    case: Case
    key: str
    question: Question
    label: Label
    probabilities: tuple[float, ...]
    flipped: bool | None = None

    @property
    def option(self) -> int:
        return first_likeliest(self.probabilities)

    @property
    def is_right(self) -> bool:
        return self.option == self.label.option

    @property
    def answer(self) -> str:
        return option_names(self.question)[self.option]

    @property
    def expected(self) -> str:
        return option_names(self.question)[self.label.option]


@dataclass(frozen=True)
class Outcome:
    """Every labelled question of the case is in one decision or one problem."""

    case: Case
    decisions: tuple[Decision, ...]
    problems: tuple[Problem, ...]
    seconds: float | None = None


def decide(model: Model, case: Case, failures: RowFailures, *, flip: bool) -> Outcome:
    if not case.labelled:
        return Outcome(case, (), case.problems)
    started = time.perf_counter()
    try:
        with failures.row():
            answers: Mapping[str, Any] = case.request.ask(model)["answers"]
    except RequestError as error:
        refusal = Problem(case.origin, "refused", str(error), tuple(case.labelled))
        return Outcome(case, (), (*case.problems, refusal))
    seconds = time.perf_counter() - started
    decisions, problems = [], list(case.problems)
    for key in case.request.questions:
        (question, label), answer = case.labelled[key], answers[key]
        if "error" in answer:
            message = f"question {key!r}: {answer['message']}"
            problems.append(Problem(case.origin, "refused", message, (key,)))
        else:
            probabilities = option_probabilities(question, answer)
            decisions.append(Decision(case, key, question, label, probabilities))
    if flip:
        flips = _flips(model, case, decisions, failures)
        decisions = [replace(decision, flipped=flips.get(decision.key)) for decision in decisions]
    return Outcome(case, tuple(decisions), tuple(problems), seconds if decisions else None)


def _flips(
    model: Model, case: Case, decisions: list[Decision], failures: RowFailures
) -> dict[str, bool]:
    """Whether each choice changes in reverse. A request of its own keeps this out of latency."""
    choices = [d for d in decisions if d.question.type == "choice" and len(d.probabilities) > 1]
    answers: Mapping[str, Any] = {}
    if choices:
        backwards = {choice.key: choice.question.reversed().given for choice in choices}
        with suppress(RequestError), failures.row():
            answers = replace(case.request, questions=backwards).ask(model)["answers"]
    return {
        choice.key: answers[choice.key]["choice"] != choice.answer
        for choice in choices
        if "choice" in answers.get(choice.key, ())
    }
