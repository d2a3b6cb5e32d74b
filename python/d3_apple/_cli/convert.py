"""`d3 convert`: from a checkpoint to a bundle for one of the backends."""

import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option, Typer

from .._checkpoints.catalog import CONVERTED_BITS, DEFAULT_MODEL
from .._core.errors import CheckpointError, D3Error
from .._core.files import expanded
from .._core.scratch import gathering_temporary_files
from .options import Json, Revision
from .terminal import complain, console, print_json, printable

if TYPE_CHECKING:
    from .._checkpoints.checkpoint import Checkpoint

convert = Typer(help="Convert a model to a bundle for a backend.", rich_markup_mode=None)

Source = Annotated[str, Argument(help="A short name, a Hub id, a folder, or 'sample'.")]


@convert.command()
def coreml(
    model: Source = DEFAULT_MODEL,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The folder to make. [default: mlpackages/NAME]")
    ] = None,
    weights: Annotated[
        str, Option(help="The text graph's weights: int8, fp16, or fp32 for checking.")
    ] = "int8",
    text_buckets: Annotated[
        str | None,
        Option(metavar="N,N", help="Prompt lengths, in tokens. [default: 256,640,1536,4096]"),
    ] = None,
    vision_buckets: Annotated[
        str | None,
        Option(metavar="N,N", help="Image sizes, in 16 x 16 patches. [default: 320,1536,3072]"),
    ] = None,
    preset: Annotated[
        str,
        Option(
            help="default; camera: one bucket of each kind, for a 2-second look; or phone: "
            "the same, stored smaller."
        ),
    ] = "default",
    rules: Annotated[
        str | None,
        Option(metavar="FILE", help="With --preset phone: ask only these rules, eight a call."),
    ] = None,
    revision: Revision = None,
    json: Json = False,
) -> None:
    """Write a Core ML bundle. This runs on Linux too."""
    from d3_convert.coreml import PRESETS, require_writer, write_bundle

    if preset not in PRESETS:
        raise BadParameter(f"choose from {', '.join(PRESETS)}", param_hint="--preset")
    given = {"text_buckets": text_buckets, "vision_buckets": vision_buckets}
    buckets: dict[str, Any] = {
        name: _sizes(name, sizes) for name, sizes in given.items() if sizes is not None
    }
    plan = PRESETS[preset]
    if rules is not None:
        from .._watch.rules import read_rules

        plan = replace(plan, text_buckets=(), rules=read_rules(rules))
    plan = replace(plan, weights=weights, **buckets)
    require_writer()  # before any download
    checkpoint = _open(model, revision)
    folder = _destination(output, "mlpackages", checkpoint)
    with gathering_temporary_files():  # coremltools keeps a copy of a graph's weights there
        folder = write_bundle(checkpoint, folder, plan, complain)
    _report(checkpoint, folder, json, "" if sys.platform == "darwin" else " --backend coreml-sim")


@convert.command()
def mlx(
    model: Source = DEFAULT_MODEL,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The folder to make. [default: mlx/NAME]")
    ] = None,
    bits: Annotated[
        int | None, Option(help="4, 6 or 8, to quantise the text model. [default: as stored]")
    ] = None,
    no_check: Annotated[
        bool, Option("--no-check", help="Do not measure how far quantising moved the answers.")
    ] = False,
    revision: Revision = None,
    json: Json = False,
) -> None:
    """Write a bundle in mlx-vlm's layout, which both MLX backends load.

    Neither converting nor the closing check holds the whole model in memory.
    """
    from d3_convert.mlx_bundle import require_quantized_once, stored_bits, write_bundle

    from .._checkpoints import hub

    if bits not in (None, *CONVERTED_BITS):
        raise BadParameter("choose 4, 6 or 8", param_hint="--bits")
    source = hub.resolve(model, revision)
    if isinstance(source, hub.HubModel) and source.release and source.release.packing:
        require_quantized_once(model, {source.release.packing.bits}, bits)  # before any download
    checkpoint = _open(model, revision)
    folder = _destination(output, "mlx", checkpoint)
    with _progress("converting", len(checkpoint.weights.shapes)) as advance:
        write_bundle(checkpoint, folder, bits=bits, advance=advance)
    if not json:
        _report(checkpoint, folder, json)
    check: dict[str, Any] = {"moved": None, "check_error": None}
    if not bits or stored_bits(checkpoint):
        complain("the weights were carried over as they were, so no answer moved")
    elif not no_check:
        check |= _check(checkpoint, folder)
    if json:
        _report(checkpoint, folder, json, **check)
    elif check["moved"]:
        _print_movement(check["moved"])


def _check(source: "Checkpoint", folder: Path) -> dict[str, Any]:
    from .._checkpoints.checkpoint import open_checkpoint
    from .._tools.compare.movement import measure_movement, movement_cases

    complain(f"{folder} is written; measuring how far its answers moved (--no-check skips this)")
    try:
        with _progress("checking", 2 * source.config.text.num_hidden_layers) as advance:
            moved = measure_movement(source, open_checkpoint(folder), movement_cases(), advance)
    except (D3Error, MemoryError, OSError) as error:
        reason = str(error) or "out of memory"
        complain(f"{folder} is kept, but its answers could not be checked: {reason}")
        return {"check_error": reason}
    return {"moved": {kind: asdict(spread) for kind, spread in moved.items()}}


def _print_movement(moved: dict[str, dict[str, Any]]) -> None:
    print("\nHow far the probabilities moved from the source's, on built-in requests:")
    print(f"{'':<10}{'QUESTIONS':>9}{'CHANGED':>9}{'MEDIAN':>9}{'P90':>9}{'LARGEST':>9}")
    for kind, row in moved.items():
        sizes = "".join(f"{row[key]:>9.4f}" for key in ("median", "p90", "largest"))
        print(f"{kind:<10}{row['questions']:>9}{row['changed']:>9}{sizes}")


@contextmanager
def _progress(title: str, steps: int) -> Iterator[Callable[[], None]]:
    from rich.progress import Progress

    screen = console(stderr=True)
    with Progress(console=screen, transient=True, disable=not screen.is_terminal) as progress:
        task = progress.add_task(title, total=steps)
        yield lambda: progress.advance(task)


def _open(model: str, revision: str | None) -> "Checkpoint":
    from .._checkpoints import hub
    from .._checkpoints.checkpoint import open_checkpoint
    from .._checkpoints.coreml_bundle import is_bundle

    if is_bundle(source := hub.locate(model, revision)):
        raise CheckpointError(f"{source} is a Core ML bundle already; convert its checkpoint")
    return open_checkpoint(source)


def _destination(output: Path | None, usual: str, checkpoint: "Checkpoint") -> Path:
    return expanded(output or Path(usual, folder_name(checkpoint.parts.name)))


def _report(
    checkpoint: "Checkpoint", folder: Path, json: bool, flags: str = "", **more: Any
) -> None:
    sizes = {path.name: _bytes(path) for path in sorted(folder.iterdir(), key=_natural_order)}
    if json:
        print_json({"model": checkpoint.parts.name, "path": str(folder), "bytes": sizes, **more})
        return
    for name, size in {**sizes, str(folder): sum(sizes.values())}.items():
        print(f"{size / 1e6:10,.2f} MB  {printable(name)}")
    complain(f"to use it: d3 ask --model {shlex.quote(str(folder))}{flags} ...")


def folder_name(model_name: str) -> str:
    """A checkpoint names itself, so its name must not be able to lead out of a folder."""
    return re.sub(r"[^\w.-]+", "-", model_name).strip(".-") or "model"


def _sizes(name: str, listed: str) -> tuple[int, ...]:
    if not re.fullmatch(r" *[0-9]{1,9}( *, *[0-9]{1,9})* *", listed):
        flag = f"--{name.replace('_', '-')}"
        raise BadParameter("write whole numbers with commas between, as 256,640", param_hint=flag)
    return tuple(map(int, listed.split(",")))


def _bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), path.name)
