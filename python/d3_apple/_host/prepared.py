"""A request that is ready for the model: its prompts, grouped by what they share."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from .._core.questions import Question
from .._core.targets import Target
from .._core.types import FailedAnswer, Ints
from .._media.visuals import FramePair, Visual
from .prompts.builder import Prefix


@dataclass(frozen=True, eq=False)
class Scene:
    """The media and state that some prompts begin with. Most requests have only one."""

    prefix: Prefix
    visuals: Sequence[Visual]
    is_window: bool = False  # whether its video is one stretch of the request's

    @property
    def pairs(self) -> list[FramePair]:
        return [pair for visual in self.visuals for pair in visual.pairs]


@dataclass(frozen=True)
class Asked:
    """A question that will run.

    A choice's second suffix, if any, has its options reversed. A target has one for each moment.
    """

    question: Question | Target
    suffixes: tuple[Ints, ...]
    reads: tuple[int, ...]  # the tokens whose states hold the answer, from the prompt's end
    scenes: tuple[Scene, ...] = ()  # one for each suffix, unless all follow the request's own
    moments: tuple[float, ...] = ()


@dataclass(frozen=True)
class Prepared:
    """The questions are in the order given."""

    questions: Mapping[str, Asked | FailedAnswer] = field(default_factory=dict)
    scene: Scene | None = None  # with all the request's media; None when no question follows it
    temperature: float = 1
    seconds: dict[str, float] = field(default_factory=dict)

    @cached_property
    def asked(self) -> dict[str, Asked]:
        return {key: item for key, item in self.questions.items() if isinstance(item, Asked)}

    @property
    def failed(self) -> dict[str, FailedAnswer]:
        return {key: item for key, item in self.questions.items() if not isinstance(item, Asked)}

    @property
    def prefix(self) -> Prefix | None:
        return self.scene.prefix if self.scene else None

    @property
    def visuals(self) -> list[Visual]:
        return [visual for scene in self.passes for visual in scene.visuals]

    @property
    def pairs(self) -> list[FramePair]:
        return [pair for scene in self.passes for pair in scene.pairs]

    @cached_property
    def tail(self) -> int:
        """How many of each prompt's last tokens the answers need."""
        return max((-min(asked.reads) for asked in self.asked.values()), default=1)

    def prompts(self, asked: Asked) -> list[tuple[Scene, Ints]]:
        if asked.scenes:
            return list(zip(asked.scenes, asked.suffixes, strict=True))
        assert self.scene is not None
        return [(self.scene, suffix) for suffix in asked.suffixes]

    @cached_property
    def passes(self) -> dict[Scene, list[Ints]]:
        """Each scene's distinct suffixes."""
        found: dict[Scene, dict[bytes, Ints]] = {}
        for asked in self.asked.values():
            for scene, suffix in self.prompts(asked):
                found.setdefault(scene, {})[suffix.tobytes()] = suffix
        return {scene: list(suffixes.values()) for scene, suffixes in found.items()}

    def prompt_lengths(self) -> list[int]:
        passes = self.passes.items()
        return [len(scene.prefix.ids) + len(ids) for scene, suffixes in passes for ids in suffixes]

    @cached_property
    def tokens(self) -> int:
        return sum(self.prompt_lengths())

    @property
    def tokens_for_limit(self) -> int:
        """A window counts once, or a few tracks of one video would use up `request_tokens`."""
        windows = [(scene, ids) for scene, ids in self.passes.items() if scene.is_window]
        return self.tokens - sum(len(scene.prefix.ids) * (len(ids) - 1) for scene, ids in windows)

    def token_ids(self, key: str) -> list[int]:
        """The whole of a question's first prompt."""
        scene, suffix = self.prompts(self.asked[key])[0]
        return [*scene.prefix.ids.tolist(), *suffix.tolist()]

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - start
