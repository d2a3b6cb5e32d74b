"""The options that give questions, and that say what a table's columns hold."""

import csv
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option
from typer.core import TyperCommand

from .._core.limits import Limits

if TYPE_CHECKING:
    from .._media import MediaOptions
    from .._tools.evaluation.cases import Case
    from .._tools.tables.columns import Picks
    from .._tools.tables.rows import RowFile
    from .._tools.tables.spool import Spool

_TAKE_TWO = ("choice", "score")

Resume = Annotated[bool, Option("--resume", help="Continue the run if it was stopped.")]


class QuestionsCommand(TyperCommand):
    """Typer has no annotation for a repeatable option of two values, though its parser has one."""

    def make_parser(self, ctx: Any) -> Any:
        pairs = [parameter for parameter in self.params if parameter.name in _TAKE_TWO]
        for parameter in pairs:
            parameter.nargs = 2
        return super().make_parser(ctx)


@dataclass(frozen=True, kw_only=True)
class RowFlags:
    """A command that has these must be a `QuestionsCommand`."""

    noul: Annotated[list[str] | None, Option(metavar="QUESTION", help="Ask for yes or no.")] = None
    choice: Annotated[
        list[Any] | None, Option(metavar="QUESTION A,B,C", help="Ask for one of the options.")
    ] = None
    score: Annotated[
        list[Any] | None, Option(metavar="QUESTION LOW,MID,HIGH", help="Ask for a level.")
    ] = None
    questions: Annotated[
        str | None, Option(metavar="FILE", help="Ask the named questions of a YAML or JSON file.")
    ] = None
    column: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A table's column of text or media paths. [default: all]"),
    ] = None
    image_column: Annotated[
        list[str] | None, Option(metavar="NAME", help="A column of images, whatever their names.")
    ] = None
    video_column: Annotated[
        list[str] | None, Option(metavar="NAME", help="A column of videos, whatever their names.")
    ] = None
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="A workbook's sheet. [default: the first]")
    ] = None
    header: Annotated[
        int | None, Option(min=0, metavar="N", help="The header's line or row; 0 if there is none.")
    ] = None

    def read_questions(self, limits: Limits) -> dict[str, Any]:
        """Those of the file, and then those of the flags."""
        from .._tools.tables.question_files import read_questions

        typed = _questions(self.noul or [], self.choice or [], self.score or [])
        named = {} if self.questions is None else read_questions(self.questions, limits)
        for key in named.keys() & typed.keys():
            raise BadParameter(f"the question id {key!r} of {self.questions} is also a flag's")
        return named | typed

    def picks(self, labels: dict[str, str] | None = None) -> "Picks":
        from .._tools.tables.columns import Picks

        columns = self.column or (), self.image_column or (), self.video_column or ()
        return Picks(*columns, labels, self.sheet, self.header)


@dataclass(frozen=True, kw_only=True)
class CaseFlags(RowFlags):
    label: Annotated[
        list[str] | None,
        Option(
            metavar="[ID=]COLUMN", help="A table's column of labels. [default: a question's id]"
        ),
    ] = None

    def open(self, source: str, media: "MediaOptions") -> tuple["RowFile", "Spool[Case]"]:
        """A labelled file of any format, and its rows as cases."""
        from .._tools.evaluation.cases import read_cases
        from .._tools.tables.columns import label_columns
        from .._tools.tables.sources import open_rows

        questions = self.read_questions(media.limits)
        if self.label and not questions:
            raise BadParameter("--label needs a question: --noul, --choice, --score or --questions")
        picks = self.picks(label_columns(self.label or (), questions))
        file = open_rows(source, media.limits, picks, questions)
        return file, read_cases(file, media, questions)


def _questions(
    nouls: list[str], choices: list[tuple[str, str]], scores: list[tuple[str, str]]
) -> dict[str, Any]:
    by_type: dict[str, list[dict[str, Any]]] = {
        "noul": [{"instructions": text} for text in nouls],
        "choice": [
            {"instructions": text, "criteria": dict.fromkeys(_split("--choice", options))}
            for text, options in choices
        ],
        "score": [
            {"instructions": text, "criteria": _split("--score", levels)} for text, levels in scores
        ],
    }
    for kind, questions in by_type.items():
        if not all(question["instructions"].strip() for question in questions):
            raise BadParameter(f"the question of --{kind} is empty")
    return {
        f"{kind}{number}": {"type": kind, **question}
        for kind, questions in by_type.items()
        for number, question in enumerate(questions, start=1)
    }


def _split(flag: str, options: str) -> list[str]:
    """Options part at commas and line ends; one that holds a comma goes in double quotes."""
    rows = csv.reader(options.splitlines(), skipinitialspace=True)
    names = [name.strip() for row in rows for name in row if name.strip()]
    if len(names) < 2:
        raise BadParameter(f"{flag} takes a question and then options as a,b,c, not {options!r}")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BadParameter(f"{flag} has the option {repeated[0]!r} twice")
    return names
