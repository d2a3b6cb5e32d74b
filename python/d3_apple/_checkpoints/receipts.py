"""Remembering which downloads have had every byte checked.

Loading compares big files with the manifest by size alone. That is safe only after one full check,
which may have failed, been interrupted, or never run because another program filled the cache.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from .._core.errors import D3Error
from .._core.files import cache_folder, replacing
from . import manifest
from .coreml_bundle import is_bundle, open_bundle

_FORMAT = "d3-receipt/1"


def is_checked(folder: Path) -> bool:
    """Whether the folder passed `check`, and none of its files has been touched since."""
    try:
        return _receipt(folder).read_text() == _fingerprint(folder)
    except (OSError, ValueError):
        return False


def check(folder: Path) -> None:
    """Verify every byte. If no receipt can be written, the only cost is doing so again."""
    with suppress(OSError):
        _receipt(folder).unlink()
    fingerprint = _fingerprint(folder)
    verify_every_byte(folder)
    with suppress(D3Error, OSError), replacing(_receipt(folder)) as draft:
        draft.write_text(fingerprint)


def verify_every_byte(folder: Path) -> None:
    if is_bundle(folder):
        open_bundle(folder).verify(every_byte=True)
    else:
        manifest.verify(folder, every_byte=True)


def _receipt(folder: Path) -> Path:
    return cache_folder() / "receipts" / hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()


def _fingerprint(folder: Path) -> str:
    paths = folder.rglob("*") if is_bundle(folder) else folder.iterdir()
    files = {str(path): path.stat() for path in sorted(paths) if path.is_file()}
    lines = (f"{name!a} {file.st_size} {file.st_mtime_ns}" for name, file in files.items())
    return "\n".join([_FORMAT, *lines])
