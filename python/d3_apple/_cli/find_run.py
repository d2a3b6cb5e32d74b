"""Running a search: each span goes wherever it was asked for, as soon as it is found."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from typer import Exit

from .._core.errors import D3Error, RequestError
from .._core.files import expanded, writable_folder
from .._core.urls import URL
from .._media import MediaOptions
from .._tools.evaluation.formatting import clock, counted
from .._tools.search import Footage, Search
from .._tools.search.clips import Clips, is_clip
from .._tools.search.report import Report
from .._tools.search.spans import FIELDS, Span, timecode
from .._tools.tables.folders import media_files
from .._tools.tables.writing import check_table_output, is_table, table_writer
from .._watch.rules import Rule, describe
from .._watch.settings import Settings
from .options import ModelFlags
from .results import Results, RowProgress
from .terminal import complain, print_json, printable
from .watch_run import silence_opencv

_JSON_SUFFIXES = (".jsonl", ".ndjson")
_Row = dict[str, str | float | None]


@dataclass(frozen=True)
class Outputs:
    json: bool
    file: Path | None
    clips: Path | None
    report: Path | None


def run_find(
    flags: ModelFlags,
    videos: Sequence[str],
    rules: Mapping[str, Rule],
    settings: Settings,
    outputs: Outputs,
) -> None:
    silence_opencv()
    search = Search(_files(videos, outputs.clips), rules, settings)
    writer = _Writer(search, outputs, MediaOptions(limits=flags.limits()))
    if all(footage.problem for footage in search.footage):
        # A mistyped name must neither download a model nor empty an earlier search's outputs.
        for footage in search.footage:
            complain(f"{footage.name}: {footage.problem}")
        raise Exit(1)
    for name, rule in rules.items():
        if rule.cooldown or rule.every:
            complain(f"rule {name!r}: cooldown and every would hide spans, so a search has neither")
    # The stack hears of no error, so each file that it finishes keeps what was found.
    with flags.load() as model, closing(ExitStack()) as finishing:
        finishing.callback(lambda: _summarise(search, writer.count))
        if report := writer.report:
            finishing.callback(lambda: report.write(search, model))
        writer.open(finishing)
        finishing.callback(writer.write_the_rest)
        with _Progress(round(search.total_seconds)) as progress, closing(search.run(model)) as run:
            progress.start()
            for news in run:
                if isinstance(news, Span):
                    with progress.paused():
                        writer.write(news)
                elif not isinstance(news, Footage):
                    progress.reach(news)
                elif news.problem:
                    complain(f"{news.name}: {news.problem}")
    if writer.lost_a_clip or any(footage.problem for footage in search.footage):
        raise Exit(1)


def _files(videos: Sequence[str], clips: Path | None) -> list[tuple[str, Path]]:
    if any(URL.fullmatch(name.strip()) for name in videos):
        raise RequestError("d3 find reads files, not URLs; fetch the video, or use d3 watch")
    names = media_files(videos, ["video"])
    if clips is not None:  # An earlier search's may lie inside a folder that is searched again.
        names = [n for n in names if n in videos or not is_clip(expanded(n), expanded(clips))]
    if not names:
        raise RequestError("these are all clips from an earlier search; choose another --clips")
    return [(name, expanded(name)) for name in names]


class _Progress(RowProgress):
    """Its rows are seconds of video."""

    def reach(self, seconds: float) -> None:
        self.advance(round(seconds) - self._done)

    def _amount(self) -> str:
        return f"{clock(self._done)} of {clock(self._total or 0)} searched"

    def _pace(self, rate: float) -> str:
        return f"{rate:,.{int(rate < 10)}f}x real time"


class _Writer:
    """Making one finds out whether every output can be written."""

    def __init__(self, search: Search, outputs: Outputs, media: MediaOptions) -> None:
        self._search, self._file = search, None if outputs.file == Path("-") else outputs.file
        self._prints_json = outputs.json or outputs.file == Path("-")
        self._store: Callable[[_Row], None] | None = None
        self._clips = self.report = None
        self.count, self.lost_a_clip = 0, False
        if self._file and is_table(self._file):
            check_table_output(self._file)
        elif self._file and self._file.suffix.lower() in _JSON_SUFFIXES:
            Results(self._file)
        elif self._file:
            raise RequestError(
                f"{self._file}: the output's name ends in .csv, .tsv, .xlsx, .parquet or .jsonl"
            )
        if outputs.report:
            self.report = Report(outputs.report)
        if outputs.clips:
            lead = 1 / search.settings.rate
            self._clips = Clips(writable_folder(outputs.clips), search.footage, media, lead)

    def open(self, finishing: ExitStack) -> None:
        if self._clips:
            finishing.callback(self._clips.close)
        if self._file and is_table(self._file):
            columns = [*FIELDS, "clip"] if self._clips else FIELDS
            write = finishing.enter_context(table_writer(self._file, columns))
            self._store = lambda row: write(list(row.values()))
        elif self._file:
            results = finishing.enter_context(Results(self._file))
            results.start_with([])  # Finding nothing is a result too.
            self._store = results.write

    def write(self, span: Span, *, cut: bool = True) -> None:
        row: _Row = {**span.as_row(), "clip": None} if self._clips else {**span.as_row()}
        try:
            if self._clips and cut:
                row["clip"] = str(self._clips.cut(span))
        except D3Error as error:
            self.lost_a_clip = True
            complain(f"{span.file} has no clip at {timecode(span.start)}: {error}")
        finally:  # A stop while the clip is cut must not lose the span.
            self.count += 1
            if self.report:
                self.report.add(span)
            if self._store:
                self._store(row)
            if self._prints_json:
                print_json(row)
            elif not self._store:
                print(self._line(span, row.get("clip")), flush=True)

    def write_the_rest(self) -> None:
        """After a stop, which must not wait for clips."""
        for span in self._search.cut_off():
            self.write(span, cut=False)

    def _line(self, span: Span, clip: object) -> str:
        times = f"{timecode(span.start)} - {timecode(span.end)}"
        rule = span.rule.ljust(max(map(len, self._search.rules)))
        detail = clip or describe(self._search.rules[span.rule])
        return printable(f"{span.file}  {times}  {rule}  {span.probability:4.0%}  {detail}")


def _summarise(search: Search, spans: int) -> None:
    seconds = sum(footage.seconds for footage in search.footage)
    parts = [f"{counted(spans, 'span')} in {timecode(seconds)} of video"]
    if failed := sum(footage.problem is not None for footage in search.footage):
        parts.append(f"{failed:,} of {counted(len(search.footage), 'file')} failed")
    if left := [one for one in search.footage if not (one.is_finished or one.problem)]:
        place = f"{timecode(left[0].seconds)} of {left[0].name}"
        parts.append(f"stopped at {place}, where any open span was ended")
    if still := search.looks["still"]:
        share = still / search.looks.total()
        parts.append(f"{share:.0%} of looks skipped while nothing moved (--skip-still 0 makes all)")
    complain("; ".join(parts))
