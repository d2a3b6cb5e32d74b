"""`d3 ask`: its options, and the request that they spell out."""

import csv
import mimetypes
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand

from .options import Json, ModelFlags, with_model_flags
from .terminal import complain

_TAKE_TWO = ("choice", "score")


class AskCommand(TyperCommand):
    """Typer has no annotation for a repeatable option of two values, though its parser has one."""

    def make_parser(self, ctx: Any) -> Any:
        pairs = [parameter for parameter in self.params if parameter.name in _TAKE_TWO]
        for parameter in pairs:
            parameter.nargs = 2
        return super().make_parser(ctx)


@with_model_flags
def ask(
    flags: ModelFlags,
    file: Annotated[
        str | None,
        Argument(metavar="FILE", help="Requests in JSON, JSON Lines or YAML; - is standard input."),
    ] = None,
    state: Annotated[str | None, Option(metavar="TEXT", help="The text to ask about.")] = None,
    state_file: Annotated[
        str | None, Option(metavar="FILE", help="Read that text from a file, or from -.")
    ] = None,
    image: Annotated[
        list[str] | None, Option(metavar="PATH", help="An image's path or URL.")
    ] = None,
    video: Annotated[
        list[str] | None, Option(metavar="PATH", help="A video's path or URL.")
    ] = None,
    noul: Annotated[list[str] | None, Option(metavar="QUESTION", help="Ask for yes or no.")] = None,
    choice: Annotated[
        list[Any] | None, Option(metavar="QUESTION A,B,C", help="Ask for one of the options.")
    ] = None,
    score: Annotated[
        list[Any] | None, Option(metavar="QUESTION LOW,MID,HIGH", help="Ask for a level.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the JSON to a file.")
    ] = None,
    json: Json = False,
) -> None:
    """Answer questions about text, images and video.

    Repeat --image, --video, --noul, --choice and --score as needed. The questions get the ids
    noul1, noul2, choice1, score1 and so on. Beside a FILE, the flags add to each of its requests.

    \b
      d3 ask --video door.mp4 --noul "Is the door open?"
      d3 ask --state "Where is my parcel?" --choice "Which team?" billing,shipping
      d3 ask requests.jsonl --output answers.jsonl
    """
    from .._core.files import STANDARD_INPUT, as_named, is_piped, read_text
    from .._tools.tables.request import Request
    from .._tools.tables.rows import GIVE_INSTEAD, is_csv
    from .asking import Asking

    questions = _questions(noul or [], choice or [], score or [])
    if state is not None and state_file is not None:
        raise BadParameter("give --state or --state-file, not both")
    if file is None and not questions:
        if not is_piped():
            raise BadParameter("give a request file, or a question: --noul, --choice or --score")
        file = STANDARD_INPUT
    if file and (kind := _media_kind(file)):
        raise BadParameter(f"FILE is for requests; give this one as --{kind} {file}")
    if file == state_file == STANDARD_INPUT:
        raise BadParameter("standard input cannot hold both the request and --state-file")
    if (file, state, state_file, image, video) == (None,) * 5 and is_piped():
        state = read_text(STANDARD_INPUT).removesuffix("\n")
        if is_csv(state):  # One answer about a whole table is seldom what was meant.
            complain(
                "warning: standard input looks like CSV, and is asked about as one text; "
                f"for an answer to each row, {GIVE_INSTEAD}"
            )
    elif state_file is not None:
        state = read_text(state_file).removesuffix("\n")
    if output and os.path.isfile(output):  # noqa: PTH113 (pathlib raises for a long name)
        read = map(as_named, filter(None, (file, state_file, *(image or ()), *(video or ()))))
        if any(os.path.exists(name) and output.samefile(name) for name in read):  # noqa: PTH110
            raise BadParameter(f"--output would overwrite {output}, which is an input")
    added = Request(state, questions, tuple(image or ()), tuple(video or ()))
    Asking(flags, added, output, json).run(file)


def _media_kind(name: str) -> str | None:
    kind = (mimetypes.guess_type(name)[0] or "").partition("/")[0]
    return kind if kind in ("image", "video") else None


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
