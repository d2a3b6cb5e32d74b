"""`d3 eval`: its options, all checked before the model loads."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from .options import Json, ModelFlags, with_flags, with_model_flags
from .row_flags import CaseFlags, Resume


@with_model_flags
@with_flags("case_flags", CaseFlags)
def evaluate(
    flags: ModelFlags,
    case_flags: CaseFlags,
    file: Annotated[
        str, Argument(metavar="FILE", help="Labelled rows: a table, JSON Lines, JSON or YAML.")
    ],
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write one self-contained HTML page.")
    ] = None,
    no_flip: Annotated[
        bool, Option("--no-flip", help="Do not ask each choice again with its options reversed.")
    ] = False,
    rules: Annotated[
        str | None, Option(metavar="FILE", help="Rules in TOML, to score on clips with spans.")
    ] = None,
    window: Annotated[
        float | None, Option(metavar="SECONDS", help="With --rules: as in d3 watch.")
    ] = None,
    step: Annotated[
        float | None, Option(metavar="SECONDS", help="With --rules: as in d3 watch.")
    ] = None,
    rate: Annotated[
        float | None, Option(metavar="FPS", help="With --rules: as in d3 watch.")
    ] = None,
    crop: Annotated[
        str | None, Option(metavar="L,T,R,B", help="With --rules: as in d3 watch.")
    ] = None,
    skip_still: Annotated[
        float | None, Option(metavar="SECONDS", help="With --rules: report what this would miss.")
    ] = None,
    mask: Annotated[
        list[str] | None, Option(metavar="L,T,R,B", help="With --skip-still: as in d3 watch.")
    ] = None,
    resume: Resume = False,
    json: Json = False,
) -> None:
    """Measure a model against your own labels.

    A case is a table's row with a column of labels, or a request with "expected": {"ID": LABEL}.
    Refused and unreadable rows are listed and count as wrong. With --rules, a row is
    {"video": PATH, "spans": {"RULE": [[START, END]]}}, and the result is each rule's false alarms,
    misses and delay, with better thresholds if any exist.

    \b
      d3 eval tickets.csv --column text --label refund --noul "Do they want a refund?"
      d3 eval cases.jsonl --report report.html
      d3 eval clips.jsonl --rules rules.toml
    """
    from .._watch.rules import read_rules
    from .._watch.settings import Settings, read_box
    from .eval_run import Evaluation

    edges = None if crop is None else read_box(crop, "--crop")
    watching: dict[str, Any] = {"window": window, "step": step, "rate": rate, "crop": edges}
    watching["skip_still"] = skip_still
    watching = {name: value for name, value in watching.items() if value is not None}
    if mask:
        if skip_still is None:
            raise BadParameter("--mask belongs to the motion gate; add --skip-still 60")
        watching["masks"] = [read_box(box, "--mask") for box in mask]
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise BadParameter(f"--report takes a file ending in .html, not {report}")
    if rules is None:
        for name in watching:
            raise BadParameter(
                f"--{name.replace('_', '-')} is for clips; give their rule file with --rules"
            )
        Evaluation(flags, report, json, resume).of_cases(file, case_flags, flip=not no_flip)
        return
    for name in (name for name, value in vars(case_flags).items() if value or value == 0):
        raise BadParameter(f"--{name.replace('_', '-')} is for cases; leave it out, or --rules")
    if flags.max_pixels is not None:
        watching["max_pixels"] = flags.max_pixels
        flags = replace(flags, max_pixels=None)  # The watch resizes the frames, even for a server.
    Evaluation(flags, report, json, resume).of_clips(file, read_rules(rules), Settings(**watching))
