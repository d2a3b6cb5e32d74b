"""Running an evaluation: check the whole file, ask the model, and report whatever was done."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from typer import Exit

from .._core.errors import D3Error, RequestError
from .._media import MediaOptions
from .._model import Model
from .._tools.evaluation.cases import Origin, Problem, read_case
from .._tools.evaluation.clips import Recording, read_clip
from .._tools.evaluation.decisions import Outcome, decide
from .._tools.evaluation.formatting import clock, counted
from .._tools.evaluation.run import Run
from .._tools.evaluation.summary import CaseSummary, summarise_cases
from .._tools.evaluation.tuning import ClipSummary, summarise_clips
from .._tools.tables.failures import RowFailures
from .._tools.tables.parquet import open_table
from .._tools.tables.rows import Row, RowFile
from .._watch.rules import Rule
from .._watch.settings import Settings
from .eval_view import show_run
from .options import ModelFlags
from .results import RowProgress
from .terminal import complain, console, print_json

_MOST_LISTED = 20
_SECONDS_BETWEEN_NOTES = 30  # One clip can take far longer than a whole file of cases.


class Evaluation:
    def __init__(self, flags: ModelFlags, source: str, report: Path | None, json: bool) -> None:
        self._flags, self._json, self._report = flags, json, None
        self._media = MediaOptions(flags.max_pixels, flags.like_upstream, flags.limits())
        self._file = open_table(source, self._media.limits)
        self._failures = RowFailures()
        if report:
            from .._tools.evaluation.report import Report

            self._report = Report(report, self._media)

    def of_cases(self, *, flip: bool) -> None:
        cases = [read_case(row, self._file.folder, self._media) for row in self._file]
        mistakes = [problem for case in cases for problem in case.problems]
        self._check(mistakes, any(case.labelled for case in cases))
        outcomes: list[Outcome] = []

        def ask(model: Model) -> Iterator[None]:
            for case in cases:
                outcomes.append(decide(model, case, self._failures, flip=flip))
                yield

        self._run(len(cases), ask, lambda: summarise_cases(outcomes), mistakes)

    def of_clips(self, rules: Mapping[str, Rule], settings: Settings) -> None:
        clips = [read_clip(row, self._file.folder, rules) for row in self._file]
        mistakes = [problem for clip in clips for problem in clip.problems]
        self._check(mistakes, any(clip.file for clip in clips))
        recordings: list[Recording] = []

        def watch(model: Model) -> Iterator[None]:
            for clip in clips:
                recordings.append(recording := Recording(clip))
                noted = time.monotonic()
                for seconds in recording.record(model, rules, settings, self._failures):
                    if time.monotonic() - noted >= _SECONDS_BETWEEN_NOTES:
                        noted = time.monotonic()
                        complain(f"{self._place(clip.origin)}: {clock(seconds)} watched")
                yield

        def summarise() -> ClipSummary:
            return summarise_clips(
                recordings, rules, settings.window, gated=bool(settings.skip_still)
            )

        self._run(len(clips), watch, summarise, mistakes)

    def _check(self, mistakes: Sequence[Problem], any_sound: bool) -> None:
        list_problems(self._file, mistakes)
        if not any_sound:
            raise RequestError(f"{self._file.name} has nothing that can be evaluated")

    def _run(
        self,
        rows: int,
        work: Callable[[Model], Iterator[None]],
        summarise: Callable[[], CaseSummary | ClipSummary],
        mistakes: Sequence[Problem],
    ) -> None:
        """`work` pauses after each row, and `summarise` covers however far it got."""
        done = 0
        stop: BaseException | None = None
        with self._flags.load() as model, RowProgress(rows) as progress:
            progress.start()
            try:
                for _ in work(model):
                    done += 1
                    progress.advance()
            except (KeyboardInterrupt, D3Error) as error:
                stop = error
        reason = None if stop is None else str(stop) or "interrupted"
        run = Run(self._file.name, model.name, model.backend, rows, done, reason, summarise())
        list_problems(self._file, [one for one in run.results.problems if one.kind == "refused"])
        self._deliver(run)
        if stop:
            complain(f"stopped after {done:,} of {counted(rows, 'row')}; the results cover those")
            raise stop
        if mistakes or self._failures.count:
            raise Exit(1)

    def _deliver(self, run: Run) -> None:
        """The report comes first, since standard output may be closed, full or blocked."""
        try:
            if self._report:
                complain(f"wrote {self._report.write(run)}")
        finally:
            if self._json:
                print_json(run.as_json())
            else:
                show_run(console(), run)

    def _place(self, origin: Origin) -> str:
        return self._file.place(Row(origin.row, {}))


def list_problems(file: RowFile, problems: Sequence[Problem]) -> None:
    for problem in problems[:_MOST_LISTED]:
        complain(f"{file.place(Row(problem.origin.row, {}))}: {problem.message}")
    if (rest := len(problems) - _MOST_LISTED) > 0:
        complain(f"and {rest:,} more {problems[0].kind}, which --json lists")
