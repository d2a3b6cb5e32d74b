"""The folder that a bundle is written to: whole or not at all, and never over anything else."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from d3_apple._core.errors import D3Error
from d3_apple._core.files import replacing, reset_modes

_FINDER_FILES = (".DS_Store", "._")


@dataclass(frozen=True)
class BundleKind:
    name: str  # with its article
    recognises: Callable[[Path], bool]
    files: tuple[str, ...]  # patterns for all that such a bundle may hold


@contextmanager
def new_bundle(kind: BundleKind, output: Path, size: int) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `output` if the block finishes."""
    with replacing(output) as draft:
        _require_replaceable(kind, output)
        if (free := shutil.disk_usage(draft.parent).free) < size:
            raise D3Error(
                f"the bundle needs about {size / 1e9:.1f} GB and {output.resolve().parent} has "
                f"{free / 1e9:.1f} GB free; make room, or choose another --output"
            )
        draft.mkdir()
        yield draft
        reset_modes(draft)
        _require_replaceable(kind, output)  # minutes have passed


def _require_replaceable(kind: BundleKind, output: Path) -> None:
    if not output.exists():
        return
    names = None
    if output.is_dir():
        names = {path.name for path in output.iterdir() if not path.name.startswith(_FINDER_FILES)}
    if names is None or (names and not kind.recognises(output)):
        raise D3Error(f"{output} exists and is not {kind.name}; choose another --output")
    if others := sorted(name for name in names if not any(fnmatch(name, f) for f in kind.files)):
        raise D3Error(
            f"replacing {output} would delete {others[0]}, which is no part of a bundle; "
            "move it, or choose another --output"
        )
