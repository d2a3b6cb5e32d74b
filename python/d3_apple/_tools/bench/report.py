"""A benchmark's results as Markdown that is ready to paste, and as a chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._core.files import replacing
from .results import STAGES

_COLUMNS = (
    "workload",
    "runs on",
    "n",
    "p50",
    "p90",
    "vs first",
    *STAGES,
    "peak",
    "GFLOP",
    "of matmul",
)
_COLOURS = ("#2563eb", "#f59e0b", "#94a3b8", "#475569", "#10b981", "#a855f7", "#ef4444")


def markdown(report: Mapping[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    start = report["start"]
    rates: dict[str, float] = {}
    rows: list[Sequence[str]] = []
    refusals = []
    for workload, results in report["workloads"].items():
        first = next(iter(results.values())).get("p50")
        for label, result in results.items():
            if "refusal" in result:
                refusals.append(f"- {label} refused {workload}: {result['refusal']}")
                continue
            rows.append([workload, label, *_cells(result, first)])
            name = f"{label} ({result['dtype']})"
            rates[name] = max(rates.get(name, 0), result["matmul_rate"])
    return "\n".join(
        [
            f"- Model: {report['model']}",
            f"- Machine: {'; '.join(report['machine'].values())}",
            f"- Versions: {versions}",
            "- Matrix products, GFLOP/s: "
            + ", ".join(f"{name} {rate / 1e9:,.0f}" for name, rate in rates.items()),
            f"- Start: import {duration(start['import'])}, load {duration(start['load'])}, "
            f"load to first answer {duration(start['load_to_first_answer'])}",
            *refusals,
            "",
            *_table(rows),
        ]
    )


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.{1 if seconds >= 10 else 2}f} s"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def save_chart(report: Mapping[str, Any], path: Path) -> None:
    """A panel for each workload, since their times differ by a factor of a hundred."""
    from matplotlib.figure import Figure

    workloads = report["workloads"]
    labels = list(next(iter(workloads.values())))
    figure = Figure((8, 0.7 + len(workloads) * (0.4 + 0.2 * len(labels))), layout="constrained")
    panels = figure.subplots(len(workloads), squeeze=False)[:, 0]
    for axes, (workload, results) in zip(panels, workloads.items(), strict=True):
        seconds = [result.get("p50", 0) for result in results.values()]
        bars = axes.barh(labels, seconds, 0.75, color=_COLOURS)
        axes.bar_label(bars, [duration(s) if s else "refused" for s in seconds], padding=4, size=9)
        axes.set_title(workload, loc="left", size=10, weight="bold", pad=3)
        axes.set(xticks=[], xlim=(0, 1.12 * max(seconds) or 1))
        axes.invert_yaxis()
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    title = (
        f"Median time: {report['model']}\n{report['machine']['chip']}, {report['machine']['os']}"
    )
    figure.suptitle(title, size=10, parse_math=False)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)


def _cells(result: Mapping[str, Any], first: float | None) -> list[str]:
    counted = result["flops"] is not None
    return [
        str(result["runs"]),
        duration(result["p50"]),
        duration(result["p90"]),
        f"{result['p50'] / first:.2f}x" if first else "",
        *(duration(result["stages"][stage]) for stage in STAGES),
        f"{result['peak_bytes'] / 1e9:.2f} GB",
        f"{result['flops'] / 1e9:,.{0 if result['flops'] > 1e10 else 2}f}" if counted else "",
        f"{result['share_of_matmul_rate']:.0%}" if counted else "",
    ]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(3, *map(len, column)) for column in zip(_COLUMNS, *rows, strict=True)]
    rule = ["-" * width if n < 2 else "-" * (width - 1) + ":" for n, width in enumerate(widths)]

    def line(cells: Sequence[str]) -> str:
        placed = enumerate(zip(cells, widths, strict=True))
        return f"| {' | '.join(c.ljust(w) if n < 2 else c.rjust(w) for n, (c, w) in placed)} |"

    return [line(row) for row in (_COLUMNS, rule, *rows)]
