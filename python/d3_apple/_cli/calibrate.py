"""`d3 calibrate`: its options."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from .options import Json, ModelFlags, with_flags, with_model_flags
from .row_flags import CaseFlags


@with_model_flags
@with_flags("case_flags", CaseFlags)
def calibrate(
    flags: ModelFlags,
    case_flags: CaseFlags,
    cases: Annotated[str, Argument(metavar="CASES", help="Labelled rows, as d3 eval reads them.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="Where to write the calibration.")
    ],
    json: Json = False,
) -> None:
    """Fit a model's probabilities to your own labels.

    Each question gets a temperature, and a bias for each option, if they clearly help on labels
    that they were not fitted to. The file is for --calibration in ask, eval, find, watch, serve
    and mcp.

    \b
      d3 calibrate cases.jsonl --output calibration.json
      d3 ask tickets.jsonl --calibration calibration.json
    """
    from .calibrate_run import run_calibration

    if flags.calibration is not None:
        raise BadParameter("a fit starts from the model's own answers; leave out --calibration")
    run_calibration(flags, case_flags, cases, output, json=json)
