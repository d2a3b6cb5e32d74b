"""`d3 compare`: whether two ways of running a model give the same answers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from .._core.errors import D3Error
from .options import Json, ModelFlags
from .results import RowProgress
from .terminal import complain, console, print_json, printable

if TYPE_CHECKING:
    from .._tools.compare.comparison import Comparison, Run


def compare(
    reference: Annotated[str, Argument(help="The target to trust.")],
    candidate: Annotated[str | None, Argument(help="The target to check.")] = None,
    requests: Annotated[
        str | None,
        Option(metavar="FILE", help="Requests, as d3 ask reads them. [default: a built-in set]"),
    ] = None,
    record: Annotated[
        Path | None, Option(metavar="FILE", help="Save the reference's answers, to compare later.")
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(help="How far a probability may differ. [default: 0.0001 in float32, else 0.04]"),
    ] = None,
    max_pixels: Annotated[
        int | None, Option(help="The most pixels of each image and frame, on both targets.")
    ] = None,
    limit: Annotated[
        list[str] | None, Option(metavar="NAME=N", help="Change a limit, as for d3 ask.")
    ] = None,
    like_upstream: Annotated[
        bool, Option("--like-upstream", help="Read media and text as the reference runtime does.")
    ] = False,
    trust_remote_code: Annotated[
        bool,
        Option("--trust-remote-code", help="Let the checkpoint's code run, and check our prompts."),
    ] = False,
    json: Json = False,
) -> None:
    """Run the same requests on two targets, and fail if their answers differ.

    A target is a model, a server's URL or a recording. Its own settings follow it, after commas:
    backend, dtype, compute-units, max-pixels, revision and api-key. backend=upstream is the
    checkpoint's own PyTorch runtime.

    \b
      d3 compare d3-edge,dtype=float32 d3-edge,dtype=float16
      d3 compare d3-edge mlpackages/d3-edge --requests mine.jsonl
      d3 compare d3-edge,backend=upstream --trust-remote-code --record upstream.json
      d3 compare upstream.json http://127.0.0.1:8000
    """
    from .._media import MediaOptions
    from .._tools.compare.cases import read_cases
    from .._tools.compare.comparison import compare_targets, run_target
    from .._tools.compare.recording import recordable
    from .._tools.compare.targets import Target, use_full_float32, usual_cases

    if candidate is None and record is None:
        raise BadParameter("give a second target, or --record FILE to save this one's answers")
    if tolerance is not None and not 0 <= tolerance <= 1:
        raise BadParameter("a difference in probability is from 0 to 1", param_hint="--tolerance")
    use_full_float32()
    media = MediaOptions(max_pixels, like_upstream, ModelFlags(limit=limit).limits())
    typed = [reference] if candidate is None else [reference, candidate]
    targets = [Target.parse(target, media, trusted=trust_remote_code) for target in typed]
    cases = usual_cases(targets) if requests is None else read_cases(requests, media.limits)
    record = record and recordable(record)
    for target in targets:
        target.check(cases)
        if record and target.recording and target.recording.resolve() == record.resolve():
            raise BadParameter(f"--record would overwrite {record}, which is one of the targets")

    if candidate is None:
        with _progress(len(cases)) as advance:
            run = run_target(targets[0], cases, advance, record)
        _tell_of_recording(run, str(record), json)
    else:
        with _progress(2 * len(cases)) as advance:
            comparison = compare_targets(targets[0], targets[1], cases, tolerance, advance, record)
        _tell_of_comparison(comparison, json)


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    with RowProgress(total) as progress:

        def advance() -> None:
            progress.start()  # only now, since a download shows a bar of its own
            progress.advance()

        yield advance


def _tell_of_recording(run: "Run", path: str, json: bool) -> None:
    refusals = [reason for outcome in run.outcomes for reason in outcome.refusals.values()]
    answers = sum(len(outcome.probabilities) for outcome in run.outcomes)
    warnings = [run.source.warning] if run.source.warning else []
    if json:
        counts = {"path": path, "answers": answers, "refused": len(refusals)}
        print_json(counts | {"warnings": warnings} if warnings else counts)
    complain(f"{path} now holds {answers:,} answers of {run.source}")
    for warning in warnings:
        complain(f"warning: {warning}")
    if run.misworded:
        raise D3Error(f"the prompts are not those of the checkpoint's code: {run.misworded[0]}")
    if refusals:
        raise D3Error(f"it refused {len(refusals):,} of the questions; the first: {refusals[0]}")


def _tell_of_comparison(comparison: "Comparison", json: bool) -> None:
    from .._tools.compare.comparison import report, verdict

    if json:
        print_json(comparison.as_json())
    else:
        for line in report(comparison):
            print(printable(line))
        style = "red" if comparison.disagreements else "green"
        console().print(printable(verdict(comparison)), style=style, soft_wrap=True)
    if comparison.disagreements:
        raise Exit(1)
