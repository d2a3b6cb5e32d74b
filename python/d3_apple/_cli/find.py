"""`d3 find`: its options, all checked before the model loads."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from .._watch import SEARCH_SKIP_STILL
from .looks import LookFlags
from .options import Json, ModelFlags, with_flags, with_model_flags


@dataclass(frozen=True, kw_only=True)
class _SearchFlags(LookFlags):
    skip_still: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Look only this often while nothing moves; 0 never skips."),
    ] = SEARCH_SKIP_STILL


@with_model_flags
@with_flags("look", _SearchFlags)
def find(
    flags: ModelFlags,
    look: _SearchFlags,
    videos: Annotated[list[str], Argument(metavar="VIDEO", help="Video files, folders or globs.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .xlsx, .parquet or .jsonl."),
    ] = None,
    clips: Annotated[
        Path | None, Option(metavar="FOLDER", help="Keep an MP4 of each span.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write an HTML page of thumbnails on a timeline.")
    ] = None,
    json: Json = False,
) -> None:
    """Say when something happens in video files: a line for each span, with its start and end.

    Looks are skipped while nothing moves, which can miss something small or slow; --skip-still 0
    makes them all. The --noul rules are named noul1, noul2 and so on. Here --max-pixels is 100352
    by default.

    \b
      d3 find porch.mp4 --noul "Is someone at the door?"
      d3 find footage/ --rules rules.toml -o spans.csv --clips clips --report spans.html
    """
    from .._tools.search.spans import held_by_one_frame
    from .find_run import Outputs, run_find

    if look.mask and not look.skip_still:
        raise BadParameter("--mask belongs to the motion gate, which --skip-still 0 turns off")
    settings = look.settings(flags, skip_still=look.skip_still or None)
    rules = look.named_rules(flags)
    rules |= {name: held_by_one_frame(rules[name], settings) for name in look.questions()}
    outputs = Outputs(json, output, clips, report)
    run_find(replace(flags, max_pixels=None), videos, rules, settings, outputs)
