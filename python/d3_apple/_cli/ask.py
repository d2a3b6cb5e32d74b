"""`d3 ask`: its options, and what they say is to be asked about."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from .box_flags import BoxFlags
from .options import Json, ModelFlags, with_flags, with_model_flags
from .row_flags import Resume, RowFlags
from .terminal import complain

if TYPE_CHECKING:
    from .._tools.tables.sources import Text


@with_model_flags
@with_flags("box_flags", BoxFlags)
@with_flags("row_flags", RowFlags)
def ask(
    flags: ModelFlags,
    row_flags: RowFlags,
    box_flags: BoxFlags,
    file: Annotated[
        str | None,
        Argument(
            metavar="FILE",
            help="A table (CSV, TSV, XLSX, Parquet), requests (JSON, JSON Lines, YAML), a folder "
            "or a glob; - is standard input.",
        ),
    ] = None,
    more: Annotated[
        list[str] | None, Argument(metavar="[MORE]...", help="More folders, images and videos.")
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
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write .csv, .tsv, .xlsx, .parquet, or else JSON.",
        ),
    ] = None,
    resume: Resume = False,
    json: Json = False,
) -> None:
    """Answer questions about text, images and video.

    Repeat --image, --video, --noul, --choice, --score and --column as needed. The flags' questions
    get the ids noul1, noul2, choice1, score1 and so on. Beside a FILE, the flags add to each row.

    \b
      d3 ask --video door.mp4 --noul "Is the door open?"
      d3 ask --state "Where is my parcel?" --choice "Which team?" billing,shipping
      d3 ask tickets.csv --column text --questions questions.yaml --output sorted.xlsx
      d3 ask Photos --noul "Is there a dog?" --output dogs.csv --resume
      d3 ask --model d3-turbo --image street.jpg --box "the red car" --draw found.png
    """
    from .._core.files import STANDARD_INPUT, checked_text, is_piped, read_text
    from .._tools.tables.request import Request
    from .._tools.tables.sources import Text, open_media, open_rows
    from .asking import Asking
    from .results import Destination, refuse_overwriting

    if state is not None and state_file is not None:
        raise BadParameter("give --state or --state-file, not both")
    if [file, state_file, row_flags.questions].count(STANDARD_INPUT) > 1:
        raise BadParameter("standard input cannot hold both; give one of them as a file")
    limits, picks = flags.limits(), row_flags.picks()
    questions = box_flags.added_to(row_flags.read_questions(limits))
    inputs = STANDARD_INPUT, file, state_file, row_flags.questions, *(image or ()), *(video or ())
    for flag, path in ("--output", output), ("--draw", box_flags.draw):
        if path:
            refuse_overwriting(path, filter(None, inputs), flag)
    destination = Destination(output, json=json, resume=resume, drawing=box_flags.draw)
    if file is None and not questions:
        if not is_piped():
            raise BadParameter("give a request file, or a question: --noul, --choice or --score")
        file = STANDARD_INPUT
    source: str | Text | None = file
    is_bare = (state, state_file, image, video) == (None,) * 4 and row_flags.questions != "-"
    if file is None and is_piped() and (is_bare or picks.imply_a_table):
        source = piped = Text.open(STANDARD_INPUT)
        if not (picks.imply_a_table or _are_rows(piped, destination.is_table)):
            state = checked_text("".join(piped.plain_lines()), "standard input").removesuffix("\n")
            source = None
    if state_file is not None:
        state = read_text(state_file).removesuffix("\n")
    if file and _are_media(names := [file, *(more or ())], bool(questions)):
        if picks.given:
            raise BadParameter("--column, --sheet and --header are for a table, not for media")
        rows = open_media(names)
    elif source is not None:
        rows = open_rows(source, limits, picks, questions)
    elif picks.given:
        raise BadParameter("--column, --sheet and --header are for a table; give its file")
    else:
        rows = None
    added = Request(state, questions, tuple(image or ()), tuple(video or ()))
    Asking(flags, added, destination, picks).run(rows)


def _are_rows(piped: "Text", is_for_a_table: bool) -> bool:
    """Whether what was piped in, with no word on what it is, has rows and is not one text."""
    from .._tools.tables.headers import holds_data

    first, _, rest = piped.head.strip().partition("\n")
    if is_for_a_table and piped.is_json:
        return True
    is_list = bool(rest) and not (holds_data([first]) or first.rstrip().endswith(","))
    if piped.is_csv or (is_for_a_table and (is_list or piped.holds_csv)):
        complain("standard input is read as a table; --state-file - would take it as one text")
        return True
    if piped.holds_csv or (is_for_a_table and rest):
        advice = "for its rows, add --header with the header's line, or 0 if there is none"
        complain(f"warning: standard input is taken as one text; {advice}")
    return False


def _are_media(names: list[str], has_questions: bool) -> bool:
    from .._core.files import as_named
    from .._tools.tables.folders import is_folder_or_glob, media_kind
    from .._tools.tables.rows import REQUEST_SUFFIXES
    from .._tools.tables.writing import is_table

    first = names[0]
    is_for_rows = is_table(first) or first.lower().endswith(REQUEST_SUFFIXES)
    if len(names) > 1:
        strays = [n for n in names if not (media_kind(n) or "*" in n or as_named(n).exists())]
        if strays or not any(media_kind(name) or is_folder_or_glob(name) for name in names):
            stray = (strays or names[1:])[0]
            raise BadParameter(f"{stray!r} is one too many; give one table, and quote questions")
    elif (is_for_rows and not as_named(first).is_dir()) or not is_folder_or_glob(first):
        if not (kind := media_kind(first)):
            return False
        if not as_named(first).exists():  # or it may be all that a shell's glob matched
            raise BadParameter(f"there is no such file; for a URL, give it as --{kind} {first}")
    if not has_questions:
        raise BadParameter("media need a question: --noul, --choice, --score or --questions")
    return True
