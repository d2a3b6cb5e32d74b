"""Results in the words and cells that the terminal and the report share."""

from collections.abc import Mapping

from .figures import Figures
from .tuning import Trial


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def number(value: float | None, places: int = 3, unit: str = "") -> str:
    return "-" if value is None else f"{value:,.{places}f}{unit}"


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unanswered(figures: Figures) -> str:
    counts = {"refused": figures.refused, "unreadable": figures.unreadable}
    return " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)


def figure_cells(figures: Figures) -> dict[str, str]:
    return {
        "Decisions": f"{figures.decisions:,}",
        "Accuracy": percent(figures.accuracy),
        "Brier": number(figures.brier),
        "Calibration": number(figures.calibration_error),
        "Flips": percent(figures.flip_rate),
        "No answer": f"{figures.refused + figures.unreadable:,}",
    }


def trial_cells(trial: Trial) -> dict[str, str]:
    figures = trial.figures()
    return {
        "on": f"{figures['on']:g}",
        "off": f"{figures['off']:g}",
        "hold": f"{figures['hold']}",
        "Caught": f"{figures['caught']:,} of {figures['spans']:,}",
        "Misses": f"{figures['misses']:,}",
        "Repeats": f"{figures['repeats']:,}",
        "False alarms": f"{figures['false_alarms']:,}",
        "False alarms an hour": number(figures["false_alarms_per_hour"], 1),
        "Median delay": number(figures["median_delay"], 1, " s"),
        "Longest delay": number(figures["longest_delay"], 1, " s"),
    }


def advice(current: Trial, suggested: Trial | None) -> str:
    if suggested:
        return "The suggestion is fitted to these clips, so check it on others."
    if not current.misses and not current.count("caught"):
        return "There is no suggestion without a span to catch."
    if current.errors:
        return "No other on, off and hold make fewer mistakes; try rewording the question."
    return "The rule makes no mistake on these clips."


def weakest(groups: Mapping[str, Figures], most: int) -> list[str]:
    """The names of all the groups in order or, if they are too many to show, the least accurate."""
    if len(groups) <= most:
        return list(groups)
    return sorted(groups, key=lambda name: groups[name].accuracy or 0)[:most]
