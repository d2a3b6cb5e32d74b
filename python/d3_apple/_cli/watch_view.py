"""A watch for people: a line for each event and, in a terminal, a live panel beneath them."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from rich.cells import cell_len
from rich.console import Group
from rich.live import Live
from rich.text import Text

from .._watch.events import Event, LookEvent
from .._watch.rules import Rule, describe, trigger_of
from .._watch.sinks import Sink
from .terminal import clock, console, printable

_HISTORY = 60
_LONGEST_NAME = 20
_LONGEST_BAR = 24
_STYLES = {"start": "bold yellow", "end": "cyan", "offline": "bold red", "online": "green"}
_STYLES |= {"blind": _STYLES["offline"], "sighted": _STYLES["online"]}


@dataclass
class _Track:
    rule: Rule
    history: deque[tuple[float, bool]] = field(default_factory=lambda: deque(maxlen=_HISTORY))
    active: bool = False
    known: bool = False  # Whether the last probability still says anything about now.


class View(Sink):
    takes_looks = True

    def __init__(self, source: str, model: str, rules: Mapping[str, Rule], looks: bool) -> None:
        self._source, self._model, self._print_looks = source, model, looks
        self._tracks = {name: _Track(rule) for name, rule in rules.items()}
        self._console = console()
        self._ascii = self._console.options.ascii_only
        self._name_width = min(max(cell_len(printable(name)) for name in rules), _LONGEST_NAME)
        self._status = Text("waiting for images", "dim")
        self._looks = self._skipped = self._still = 0
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if self._console.is_terminal and not self._console.is_dumb_terminal:
            self._live = Live(self.panel(), console=self._console, refresh_per_second=4)
            self._live.start(refresh=True)
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._live.stop()

    def send(self, event: Event) -> None:
        if event["event"] == "look":
            self._note_look(event)
        elif event["event"] == "start" or event["event"] == "end":
            track = self._tracks[event["rule"]]
            track.active = event["event"] == "start"
            if "reason" in event:  # It is asked no more.
                track.known = False
            else:
                track.history[-1] = event["probability"], track.active
            self._print(
                event,
                self._name(event["rule"]),
                f"{event['probability']:4.0%}",
                Text(
                    printable(event.get("saved") or event.get("reason") or describe(track.rule)),
                    "dim",
                ),
            )
        elif "source" in event:
            for track in self._tracks.values():
                track.known = False
            reason = printable(event.get("reason", ""))
            self._status = (
                Text(f"{event['event']}: {reason}", "red") if reason else Text("online", "green")
            )
            self._print(event, printable(self._source) + (f": {reason}" if reason else ""))
        if self._live:
            self._live.update(self.panel())

    def panel(self) -> Group:
        title = Text.assemble((printable(self._source), "bold"), "  ", self._status)
        lines = [Text(), title]
        for name, track in self._tracks.items():
            mark = ("-*" if self._ascii else "○●")[track.active]
            style = "bold yellow" if track.active else "bold"
            question = Text(printable(describe(track.rule)), "dim")
            lines += [Text(), Text.assemble((f"{mark} {printable(name)}  ", style), question)]
            lines.append(self._gauge(track))
        counts = [f"{self._looks:,} look{'s' * (self._looks != 1)}", f"{self._skipped:,} skipped"]
        counts += [f"{self._still:,} still"] * bool(self._still)
        lines += [Text(), Text(f"{printable(self._model)}: {', '.join(counts)}", "dim")]
        for line in lines:
            line.no_wrap, line.overflow = True, "crop" if self._ascii else "ellipsis"
        return Group(*lines)

    def _note_look(self, look: LookEvent) -> None:
        self._looks += 1
        self._skipped += look["skipped"]
        self._still += look["still"]
        self._status = Text(clock(look["time"]), "dim")
        if "age" in look:
            age = f"  frame age {look['age']:.2f} s"
            self._status = Text.assemble(("live", "green"), (age, "dim"))
        probabilities = look["probabilities"]
        for name, probability in probabilities.items():
            track = self._tracks[name]
            track.history.append((probability, track.active))
            track.known = True
        if self._print_looks:
            self._print(
                look, *(f"{printable(name)} {probabilities[name]:4.0%}" for name in probabilities)
            )

    def _gauge(self, track: _Track) -> Text:
        """A bar with a tick where the rule would next change, its figure, and the recent past."""
        full, empty, tick = "#.|" if self._ascii else "━─┃"
        width = max(4, min(_LONGEST_BAR, self._console.width // 3))
        probability = track.history[-1][0] if track.known else 0
        trigger = trigger_of(track.rule)
        threshold = min(width - 1, int((trigger.off if track.active else trigger.on) * width))
        gauge = Text("  ")
        for cell in range(width):
            filled = cell < round(probability * width)
            shape = tick if cell == threshold else full if filled else empty
            gauge.append(shape, _colour(track.active) if filled else "bright_black")
        gauge.append(f" {probability:4.0%}  " if track.known else "    ?  ", "bold")
        heights = "_.:-=+*#" if self._ascii else "▁▂▃▄▅▆▇█"
        room = max(1, self._console.width - gauge.cell_len - 1)
        for past, active in list(track.history)[-room:]:
            gauge.append(heights[min(7, int(past * 8))], _colour(active))
        return gauge

    def _name(self, name: str) -> Text:
        text = Text(printable(name), "bold")
        text.pad_right(max(0, self._name_width - text.cell_len))
        return text

    def _print(self, event: Event, *details: Text | str) -> None:
        kind = Text(f"{event['event']:7}", _STYLES.get(event["event"], "dim"))
        parts = (Text(clock(event["time"]), "dim"), kind, *map(Text.assemble, details))
        self._console.print(Text("  ").join(parts), soft_wrap=True)


def _colour(active: bool) -> str:
    return "yellow" if active else "cyan"
