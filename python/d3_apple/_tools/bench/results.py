"""What is measured, and what comes of it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

STAGES = ("decode", "prepare", "vision", "text")
ON_HOST = ("pair_cache", "lazy_looks")  # the optimizations that every backend has


@dataclass(frozen=True)
class Variant:
    label: str
    model: str  # a folder
    backend: str | None = None
    dtype: str | None = None
    compute_units: str | None = None
    max_pixels: int | None = None
    without: Sequence[str] = ()  # optimizations that are switched off


@dataclass(frozen=True)
class Run:
    seconds: float = 0
    stages: dict[str, float] = field(default_factory=dict)
    flops: int | None = None
    refusal: str | None = None
    units: int = 1  # the figures are for each of so many, such as the seconds of a watch

    @property
    def elapsed(self) -> float:
        return self.seconds * self.units


def summarise(runs: Sequence[Run], peak_bytes: int, matmul_rate: float) -> dict[str, Any]:
    seconds = sorted(run.seconds for run in runs)
    middle, flops = statistics.median(seconds), runs[-1].flops
    return {
        "runs": len(runs),
        "p50": middle,
        "p90": statistics.quantiles(seconds, n=10, method="inclusive")[-1] if runs[1:] else middle,
        "stages": {s: statistics.median(run.stages[s] for run in runs) for s in STAGES},
        "peak_bytes": peak_bytes,
        "flops": flops,
        "matmul_rate": matmul_rate,
        "share_of_matmul_rate": flops and flops / middle / matmul_rate,
    }
