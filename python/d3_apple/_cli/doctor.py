"""`d3 doctor`: a report on this machine that is fit to paste into a bug report."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Exit, Option

from .options import Json
from .terminal import console, print_json, printable

if TYPE_CHECKING:
    from rich.console import Console

    from .._tools.doctor.checks import Result

_STYLES = {"pass": "green", "fail": "bold red", "skip": "yellow"}
_NAME_WIDTH = 32


def doctor(
    model: Annotated[
        str | None, Option("--model", "-m", help="Also check this checkpoint or bundle.")
    ] = None,
    compute_units: Annotated[
        str | None, Option(help="On Core ML: CPU_AND_GPU, CPU_ONLY, CPU_AND_NE or ALL.")
    ] = None,
    json: Json = False,
) -> None:
    """Check each backend, precision and fast path on this machine, offline."""
    from .._backends.coreml import COMPUTE_UNITS
    from .._tools.compare.targets import use_full_float32
    from .._tools.doctor.examination import examine, facts
    from .._tools.doctor.own_model import find_offline

    if compute_units is not None and compute_units.upper() not in COMPUTE_UNITS:
        raise BadParameter(f"choose from {', '.join(COMPUTE_UNITS)}", param_hint="--compute-units")
    use_full_float32()
    folder = None if model is None else find_offline(model)
    screen, machine, results = console(), facts(), []
    if not json:
        _show_machine(screen, machine)
    for result in examine(folder, compute_units):
        results.append(result)
        if not json:
            _show_result(screen, result)
    counts = Counter(result.status for result in results)
    if json:
        checks = list(map(vars, results))
        print_json({"healthy": not counts["fail"], "machine": machine, "checks": checks})
    else:
        screen.print(
            f"\n{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} skipped"
        )
    if counts["fail"]:
        raise Exit(1)


def _show_machine(screen: "Console", machine: dict[str, Any]) -> None:
    shown = machine | {
        "versions": ", ".join(map(" ".join, machine["versions"].items())),
        "cached": ", ".join(machine["cached"]) or "no models",
    }
    for name, value in shown.items():
        screen.print(f"{name:<10}{printable(value)}", soft_wrap=True)
    screen.line()


def _show_result(screen: "Console", result: "Result") -> None:
    screen.print(result.status.upper(), style=_STYLES[result.status], end="  ")
    screen.print(f"{result.name:<{_NAME_WIDTH}}{printable(result.detail)}", soft_wrap=True)
    if result.remedy:
        screen.print(
            f"{'':<6}{'  remedy':<{_NAME_WIDTH}}{printable(result.remedy)}", soft_wrap=True
        )
