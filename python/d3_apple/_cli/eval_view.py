"""An evaluation's results for people, in a terminal or a pipe."""

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from .._tools.evaluation.figures import Figures
from .._tools.evaluation.formatting import (
    advice,
    clock,
    counted,
    figure_cells,
    number,
    percent,
    trial_cells,
    unanswered,
    weakest,
)
from .._tools.evaluation.run import Run
from .._tools.evaluation.summary import CaseSummary, QuestionSummary
from .._tools.evaluation.tuning import RuleSummary
from .terminal import printable

_MOST_GROUPS = 24
_MOST_OPTIONS = 6
_MOST_MISTAKES = 8
_LONGEST_NAME = 20


def show_run(console: Console, run: Run) -> None:
    rows = counted(run.rows, "row")
    scope = f"{run.rows_done:,} of {rows}" if run.stopped else rows
    print_heading(console, run.file, f"{scope}, {run.model} on {run.backend}")
    if isinstance(run.results, CaseSummary):
        _show_cases(console, run.results)
        return
    for name, rule in run.results.rules.items():
        _show_rule(console, name, rule)
    if gate := run.results.gate:
        console.line()
        print_heading(console, "The motion gate", "against the same watch without it")
        console.print(gate.in_words())
        for one in gate.mistakes[:_MOST_MISTAKES]:
            place = f"row {one['row']}, {clock(one['start'])}"
            console.print(f"{place}: {printable(one['rule'])} {one['kind']}", style="dim")
    if lost := len(run.results.problems):
        console.print(f"\n{counted(lost, 'clip')} could not be watched; spans there are misses.")


def _show_cases(console: Console, summary: CaseSummary) -> None:
    console.line()
    for name, value, note in _headlines(summary):
        line = Text.assemble(f"{name:<18}", (f"{value:>9}  ", "bold cyan"), (note, "dim"))
        console.print(line, soft_wrap=True)
    questions = summary.by_question
    _show_groups(console, "Question", questions)
    _show_groups(console, "Tag", summary.tags)
    for key in weakest(questions, _MOST_GROUPS):
        _show_confusion(console, key, summary.questions[key])


def _headlines(summary: CaseSummary) -> list[tuple[str, str, str]]:
    all_ = summary.overall
    right = f"{all_.right:,} of {counted(all_.decisions, 'decision')}"
    if all_.accuracy_interval:
        right += " (95% interval {:.1%} to {:.1%})".format(*all_.accuracy_interval)
    lines = [("Accuracy", percent(all_.accuracy), right)]
    if all_.refused or all_.unreadable:
        lost = f"without the {unanswered(all_)}, which count as wrong above"
        lines.append(("  when answered", percent(all_.answered_accuracy), lost))
    lines.append(("Brier score", number(all_.brier), "0 is best, 2 is worst"))
    if all_.kl is not None:
        soft = f"against the labels' probabilities; KL {all_.kl:.3f}"
        lines.append(("  soft", number(all_.soft_brier), soft))
    lines.append(("Calibration error", number(all_.calibration_error), "over ten equal bins"))
    if all_.reversed:
        flips = f"{all_.flips:,} of {counted(all_.reversed, 'choice')} changed in reverse order"
        lines.append(("Flip rate", percent(all_.flip_rate), flips))
    if times := summary.latency_ms:
        spread = f"median; p90 {times['p90']:,.0f} ms, longest {times['max']:,.0f} ms"
        lines.append(("Latency", number(times["median"], 0, " ms"), spread))
    if summary.unlabelled:
        lines.append(("Unlabelled", f"{summary.unlabelled:,}", "not asked, and not counted"))
    return lines


def _show_groups(console: Console, kind: str, groups: Mapping[str, Figures]) -> None:
    if cells := {name: figure_cells(groups[name]) for name in weakest(groups, _MOST_GROUPS)}:
        rows = [[name, *row.values()] for name, row in cells.items()]
        print_table(console, [kind, *next(iter(cells.values()))], rows)
    if rest := len(groups) - len(cells):
        console.print(f"and {rest:,} more that did no worse (--json has them)", style="dim")


def _show_confusion(console: Console, key: str, question: QuestionSummary) -> None:
    names = question.options
    if 0 < len(names) <= _MOST_OPTIONS:
        rows = [
            [label, *(f"{question.confusion[label].get(answer, 0):,}" for answer in names)]
            for label in names
            if label in question.confusion
        ]
        console.line()
        print_heading(console, key, "labels down, answers across")
        print_table(console, ["", *names], rows, gap=False)
    elif mix_ups := question.mix_ups(_MOST_MISTAKES):
        console.line()
        print_heading(console, key, "commonest mistakes")
        rows = [[label, answer, f"{count:,}"] for label, answer, count in mix_ups]
        print_table(console, ["Label", "Answer", "Times"], rows, gap=False)


def _show_rule(console: Console, name: str, rule: RuleSummary) -> None:
    console.line()
    print_heading(console, name, f"{rule.question}  {clock(rule.current.seconds)} of video")
    trials = {"As written": rule.current, "Suggested": rule.suggested}
    columns = {title: trial_cells(trial) for title, trial in trials.items() if trial}
    names = columns["As written"]
    rows = [[name, *(cells[name] for cells in columns.values())] for name in names]
    print_table(console, ["", *columns], rows, gap=False)
    mistakes = rule.mistakes()
    for mistake in mistakes[:_MOST_MISTAKES]:
        when = f"{clock(mistake['start'])} to {clock(mistake['end'])}"
        console.print(f"row {mistake['row']}, {when}: {mistake['kind']}", style="dim")
    if (rest := len(mistakes) - _MOST_MISTAKES) > 0:
        console.print(f"and {rest:,} more (--json has them)", style="dim")
    console.print(advice(rule.current, rule.suggested))


def print_heading(console: Console, title: str, note: str) -> None:
    line = Text.assemble((printable(title), "bold"), "  ", (printable(note), "dim"))
    console.print(line, soft_wrap=True)


def print_table(
    console: Console, header: Sequence[str], rows: Sequence[Sequence[str]], *, gap: bool = True
) -> None:
    # Long names wrap; cut short, two of them could read the same.
    columns = (
        Column(
            printable(title),
            justify="right" if place else "left",
            overflow="fold",
            max_width=_LONGEST_NAME * (1 if place else 2),
        )
        for place, title in enumerate(header)
    )
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*map(printable, row))
    if gap:
        console.line()
    console.print(table)
