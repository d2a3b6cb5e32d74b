"""Variants run in rounds, each in a fresh process, so that drift falls on all alike."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

from ..._core.errors import BackendError
from .results import Run, Variant, summarise
from .workloads import WORKLOADS, write_clip

Ask: TypeAlias = Callable[[str], dict[str, Any]]

_START = (
    "import time; start = time.perf_counter(); import d3_apple; took = time.perf_counter() - start;"
    "from d3_apple._tools.bench.worker import serve; serve(took)"
)
# Idle BLAS threads spin for a moment, which would slow whoever runs next.
_SETTLE_SECONDS = 0.25
# Next to a run this long, what the first one pays to warm up is lost in the noise.
_NEEDS_NO_WARM_UP = 10.0


@dataclass(frozen=True)
class Schedule:
    runs: int
    seconds: float  # a workload ends early once each variant has had this long, on average


def measure(
    variants: Sequence[Variant],
    workload: str,
    schedule: Schedule,
    folder: Path,
    report: Callable[[str], None],
) -> dict[str, dict[str, Any]]:
    """Each variant's figures by its label, or its reason for refusing the workload."""
    if workload == "video":
        write_clip(folder)
    with ExitStack() as stack:
        report(f"{workload}: loading and warming up")
        started = {c.label: stack.enter_context(_process(c, workload, folder)) for c in variants}
        first = {label: _run(ask) for label, (ask, _) in started.items()}
        asks = {label: ask for label, (ask, _) in started.items() if not first[label].refusal}
        slow = all(first[label].elapsed > _NEEDS_NO_WARM_UP for label in asks)
        counts = slow and not WORKLOADS[workload].warm
        runs = {label: [first[label]] if counts else [] for label in asks}
        for turn in range(counts, schedule.runs):
            spent = sum(run.elapsed for done in runs.values() for run in done)
            if turn and spent >= schedule.seconds * len(asks):
                break
            report(f"{workload}: run {turn + 1}")
            for label, ask in asks.items():
                runs[label].append(_run(ask))
        return {
            label: {"backend": loaded["backend"], "dtype": loaded["dtype"]}
            | summarise(runs[label], **ask("finish"))
            if label in asks
            else {"refusal": first[label].refusal}
            for label, (ask, loaded) in started.items()
        }


def measure_start(variant: Variant, folder: Path) -> dict[str, float]:
    """Seconds to import and to reach a first text answer, in the second of two fresh processes."""
    for _ in range(2):
        with _process(variant, "text", folder) as (ask, loaded):
            answered = _run(ask).seconds
    return {
        "import": loaded["import_seconds"],
        "load": loaded["load_seconds"],
        "load_to_first_answer": loaded["load_seconds"] + answered,
    }


def _run(ask: Ask) -> Run:
    run = Run(**ask("run"))
    time.sleep(min(_SETTLE_SECONDS, run.seconds))
    return run


@contextmanager
def _process(variant: Variant, workload: str, folder: Path) -> Iterator[tuple[Ask, dict[str, Any]]]:
    # -P keeps the working folder off the import path, and its own session keeps Ctrl-C away.
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _START],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )

    def ask(command: str) -> dict[str, Any]:
        assert process.stdin is not None and process.stdout is not None
        with suppress(BrokenPipeError):
            print(command, file=process.stdin, flush=True)
        ended = {"error": "its process ended; if memory ran out, measure fewer variants at once"}
        answer: dict[str, Any] = json.loads(process.stdout.readline() or "null") or ended
        if "error" in answer:
            raise BackendError(f"{variant.label}: {answer['error']}")
        return answer

    order = {"variant": asdict(variant), "workload": workload, "folder": str(folder)}
    try:
        yield ask, ask(json.dumps(order))
    except BaseException:
        process.kill()
        raise
    finally:
        process.communicate()
