"""Watching a clip in which something always moves, at the cost of every pass that it takes.

The model's answers are replaced by a script, so that any weights meet the same events.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.errors import BackendError
from ..._core.types import Questions, Response
from ..._media import ImageInput, VideoInput
from ..._model import Model, ModelInfo
from ..._watch.events import Event
from ..._watch.rules import Rule
from ..._watch.watching import Watcher
from .results import STAGES, Run
from .workloads import CAMERA, LOOK_QUESTIONS, Request, frames

_LOOKS = 30
_VISIT = range(21, 43)  # the frames that hold a visitor, at two a second
_VISITED = ("q0", "q4")  # the rules that start and end with it


class _Scripted(Model):
    """Says yes if the newest frame bears the visitor's mark, after `answer` has done the work."""

    def __init__(self, info: ModelInfo, answer: Callable[[Request], object]) -> None:
        self.info, self._answer = info, answer

    def system_one(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: Sequence[ImageInput] | None = None,
        videos: Sequence[VideoInput] | None = None,
    ) -> Response:
        self._answer({"state": state, "questions": questions, "videos": videos})
        assert questions and videos
        video: Any = videos[0]
        is_visited = bool(video.frames[-1][0, 0, 0])
        return {
            "model": "scripted",
            "answers": {
                key: {"type": "noul", "noul": 0.9 if is_visited and key in _VISITED else 0.1}
                for key in questions
            },
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def close(self) -> None:
        pass


def watch_clip(info: ModelInfo, measure: Callable[[Request], Run], hold: int, *, lazy: bool) -> Run:
    """The cost of each second watched. Without lazy looks all are alike, so one is enough."""
    passes: list[Run] = []
    looks = _LOOKS if lazy else 1
    measured = _Scripted(info, lambda request: passes.append(measure(request)))
    events, seconds = _watch(measured, hold, looks, lazy=lazy)
    if refused := next((run for run in passes if run.refusal), None):
        return refused
    if events != _watch(_Scripted(info, id), hold, looks, lazy=False)[0]:
        raise BackendError("lazy looks changed the events; please report this")
    stages = {stage: sum(run.stages[stage] for run in passes) / looks for stage in STAGES}
    stages["decode"] += (seconds - sum(run.seconds for run in passes)) / looks
    flops = sum(run.flops or 0 for run in passes) // looks
    return Run(seconds / looks, stages, flops or None, units=looks)


def _watch(model: Model, hold: int, looks: int, *, lazy: bool) -> tuple[list[Event], float]:
    rules = {key: Rule(one["instructions"], hold=hold) for key, one in LOOK_QUESTIONS.items()}
    watcher, seconds = Watcher(model, rules, looks=not lazy), 0.0
    events: list[Event] = []
    for index, frame in enumerate(itertools.islice(frames(*CAMERA), 2 * looks + 2)):
        frame[:32, :32] = 255 * (index in _VISIT)
        start = time.perf_counter()
        events += watcher.push(frame, index / 2)
        seconds += time.perf_counter() - start
    return [event for event in events if event["event"] != "look"], seconds
