"""Writing files and folders so that a failure leaves the old one, never half of the new."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import D3Error, RequestError


def cache_folder() -> Path:
    """Where derived files, such as compiled graphs, are kept between runs."""
    if chosen := os.environ.get("D3_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "d3-apple"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a free path beside `target`; the file or folder made there then takes its place."""
    target = target.resolve()
    draft = target.with_name(f".{target.stem}-{secrets.token_hex(4)}.partial{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if draft.is_dir() and target.is_dir():
            _swap_folders(draft, target)
        else:
            draft.replace(target)
    except OSError as error:
        raise D3Error(f"cannot write {target}: {error.strerror or error}") from error
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        elif draft.exists():
            draft.unlink()


def _swap_folders(draft: Path, target: Path) -> None:
    # A rename cannot replace a folder that holds files, so the old one steps aside first.
    old = draft.with_name(draft.name + ".old")
    try:
        target.rename(old)
        draft.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(old, ignore_errors=True)


def writable_folder(folder: str | os.PathLike[str]) -> Path:
    """The folder, made and tried now rather than hours into a watch."""
    path = Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 (Path's raises for "~name")
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise RequestError(f"cannot write in {path}: {error.strerror}; choose another") from None
    return path
