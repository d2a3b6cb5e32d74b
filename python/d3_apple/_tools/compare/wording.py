"""Our prompts against those that a checkpoint's own code words. This runs that code."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path

from ..._core.errors import RequestError
from ..._core.limits import Limits
from ..._core.questions import parse_question
from ..._host.prompts.snapshot import SnapshotWording
from ..._host.prompts.template import AFTER_STATE, OwnWording
from .cases import Case

_BEFORE, _AFTER = 15, 25


def misworded(
    cases: Sequence[Case], folder: Path, codes: Sequence[str], limits: Limits
) -> list[str]:
    """For each prompt that differs, the place where it starts to."""
    wordings, found = (OwnWording(codes), SnapshotWording(folder, codes)), []
    for case in cases:
        for key, given in case.questions.items():
            question, place = parse_question(given, limits), f"{case.name}, {key}"
            try:
                ours, theirs = (
                    wording.state_block(case.state) + AFTER_STATE + wording.question_block(question)
                    for wording in wordings
                )
            except RequestError as error:
                found.append(f"{place}: the checkpoint's code refuses it ({error})")
                continue
            if ours != theirs:
                same = len(list(takewhile(bool, map(eq, ours, theirs))))
                near = slice(max(0, same - _BEFORE), same + _AFTER)
                found.append(f"{place}: {ours[near]!r} for the checkpoint's {theirs[near]!r}")
    return found
