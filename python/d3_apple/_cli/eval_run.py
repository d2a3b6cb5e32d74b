"""Running an evaluation: check the whole file, ask the model, and report whatever was done."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import compress
from pathlib import Path

from typer import Exit

from .._core.errors import D3Error, RequestError
from .._media import MediaOptions
from .._model import Model
from .._tools.evaluation.cases import Case, Origin, Problem
from .._tools.evaluation.clips import Look, Recording, read_clip
from .._tools.evaluation.decisions import outcome_of, replies
from .._tools.evaluation.formatting import clock, counted
from .._tools.evaluation.run import Run
from .._tools.evaluation.summary import CaseSummary, CaseSums
from .._tools.evaluation.tuning import ClipSummary, summarise_clips
from .._tools.tables.columns import Picks
from .._tools.tables.failures import RowFailures
from .._tools.tables.journal import Journal, digest
from .._tools.tables.rows import Row, RowFile
from .._tools.tables.sources import open_rows
from .._watch.rules import Rule
from .._watch.settings import Settings
from .eval_view import show_run
from .options import ModelFlags
from .results import RowProgress
from .resuming import identity_of, journal_in_cache, loaded_mark, mark_of
from .row_flags import CaseFlags
from .terminal import complain, console, print_json

_MOST_LISTED = 20
_SECONDS_BETWEEN_NOTES = 30  # One clip can take far longer than a whole file of cases.


class Evaluation:
    def __init__(self, flags: ModelFlags, report: Path | None, json: bool, resume: bool) -> None:
        self._flags, self._json, self._resume, self._report = flags, json, resume, None
        self._media = MediaOptions(flags.max_pixels, flags.like_upstream, flags.limits())
        self._failures = RowFailures()
        if report:
            from .._tools.evaluation.report import Report

            self._report = Report(report, self._media)

    def of_cases(self, source: str, case_flags: CaseFlags, *, flip: bool) -> None:
        file, cases = case_flags.open(source, self._media)
        mistakes = [problem for case in cases for problem in case.problems]
        _check(file, mistakes, any(case.labelled for case in cases))
        sums, is_waiting = CaseSums(), bytearray([True]) * len(cases)

        def ask(model: Model) -> Iterator[None]:
            asked = replies(model, compress(cases, is_waiting), self._failures, flip=flip)
            with closing(asked):
                for index, case in compress(enumerate(cases), is_waiting):
                    failed, reply = self._failures.count, next(asked)
                    sums.add(outcome_of(case, reply))
                    if failed == self._failures.count:
                        journal.add(index, _mark(case), reply)
                    yield

        questions = sorted({digest(case.request.questions) for case in cases})
        options = [flip, case_flags.picks().given, case_flags.label]
        with self._journal(file, len(cases), questions, options) as journal:
            for index, case in zip(range(len(journal)), cases, strict=False):
                if reply := journal.result(index, _mark(case), _place(file, case.origin)):
                    sums.add(outcome_of(case, reply))
                    is_waiting[index] = False
            done = is_waiting.count(False)
            self._run(file, len(cases), done, journal, ask, sums.summary, mistakes)

    def of_clips(self, source: str, rules: Mapping[str, Rule], settings: Settings) -> None:
        file = open_rows(source, self._media.limits, Picks(), ())
        clips = [read_clip(row, file.folder, rules) for row in file]
        mistakes = [problem for clip in clips for problem in clip.problems]
        _check(file, mistakes, any(clip.file for clip in clips))
        recordings = [Recording(clip) for clip in clips]
        marks = [mark_of(list(clip.spans), [clip.file.path] if clip.file else []) for clip in clips]
        started: set[int] = set()

        def watch(model: Model) -> Iterator[None]:
            for index, recording in enumerate(recordings):
                if recording.finished:
                    continue
                started.add(index)
                noted = time.monotonic()
                for look in recording.record(model, rules, settings, self._failures):
                    journal.add(index, marks[index], {"look": look})
                    if time.monotonic() - noted >= _SECONDS_BETWEEN_NOTES:
                        noted = time.monotonic()
                        complain(f"{_place(file, clips[index].origin)}: {clock(look.end)} watched")
                if not recording.problems:
                    journal.add(index, marks[index], {"look": None})
                yield

        def summarise() -> ClipSummary:
            seen = [recordings[index] for index in sorted(started)]
            return summarise_clips(seen, rules, settings.window, gated=bool(settings.skip_still))

        with self._journal(file, len(clips), rules, settings) as journal:
            for index, mark in enumerate(marks):
                journal.result(index, mark, _place(file, clips[index].origin))
            for index, result in journal.history():
                started.add(index)
                if result["look"]:
                    recordings[index].add(Look(*result["look"]))
                recordings[index].finished = not result["look"]
            done = sum(recording.finished for recording in recordings)
            self._run(file, len(clips), done, journal, watch, summarise, mistakes)

    def _journal(self, file: RowFile, rows: int, questions: object, options: object) -> Journal:
        identity = identity_of(file, self._flags, questions, options)
        return journal_in_cache(replace(file, total=rows), identity, resume=self._resume)

    def _run(
        self,
        file: RowFile,
        rows: int,
        done: int,
        journal: Journal,
        work: Callable[[Model], Iterator[None]],
        summarise: Callable[[], CaseSummary | ClipSummary],
        mistakes: Sequence[Problem],
    ) -> None:
        """`work` pauses after each row, and `summarise` covers however far it got."""
        stop: BaseException | None = None
        with self._flags.load() as model, RowProgress(rows, done=done) as progress:
            journal.check_model(loaded_mark(model))
            progress.start()
            try:
                for _ in work(model):
                    done += 1
                    progress.advance()
            except (KeyboardInterrupt, D3Error) as error:
                stop = error
        reason = None if stop is None else str(stop) or "interrupted"
        run = Run(file.name, model.name, model.backend, rows, done, reason, summarise())
        list_problems(file, [one for one in run.results.problems if one.kind == "refused"])
        if not stop and not self._failures.count:
            journal.finish()
        self._deliver(run)
        if stop:
            covered = f"stopped after {done:,} of {counted(rows, 'row')}; the results cover those"
            complain(f"{covered}, and --resume continues")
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


def _check(file: RowFile, mistakes: Sequence[Problem], any_sound: bool) -> None:
    list_problems(file, mistakes)
    if not any_sound:
        raise RequestError(f"{file.name} has nothing that can be evaluated")


def _mark(case: Case) -> str:
    return mark_of(vars(case.request), [*case.request.images, *case.request.videos])


def _place(file: RowFile, origin: Origin) -> str:
    return file.place(Row(origin.row, {}))


def list_problems(file: RowFile, problems: Sequence[Problem]) -> None:
    for problem in problems[:_MOST_LISTED]:
        complain(f"{_place(file, problem.origin)}: {problem.message}")
    if (rest := len(problems) - _MOST_LISTED) > 0:
        complain(f"and {rest:,} more {problems[0].kind}, which --json lists")
