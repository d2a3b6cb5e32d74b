"""An image of a recording's probabilities and events, with a strip for each rule."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from ..._core.errors import D3Error, RequestError
from ..._core.files import replacing, writable_folder
from ..events import Event
from ..rules import Rule, describe, trigger_of
from . import Sink

try:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import MultipleLocator
except ImportError as error:
    raise D3Error("--plot needs the eval extra: pip install 'd3-apple[eval]'") from error

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.typing import RcKeyType

_FORMATS = (".png", ".svg", ".pdf")
_Point = tuple[float, float]  # a time and a probability

_MOST_STRIPS = 64
_INK, _FAINT, _LINE, _ACTIVE = "#1f2937", "#6b7280", "#0e7490", "#f59e0b"
_STYLE: "dict[RcKeyType, object]" = {
    "text.parse_math": False,  # A question may hold dollar signs.
    "font.size": 9,
    "text.color": _INK,
    "axes.edgecolor": "#d1d5db",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
    "ytick.major.size": 0,
}


class Plot(Sink):
    name = "the plot"
    takes_looks = True

    def __init__(self, path: Path, title: str, rules: Mapping[str, Rule]) -> None:
        if path.suffix.lower() not in _FORMATS or path.is_dir():
            raise RequestError(f"--plot takes a file ending in {', '.join(_FORMATS)}, not {path}")
        if len(rules) > _MOST_STRIPS:
            raise RequestError(f"--plot draws up to {_MOST_STRIPS} rules, not {len(rules)}")
        self._path = writable_folder(path.parent) / path.name
        self._title, self._rules = title, rules
        self._seconds: float | None = None  # the time of the last look
        self._looks: dict[str, list[_Point]] = {name: [] for name in rules}
        self._changes: dict[str, list[_Point]] = {name: [] for name in rules}

    def send(self, event: Event) -> None:
        if event["event"] == "look":
            for name, probability in event["probabilities"].items():
                self._looks[name].append((event["time"], probability))
            self._seconds = event["time"]
        elif event["event"] == "start" or event["event"] == "end":
            self._changes[event["rule"]].append((event["time"], event["probability"]))

    def __exit__(self, *error: object) -> None:
        """Write the image, unless there has been no look to draw."""
        if self._seconds is not None:
            with rc_context(_STYLE), warnings.catch_warnings(), replacing(self._path) as draft:
                warnings.filterwarnings("ignore", "Glyph .* missing")
                self.figure().savefig(draft, dpi=160)

    def figure(self) -> Figure:
        figure = Figure((10, 0.7 + 1.6 * len(self._rules)), layout="constrained")
        figure.get_layout_engine().set(w_pad=0.15, h_pad=0.08)  # type: ignore[union-attr,call-arg]
        figure.suptitle(self._title, x=0.015, ha="left", fontsize=13, fontweight="bold")
        strips = figure.subplots(len(self._rules), sharex=True, squeeze=False)[:, 0]
        for strip, name in zip(strips, self._rules, strict=True):
            self._draw(strip, name)
        strips[-1].set_xlim(0, max(self._seconds or 0, 1))
        strips[-1].xaxis.set_major_locator(_clock_ticks(self._seconds or 0))
        strips[-1].xaxis.set_major_formatter(lambda time, _: f"{time // 60:.0f}:{time % 60:02.0f}")
        return figure

    def _draw(self, strip: "Axes", name: str) -> None:
        starts, ends = self._changes[name][::2], self._changes[name][1::2]
        for (start, _), (end, _) in zip(starts, [*ends, (self._seconds or 0, 0)], strict=False):
            strip.axvspan(start, end, color=_ACTIVE, alpha=0.2, linewidth=0)
        trigger = trigger_of(self._rules[name])
        for label, level, side in ("on", trigger.on, "bottom"), ("off", trigger.off, "top"):
            strip.axhline(level, color=_FAINT, linewidth=0.6, linestyle=(0, (4, 4)))
            place = strip.get_yaxis_transform()
            strip.text(1.005, level, f"{label} {level:g}", transform=place, va=side, color=_FAINT)
        strip.plot(*_axes(self._looks[name]), color=_LINE, linewidth=1.6)
        for label, points, face in ("start", starts, _ACTIVE), ("end", ends, "white"):
            style: dict[str, Any] = {"mfc": face, "mec": _INK, "markersize": 6, "clip_on": False}
            strip.plot(*_axes(points), "o", label=label, **style)
        strip.set(ylim=(-0.06, 1.06), yticks=(0, 1))
        heading = shorten(f"{name}:  {describe(self._rules[name])}", 110, placeholder=" ...")
        strip.set_title("".join(filter(str.isprintable, heading)), loc="left", fontsize=10)
        count = f"{len(starts)} start{'' if len(starts) == 1 else 's'}"
        strip.set_title(count, loc="right", fontsize=9, color=_FAINT)
        if name == next(iter(self._rules)):
            strip.figure.legend(loc="upper right", ncols=2, frameon=False, handletextpad=0)


def _axes(points: list[_Point]) -> tuple[list[float], list[float]]:
    return [time for time, _ in points], [probability for _, probability in points]


def _clock_ticks(seconds: float) -> MultipleLocator:
    steps = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)
    fitting = (step for step in steps if seconds / step <= 12)
    return MultipleLocator(next(fitting, 3600 * (1 + seconds // (12 * 3600))))
