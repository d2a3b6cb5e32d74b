"""Answers for people: a bar for each option in a terminal, and the same figures in a pipe."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from .._core.questions import as_text, probabilities_of
from .._core.targets import EDGES, TARGET_TYPES
from .terminal import printable

if TYPE_CHECKING:
    from .._core.types import Response

_MOST_OPTIONS = 12
_LONGEST_LABEL = 32
_LONGEST_BAR = 32
_MARGINS = len("  ") + len("  ") + len("  100.0%")


def show_answers(console: Console, response: "Response", questions: Mapping[str, Any]) -> None:
    """Print each question that was answered. The caller reports those that failed."""
    answers = {key: answer for key, answer in response["answers"].items() if "error" not in answer}
    options = {
        key: _options(answer)
        for key, answer in answers.items()
        if answer["type"] not in TARGET_TYPES
    }
    widest = max((cell_len(label) for rows in options.values() for label, _ in rows), default=0)
    label_width = min(widest, _LONGEST_LABEL, console.width // 3)
    for number, (key, answer) in enumerate(answers.items()):
        if number:
            console.line()
        instructions = questions[key].get("instructions")
        heading = Text.assemble((f"{printable(key)}: ", "dim"))
        if instructions:
            heading.append(f"{printable(' '.join(as_text(instructions).split()))}  ", "bold")
        console.print(heading.append(printable(verdict(answer)), "bold cyan"), soft_wrap=True)
        if key in options:
            _show_options(console, options[key], label_width)
        else:
            _show_boxes(console, answer)


def verdict(answer: Mapping[str, Any]) -> str:
    """The answer in a few words."""
    if answer["type"] == "box":
        return f"{answer['confidence']:.0%} confident"
    if answer["type"] == "track":
        seen = sum(point["visible"] >= 0.5 for point in answer["track"])
        return f"in view {seen} of {len(answer['track'])} times"
    if answer["type"] != "score":
        return likeliest(answer)
    return f"{likeliest(answer)} (score {answer['score']:.2f} of {len(answer['legend']) - 1})"


def likeliest(answer: Mapping[str, Any]) -> str:
    """The most probable option's name: "yes" or "no", a choice's key, or a score's level."""
    return max(_named(answer), key=lambda option: option[1])[0]


def _named(answer: Mapping[str, Any]) -> list[tuple[str, float]]:
    probabilities = probabilities_of(answer)
    if answer["type"] == "noul":
        return [("yes", probabilities["true"]), ("no", probabilities["false"])]
    names = answer.get("legend", {})
    return [(names.get(key, key), probability) for key, probability in probabilities.items()]


def _options(answer: Mapping[str, Any]) -> list[tuple[str, float]]:
    return [(printable(name), probability) for name, probability in _named(answer)]


def _show_options(console: Console, options: list[tuple[str, float]], label_width: int) -> None:
    rest: list[tuple[str, float]] = []
    if console.is_terminal and len(options) > _MOST_OPTIONS:
        ranked = sorted(options, key=lambda option: -option[1])
        options, rest = ranked[: _MOST_OPTIONS - 2], ranked[_MOST_OPTIONS - 2 :]
    best = max(options, key=lambda option: option[1])
    bar_width = max(0, min(_LONGEST_BAR, console.width - label_width - _MARGINS))
    for option in options:
        name, probability = option
        label = Text(name, "bold" if option is best else "")
        figure = (f"  {probability:6.1%}", "bold" if option is best else "dim")
        if console.is_terminal:
            label.truncate(label_width, overflow="ellipsis", pad=True)
            bar = _bar(probability, bar_width, option is best, console.options.ascii_only)
            console.print(Text.assemble("  ", label, "  ", bar, figure), soft_wrap=True)
        else:
            console.print(Text.assemble(figure, "  ", label), soft_wrap=True)
    if rest:
        share = math.fsum(probability for _, probability in rest)
        console.print(f"  and {len(rest)} more, {share:.1%} in all (--json has them)", style="dim")


def _show_boxes(console: Console, answer: Mapping[str, Any]) -> None:
    forms = {"time": ".2f", **dict.fromkeys(EDGES, ".3f"), "confidence": ".1%", "visible": ".1%"}
    rows = [{**point, **point["box"]} for point in answer.get("track", [answer])]
    widths = {name: max(len(name), 6) + 2 for name in forms if any(name in row for row in rows)}
    console.print("".join(map(str.rjust, widths, widths.values())), style="dim", soft_wrap=True)
    for row in rows:
        line = "".join(f"{row[name]:{width}{forms[name]}}" for name, width in widths.items())
        console.print(Text(line, "dim" if row.get("visible", 1) < 0.5 else ""), soft_wrap=True)


def _bar(probability: float, width: int, is_best: bool, ascii_only: bool) -> Text:
    """The filled part differs from the track in shape too, so the bar reads without colour."""
    full, half, track = "#-." if ascii_only else "━╸─"
    cells, odd = divmod(round(probability * width * 2), 2)
    filled = full * cells + half * odd
    return Text.assemble(
        (filled, "cyan" if is_best else ""), (track * (width - len(filled)), "bright_black")
    )
