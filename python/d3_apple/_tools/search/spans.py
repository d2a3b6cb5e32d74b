"""A stretch of one file in which a rule holds, and what a search makes of a watch's rules."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ..._watch.rules import Rule
from ..._watch.settings import Settings
from ..._watch.trigger import TOLERANCE

FIELDS = ("file", "rule", "start", "end", "probability")


@dataclass(frozen=True)
class Span:
    """From the first frame that shows it to the first that does not, in seconds."""

    file: str
    rule: str
    start: float
    end: float
    probability: float  # the highest of its looks
    thumbnail: str = field(repr=False)  # a data URL

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def as_row(self) -> dict[str, str | float]:
        return {name: getattr(self, name) for name in FIELDS}


def timecode(seconds: float) -> str:
    """As a player shows it, with tenths: 1:02:03.5."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


def looks_per_frame(settings: Settings) -> int:
    """How many windows each frame is in, away from a file's two ends."""
    return max(1, int(settings.window / settings.step + TOLERANCE))


def held_by_one_frame(rule: Rule, settings: Settings) -> Rule:
    """For a bare question, whose hold nobody chose: a long step must not hide a short event."""
    return replace(rule, hold=min(rule.hold, looks_per_frame(settings)))


def unthrottled(rule: Rule) -> Rule:
    """Without what spares a live watch alarms and questions, but would hide or delay a span."""
    return replace(rule, cooldown=0, every=None, when=None)


class Dependents:
    """Gives `when` its meaning afterwards: such a rule's spans are cut to those of the other."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._parents = {name: rule.when for name, rule in rules.items() if rule.when}
        # For each such rule, its own spans and its parent's that may yet overlap a later one.
        self._waiting = {name: (deque[Span](), deque[Span]()) for name in self._parents}

    def add(self, span: Span) -> Iterator[Span]:
        """Take a rule's next span, and give all that are now certain."""
        if span.rule in self._parents:
            self._waiting[span.rule][0].append(span)
            yield from self._overlaps(span.rule)
        else:
            yield from self._certain(span)

    def _certain(self, span: Span) -> Iterator[Span]:
        yield span
        for name, parent in self._parents.items():
            if parent == span.rule:
                self._waiting[name][1].append(span)
                yield from self._overlaps(name)

    def _overlaps(self, name: str) -> Iterator[Span]:
        own, parents = self._waiting[name]
        while own and parents:
            span, parent = own[0], parents[0]
            (own if span.end <= parent.end else parents).popleft()
            start, end = max(span.start, parent.start), min(span.end, parent.end)
            if start < end:
                seen = min(span, parent, key=lambda one: one.seconds).thumbnail
                yield from self._certain(replace(span, start=start, end=end, thumbnail=seen))
