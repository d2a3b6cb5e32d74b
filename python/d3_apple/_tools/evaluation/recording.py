"""Looking at a clip once, and keeping each look's probabilities to replay through the rules."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace

from ..._core.errors import RequestError
from ..._model import Model
from ..._watch.rules import Rule
from ..._watch.settings import TIMEOUT, Settings
from ..._watch.watching import events_of
from .clips import Clip
from .problems import Problem


@dataclass
class Recording:
    """It fills as the model looks, so a run that is stopped keeps what it has seen."""

    clip: Clip
    looks: dict[str, list[tuple[float, float]]] = field(default_factory=dict)  # time, probability
    seconds: float = 0
    finished: bool = False
    refusal: Problem | None = None

    @property
    def problems(self) -> tuple[Problem, ...]:
        return (self.refusal,) if self.refusal else self.clip.problems

    def record(
        self, model: Model, rules: Mapping[str, Rule], settings: Settings
    ) -> Iterator[float]:
        """Watch the clip as `d3 watch` would, and yield the seconds seen after each look."""
        if file := self.clip.file:
            scored = {name: rule for name, rule in rules.items() if name in self.clip.spans}
            events = events_of(model, file, scored, replace(settings, looks=True), TIMEOUT)
            try:
                with closing(events):
                    for event in events:
                        if event["event"] == "look":
                            for name, chance in event["probabilities"].items():
                                self.looks.setdefault(name, []).append((event["time"], chance))
                            self.seconds = event["time"] + 1 / settings.rate
                            yield self.seconds
            except RequestError as error:
                self.refusal = Problem(self.clip.origin, "refused", str(error), tuple(scored))
        self.finished = True
