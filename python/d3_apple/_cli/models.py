"""`d3 models` and `d3 pull`: which models there are, and getting one onto this machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from .._checkpoints.catalog import (
    CONVERTED_BITS,
    DEFAULT_MODEL,
    PACKAGES,
    RELEASES,
    SAMPLE,
    Packing,
    Release,
)
from .options import Json, Revision
from .terminal import complain, console, print_json, printable

if TYPE_CHECKING:
    from rich.console import Console

    from .._backends.memory import Capacity


def models(json: Json = False) -> None:
    """List the published models, which fit this machine and which are on it, offline."""
    from .._backends.mlx import capacity

    room = capacity()
    originals = [_describe(release, room) for release in RELEASES]
    packages = [_describe(package, room) for package in PACKAGES]
    if json:
        print_json({"models": originals, "quantized": packages, "memory_bytes": room.bytes})
        return
    screen = console()
    _print_downloads(screen, originals + packages)
    _print_memory(screen, originals + packages, room)
    screen.print(
        f"\nThe default is {DEFAULT_MODEL}. First use downloads a model, as does d3 pull MODEL.\n"
        f"--model {SAMPLE} is a bundled toy that needs no download.",
        soft_wrap=True,
    )


def _print_downloads(screen: "Console", rows: list[dict[str, Any]]) -> None:
    screen.print(f"{'MODEL':<14}{'PARAMETERS':>10}{'DOWNLOAD':>10}  REVISION  CACHED", style="dim")
    for row in rows:
        sizes = f"{row['parameters'] / 1e9:>8.2f} B{row['download_bytes'] / 1e9:>7.1f} GB"
        revision = (row["revision"] or "unpinned")[:8]
        line = f"{row['name']:<14}{sizes}  {revision}  {'yes' if row['path'] else 'no'}"
        screen.print(line, style="green" if row["cached"] else None, soft_wrap=True)
    screen.print("Those named W4A16 or INT4 are quantised to 4 bits by the makers.", soft_wrap=True)


def _print_memory(screen: "Console", rows: list[dict[str, Any]], room: "Capacity") -> None:
    def cell(form: dict[str, Any]) -> str:
        verdict = "fits" if form["fits"] else "too big"
        mark = "*" if form["fits"] and form["dtype"] != room.dtype else ""
        return f"{form['bytes'] / 1e9:>6.1f} {verdict + mark:<7}"

    screen.print(
        f"\nGB of memory for the weights, of the {room.bytes / 1e9:.1f} GB that this machine can "
        "give,\nas published and after d3 convert mlx MODEL --bits N:",
        soft_wrap=True,
    )
    titles = ["PUBLISHED", *(f"--bits {bits}" for bits in CONVERTED_BITS)]
    heading = "".join(f"  {title:<12}" for title in titles)
    screen.print(f"{'MODEL':<14}{heading}".rstrip(), style="dim", soft_wrap=True)
    lines = [f"{row['name']:<14}{''.join(map(cell, row['memory'].values()))}" for row in rows]
    for line in lines:
        screen.print(line.rstrip(), soft_wrap=True)
    if not room.keeps_quantized:
        screen.print(f"Without a GPU, weights are expanded to {room.dtype}.", soft_wrap=True)
    if any("*" in line for line in lines):
        screen.print(f"* Only with --dtype {room.compact().dtype}, which is slow.", soft_wrap=True)


def _describe(release: Release, room: "Capacity") -> dict[str, Any]:
    from .._checkpoints import hub

    folder = hub.downloaded(hub.HubModel(release.repo, release.revision))
    forms = {"published": release.packing}
    if not release.packing:
        forms |= {f"bits_{bits}": Packing(bits) for bits in CONVERTED_BITS}
    return {
        "name": release.name,
        "repo": release.repo,
        "revision": release.revision,
        "parameters": release.parameters,
        "download_bytes": release.download_bytes,
        "default": release.name == DEFAULT_MODEL,
        "cached": folder is not None,
        "path": folder and str(folder),
        "original": release.original,
        "memory": {name: _memory(release, packing, room) for name, packing in forms.items()},
    }


def _memory(release: Release, packing: Packing | None, room: "Capacity") -> dict[str, Any]:
    """In the default dtype if it fits so, or else in the smallest."""
    if not room.fits(release.size, packing):
        room = room.compact()
    needed = room.needed_by(release.size, packing)
    return {"bytes": needed, "fits": needed <= room.bytes, "dtype": room.dtype}


def pull(
    name: Annotated[
        str | None,
        Argument(
            metavar="MODEL",
            help=f"A short name, a Hub id, or a folder to check. [default: {DEFAULT_MODEL}]",
        ),
    ] = None,
    model: Annotated[str | None, Option("--model", "-m", help="The same as MODEL.")] = None,
    revision: Revision = None,
    force: Annotated[bool, Option("--force", help="Download it again, even if cached.")] = False,
    json: Json = False,
) -> None:
    """Download a model, check every byte of it, and print its folder."""
    from .._checkpoints import hub, manifest, receipts
    from .._checkpoints.checkpoint import open_checkpoint
    from .._checkpoints.coreml_bundle import is_bundle, open_bundle

    if len(named := {name, model} - {None}) > 1:
        raise BadParameter("give MODEL or --model, not both")
    source = hub.resolve(DEFAULT_MODEL if not named else name or model or "", revision)
    if isinstance(source, Path):
        folder = source
        receipts.verify_every_byte(folder)
    else:
        folder = hub.download(source, force=force)
    if is_bundle(folder):
        verified = bool(open_bundle(folder).checksums)
    else:
        open_checkpoint(folder)
        verified = manifest.describes(folder)
    if json:
        commit = hub.commit_of(folder)
        print_json(
            {"model": str(source), "revision": commit, "path": str(folder), "verified": verified}
        )
        return
    outcome = "every byte matches its manifest" if verified else "it has no manifest to check"
    complain(f"{source} is ready; {outcome}")
    print(printable(str(folder)))
