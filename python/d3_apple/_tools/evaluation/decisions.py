"""Asking a model the cases, and pairing its answers with the labels."""

import itertools
import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from ..._ahead import ask_ahead
from ..._core.errors import RequestError
from ..._core.questions import Question
from ..._model import Model
from ..tables.failures import RowFailures
from ..tables.request import Request
from .cases import Case, Label, Problem, first_likeliest, option_names, option_probabilities

# The "answers", those to the "reversed" choices and the "seconds" taken; or else an "error".
Reply: TypeAlias = dict[str, Any]

_TIMED_AT_A_SERVER = 5


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class Outcome:
    """Every labelled question of the case is in one decision or one problem."""

    case: Case
    decisions: tuple[Decision, ...]
    problems: tuple[Problem, ...]
    seconds: float | None = None


def replies(
    model: Model, cases: Iterable[Case], failures: RowFailures, *, flip: bool
) -> Generator[Reply, None, None]:
    """One for each case. Only a request that runs alone is timed; at a server, few do."""
    cases, timed = iter(cases), 0
    for case in cases:
        asks = [partial(request.ask, model) for request in _requests(case, flip)]
        yield _reply(asks, failures, is_timed=True)
        timed += bool(asks)
        if timed == _TIMED_AT_A_SERVER and model.backend == "remote":
            break
    planned, ahead = itertools.tee(_requests(case, flip) for case in cases)
    with closing(ask_ahead(model, itertools.chain.from_iterable(ahead), vars)) as asked:
        for requests in planned:
            futures = [future for _, future in itertools.islice(asked, len(requests))]
            yield _reply([future.result for future in futures], failures, is_timed=False)


def _requests(case: Case, flip: bool) -> list[Request]:
    """The case's own, and then one for its choices in reverse, which stays out of latency."""
    backwards = {
        key: question.reversed().given
        for key, (question, _) in case.labelled.items()
        if flip and question.type == "choice" and len(question.keys) > 1
    }
    requests = case.request, replace(case.request, questions=backwards)
    return [request for request in requests if request.questions]


def _reply(asks: Sequence[Callable[[], Any]], failures: RowFailures, *, is_timed: bool) -> Reply:
    if not asks:
        return {"answers": {}}
    started = time.perf_counter()
    try:
        with failures.row():
            reply = {"answers": asks[0]()["answers"]}
    except RequestError as error:
        return {"error": str(error)}
    reply["seconds"] = time.perf_counter() - started if is_timed else None
    for ask in asks[1:]:
        with suppress(RequestError), failures.row():
            reply["reversed"] = ask()["answers"]
    return reply


def outcome_of(case: Case, reply: Mapping[str, Any]) -> Outcome:
    if "error" in reply:
        refusal = Problem(case.origin, "refused", reply["error"], tuple(case.labelled))
        return Outcome(case, (), (*case.problems, refusal))
    decisions, problems = [], list(case.problems)
    for key in case.request.questions:
        (question, label), answer = case.labelled[key], reply["answers"][key]
        if "error" in answer:
            message = f"question {key!r}: {answer['message']}"
            problems.append(Problem(case.origin, "refused", message, (key,)))
            continue
        decision = Decision(case, key, question, label, option_probabilities(question, answer))
        if "choice" in (backwards := reply.get("reversed", {}).get(key, {})):
            decision = replace(decision, flipped=backwards["choice"] != decision.answer)
        decisions.append(decision)
    return Outcome(case, tuple(decisions), tuple(problems), reply["seconds"] if decisions else None)
