"""Prompts worded by a checkpoint's own `d3_format.py` and `d3_runtime.py`. This runs its code."""

import sys
import types
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._core.cores import fork_safe_lock
from ..._core.errors import CheckpointError, RequestError
from ..._core.questions import Question
from .template import AFTER_STATE, OwnTemplate

_MODULES = ("d3_format", "d3_runtime")
CODE_FILES = tuple(f"{name}.py" for name in _MODULES)
_PROBE = {"type": "noul", "instructions": "?"}
_QUESTION_HEADING = "Question:\n"
_importing = fork_safe_lock()


def has_prompt_code(folder: Path) -> bool:
    return all((folder / name).is_file() for name in CODE_FILES)


def import_snapshot(folder: Path) -> dict[str, types.ModuleType]:
    """The snapshot's modules by name, kept out of `sys.modules` so that snapshots cannot mix."""
    modules = {name: types.ModuleType(name) for name in _MODULES}
    with _importing:
        displaced = {name: sys.modules[name] for name in _MODULES if name in sys.modules}
        sys.modules.update(modules)
        try:
            for name, module in modules.items():
                path = folder / f"{name}.py"
                # The runtime tries relative imports first, which warn if the package is unknown.
                module.__file__, module.__package__ = str(path), ""
                exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
        except Exception as error:
            raise CheckpointError(f"{path} failed to import: {error!r}") from error
        finally:
            for name in _MODULES:
                sys.modules.pop(name, None)
            sys.modules.update(displaced)
    return modules


class SnapshotTemplate(OwnTemplate):
    """Cuts the snapshot's whole user turn into the two blocks, by rendering each with a probe.

    A target's block stays ours: snapshots word it in another module, which is never run.
    """

    def __init__(self, folder: Path, codes: Sequence[str], *, has_header: bool = False) -> None:
        self._modules = import_snapshot(folder)
        super().__init__(list(codes))
        self._unusable = f"the prompt code in {folder} is of a kind this release cannot use"
        try:
            probe = self._user_turn(None, _PROBE)
            if has_header:
                self._user_turn(None, _PROBE, [self._rendered(_PROBE)])
        except Exception as error:
            raise CheckpointError(f"{self._unusable}: {error!r}") from error
        state, heading, question = probe.partition(AFTER_STATE + _QUESTION_HEADING)
        if not heading:
            raise CheckpointError(f"{self._unusable}: no question follows the state")
        self._probe_state, self._probe_question = state + AFTER_STATE, heading + question

    def state_block(self, state: object, header: Sequence[Question] = ()) -> str:
        listed = []
        for question in header:
            with suppress(TypeError, ValueError):  # It fails by itself, and is not listed.
                listed.append(self._rendered(question.given))
        turn = self._user_turn(state, _PROBE, listed)
        if not turn.endswith(self._probe_question):
            raise CheckpointError(f"{self._unusable}: the state changes the question's text")
        return turn.removesuffix(self._probe_question)

    def question_block(self, question: Question) -> str:
        turn = self._user_turn(None, question.given)
        if not turn.startswith(self._probe_state + _QUESTION_HEADING):
            raise CheckpointError(f"{self._unusable}: the question changes the state's text")
        return turn.removeprefix(self._probe_state)

    def _rendered(self, question: Mapping[str, Any]) -> object:
        return self._modules["d3_runtime"].normalize_question(question).rendered

    def _user_turn(
        self, state: object, question: Mapping[str, Any], header: Sequence[object] = ()
    ) -> str:
        more = [header] if header else []  # Older code has no such argument.
        try:
            rendered = self._rendered(question)
            return str(self._modules["d3_format"].user_prompt(state, rendered, self._codes, *more))
        except (TypeError, ValueError) as error:
            raise RequestError(str(error)) from error
