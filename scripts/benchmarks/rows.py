"""Show how fast many short rows are answered, and that time and memory stay level.

speed    d3 ask and system_one_many against a system_one loop, with the sample model
edge     the same at d3-edge's size, on random weights
scale    d3 ask on a table and on one ten times as long, with the sample model
formats  the same for each format, around a model that takes no time and no memory
eval     the same for d3 eval on a labelled table
"""

import argparse
import csv
import json
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext, redirect_stderr, redirect_stdout
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import d3_apple
from d3_apple._cli import run
from d3_apple._cli.options import ModelFlags
from d3_apple._tools.architectures import PUBLISHED
from d3_apple._tools.bench.workloads import CORPUS
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint
from d3_apple._tools.tables.writing import table_writer

T = TypeVar("T")

QUESTION = "Does the customer want a refund?"
QUESTIONS = {"noul1": {"type": "noul", "instructions": QUESTION}}
SENTENCES = (
    "I was charged twice.",
    "I want a refund.",
    "My parcel has not arrived.",
    "The app crashes when I log in.",
    "Thank you for your help.",
)
ROWS = {"speed": 2000, "edge": 64, "scale": 10_000, "formats": 10_000, "eval": 10_000}
LEAST_SPEEDUP, MOST_DIFFERENCE = 2.0, 1e-4
MOST_TIME, MOST_MEMORY = 12.0, 1.2  # for ten times the rows, with room for noise in the time


class Instant(d3_apple.Model):
    name = backend = "instant"

    def system_one(self, *_: Any, **__: Any) -> Any:
        return {"model": self.name, "answers": {"noul1": {"type": "noul", "noul": 1 / 3}}}

    def submit(self, *_: Any, **__: Any) -> Future[Any]:
        (future := Future[Any]()).set_result(self.system_one())
        return future

    def close(self) -> None:
        pass


def texts(count: int, seed: int = 0) -> Iterator[str]:
    """No two are alike, so no cache answers one."""
    generator = random.Random(seed)
    for number in range(count):
        yield f"{' '.join(generator.sample(SENTENCES, 2))} Order {seed}-{number}."


def write_rows(path: Path, count: int) -> None:
    if path.suffix == ".jsonl":
        with path.open("w") as file:
            file.writelines(f"{json.dumps({'state': text})}\n" for text in texts(count))
        return
    if path.suffix == ".xlsx":  # as Excel saves it: the text shared, and a height for each row
        import xlsxwriter

        with xlsxwriter.Workbook(path) as book:
            (sheet := book.add_worksheet()).write_row(0, 0, ["id", "text"])
            for number, text in enumerate(texts(count), start=1):
                sheet.set_row(number, 48)
                sheet.write_row(number, 0, [f"{number:06}", " ".join([text] * 5)])
        return
    with table_writer(path, ["id", "text", "label"]) as write:
        for number, text in enumerate(texts(count)):
            write([f"{number:06}", text, "refund" in text])


def lending(model: d3_apple.Model) -> AbstractContextManager[object]:
    return patch.object(ModelFlags, "load", lambda _: nullcontext(model))


def d3(command: str, source: Path, *flags: str) -> None:
    column = [] if source.suffix == ".jsonl" else ["--column", "text"]
    with redirect_stderr(StringIO()) as errors, redirect_stdout(StringIO()):
        status = run(
            [command, str(source), "--model", "sample", "--noul", QUESTION, *column, *flags]
        )
    if status:
        raise SystemExit(errors.getvalue())


def ask(source: Path) -> Path:
    d3("ask", source, "--output", str(output := source.with_stem(f"{source.stem}-answers")))
    return output


def compare(name: str | Path, count: int, folder: Path) -> float:
    """Print each way's rate, and return the least speedup. Loading is not timed."""

    def nouls(responses: Iterator[Any]) -> list[float]:
        return [response["answers"]["noul1"]["noul"] for response in responses]

    def many(count: int, seed: int = 0) -> list[float]:
        requests = ({"state": text, "questions": QUESTIONS} for text in texts(count, seed))
        return nouls(model.system_one_many(requests))

    def command() -> list[float]:
        with lending(model), ask(source).open(newline="") as file:
            return [float(row["noul1"]) for row in csv.DictReader(file)]

    ways: dict[str, Callable[[], list[float]]] = {
        "system_one loop": lambda: nouls(model.system_one(t, QUESTIONS) for t in texts(count)),
        "system_one_many": lambda: many(count),
        "d3 ask": command,
    }
    write_rows(source := folder / "rows.csv", count)
    rates, answers = [], []
    for way, work in ways.items():
        with d3_apple.load(name, dtype="float32") as model:  # afresh, with empty caches
            many(4, seed=1)
            start = time.perf_counter()
            answers.append(work())
            rates.append(count / (time.perf_counter() - start))
        gap = max(abs(a - b) for a, b in zip(answers[0], answers[-1], strict=True))
        print(f"{way:16}{rates[-1]:9,.1f} rows/s{rates[-1] / rates[0]:6.2f}x  differs by {gap:.0e}")
        if gap > MOST_DIFFERENCE:
            raise SystemExit(f"{way} gives other answers")
    return min(rates[1:]) / rates[0]


def measure(source: Path, part: str) -> tuple[float, float]:
    """Seconds, and the process's peak in MB."""
    start = time.perf_counter()
    with nullcontext() if part == "scale" else lending(Instant()):
        if part == "eval":
            d3("eval", source)
        else:
            ask(source)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e3)


def apart(work: Callable[..., T], *arguments: object) -> T:
    """In a fresh process, which starts with this one's peak: so this one stays small."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def is_level(ending: str, count: int, folder: Path, part: str) -> bool:
    figures = []
    for rows in count, 10 * count:
        apart(write_rows, source := folder / f"{rows}.{ending}", rows)
        figures.append(apart(measure, source, part))
        print(f"{ending:8}{rows:9,} rows{figures[-1][0]:8.1f} s{figures[-1][1]:7.0f} MB")
    seconds, memory = figures[1][0] / figures[0][0], figures[1][1] / figures[0][1]
    print(f"{ending:8}{seconds:.1f} times the time, {memory:.2f} times the memory")
    return seconds <= MOST_TIME and memory <= MOST_MEMORY


def holds(part: str, count: int, folder: Path) -> bool:
    if part == "speed":
        speedup: float = apart(compare, "sample", count, folder)
        return speedup >= LEAST_SPEEDUP
    if part == "edge":
        apart(compare, apart(write_edge, folder / "edge"), count, folder)
        return True  # The ratio is stated, and has no bound.
    endings = ["csv", "jsonl", "xlsx", "parquet"] if part == "formats" else ["csv"]
    verdicts = [is_level(one, count, folder, part) for one in endings]
    return all(verdicts)


def write_edge(folder: Path) -> Path:
    tokenizer = train_tokenizer([*SENTENCES, QUESTION, *CORPUS])
    return write_random_checkpoint(folder, PUBLISHED["d3-edge"].config(), tokenizer=tokenizer)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=ROWS)
    parser.add_argument("--rows", type=int, help=f"in place of {ROWS}")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, patch.dict("os.environ", D3_CACHE=folder):
        return int(not holds(given.part, given.rows or ROWS[given.part], Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
