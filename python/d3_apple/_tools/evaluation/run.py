"""What a run covered, and what it found."""

from dataclasses import dataclass
from typing import Any

from .summary import CaseSummary
from .tuning import ClipSummary

VERSION = 1


@dataclass(frozen=True)
class Run:
    file: str
    model: str
    backend: str
    rows: int
    rows_done: int
    stopped: str | None  # why it ended early
    results: CaseSummary | ClipSummary

    def as_json(self) -> dict[str, Any]:
        about = {name: value for name, value in vars(self).items() if name != "results"}
        return {"version": VERSION, **about, **self.results.as_json()}
