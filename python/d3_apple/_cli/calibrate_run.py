"""Running a calibration: ask the model about every case, fit, write the file, and report."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from typer import BadParameter, Exit

from .._core.calibration_file import entry_for, write_calibration
from .._core.errors import BackendError, RequestError
from .._core.files import STANDARD_INPUT, expanded, writable_folder
from .._media import MediaOptions
from .._tools.calibrate.findings import FEWEST_EXAMPLES, Finding, Scores, findings_of
from .._tools.evaluation.decisions import Outcome, outcome_of, replies
from .._tools.evaluation.formatting import counted, number, percent
from .._tools.tables.failures import RowFailures
from .._tools.tables.spool import Spool
from .eval_run import list_problems
from .eval_view import print_heading, print_table
from .options import ModelFlags
from .results import RowProgress, refuse_overwriting
from .row_flags import CaseFlags
from .terminal import complain, console, print_json, printable

_MOST_SHOWN = 24
_LONGEST_HINT = 30


def run_calibration(
    flags: ModelFlags, case_flags: CaseFlags, source: str, output: Path, *, json: bool
) -> None:
    media = MediaOptions(flags.max_pixels, flags.like_upstream, flags.limits())
    file, cases = case_flags.open(source, media)
    media_items = {item for case in cases for item in (*case.request.images, *case.request.videos)}
    output = _checked_output(output, [source, case_flags.questions or source, *media_items])
    list_problems(file, mistakes := [problem for case in cases for problem in case.problems])
    if not any(case.labelled for case in cases):
        raise RequestError(f"{file.name} has no labels to calibrate with")

    failures, outcomes = RowFailures(), Spool[Outcome]()
    with flags.load() as model, RowProgress(len(cases)) as progress:
        if model.info.calibration:
            raise BackendError("the server already calibrates; start it without --calibration")
        progress.start()
        for case, reply in zip(cases, replies(model, cases, failures, flip=False), strict=True):
            outcomes.append(outcome_of(case, reply))
            progress.advance()
    problems = [problem for outcome in outcomes for problem in outcome.problems]
    list_problems(file, [problem for problem in problems if problem.kind == "refused"])
    findings = findings_of(decision for outcome in outcomes for decision in outcome.decisions)
    if not findings:
        raise RequestError(f"the model answered nothing in {file.name}, so {output} is not written")

    # The size of images says nothing about a fit that saw none.
    traits = {k: v for k, v in model._traits.items() if media_items or k != "max_pixels"}
    fitted = [one for one in findings if one.has_enough]
    entries = [entry_for(one.ids[0], one.question, one.labels, one.correction) for one in fitted]
    write_calibration(output, traits, entries)
    kept = sum(one.kept != "none" for one in findings)
    complain(f"wrote {output}, which corrects {kept:,} of {counted(len(findings), 'question')}")
    if json:
        print_json(
            {
                "file": file.name,
                "output": str(output),
                "model": model.name,
                "backend": model.backend,
                "rows": len(cases),
                "questions": [one.as_json() for one in findings],
                "problems": [problem.as_json() for problem in problems],
            }
        )
    else:
        scope = f"{counted(len(cases), 'row')}, {model.name} on {model.backend}"
        _show(file.name, scope, findings, lost=sum(problem.decisions for problem in problems))
    if mistakes or failures.count:
        raise Exit(1)


def _checked_output(output: Path, inputs: Iterable[str]) -> Path:
    """Find out now, and not after the model has answered every row."""
    output = expanded(output)
    if str(output) == STANDARD_INPUT or (output.exists() and not output.is_file()):
        raise BadParameter(f"--output takes a file, such as calibration.json, not {output}")
    refuse_overwriting(output, inputs)
    writable_folder(output.resolve().parent)
    return output


def _show(title: str, scope: str, findings: Sequence[Finding], lost: int) -> None:
    screen = console()
    print_heading(screen, title, scope)
    shown = [one for one in findings if one.has_enough or len(findings) <= _MOST_SHOWN]
    names, rows = _names(shown), []
    for name, one in zip(names, shown, strict=True):
        rows.append([name, f"{one.labels:,}", "before", *_cells(one.before)])
        if one.kept != "none":
            rows.append(["", "", "after", *_cells(one.after)])
    if rows:
        header = ["Question", "Labels", "", "Accuracy", "Log loss", "Brier", "Calibration"]
        print_table(screen, header, rows)
    screen.line()
    notes = [f"{name}: {_verdict(one)}" for name, one in zip(names, shown, strict=True)]
    if rest := len(findings) - len(shown):
        notes.append(
            f"{counted(rest, 'question')} had fewer than {FEWEST_EXAMPLES} distinct inputs; "
            "rows share a question only if they word it and its options alike"
        )
    if lost:
        notes.append(f"left out: {counted(lost, 'label')} that could not be read or answered")
    if any(one.kept != "none" for one in findings):
        notes.append('"after" is cross-validated: no label helped to choose or fit its correction')
    for note in notes:
        screen.print(printable(note), soft_wrap=True)


def _names(findings: Sequence[Finding]) -> list[str]:
    """The ids and, where rows use one id for different questions, how each begins."""
    ids = [", ".join(one.ids) for one in findings]
    return [
        name if ids.count(name) == 1 else f"{name} #{ids[: place + 1].count(name)} {_hint(one)}"
        for place, (name, one) in enumerate(zip(ids, findings, strict=True))
    ]


def _hint(finding: Finding) -> str:
    text = finding.question.instructions
    return f"({text[:_LONGEST_HINT]}{'...' * (len(text) > _LONGEST_HINT)})"


def _cells(scores: Scores) -> list[str]:
    losses = scores.log_loss, scores.brier, scores.calibration_error
    return [percent(scores.accuracy), *map(number, losses)]


def _verdict(finding: Finding) -> str:
    if finding.kept == "none":
        parts = [f"unchanged, since {finding.reason}"]
    else:
        with_biases = " and biases" * (finding.kept == "temperature+biases")
        parts = [f"kept a temperature of {finding.correction.temperature:.3g}{with_biases}"]
        if unseen := finding.unseen:
            parts.append(f"no label is {' or '.join(map(repr, unseen))}")
    if repeats := finding.labels - finding.examples:
        parts.append(f"{counted(repeats, 'label')} of repeated inputs merged")
    return "; ".join(parts)
