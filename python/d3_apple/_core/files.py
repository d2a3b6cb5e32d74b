"""Finding and reading files as people name and save them, and writing without risk to old ones."""

import io
import json
import os
import re
import stat
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import D3Error, RequestError
from .scratch import clear_abandoned, scratch_folder

STANDARD_INPUT = "-"
STRAY_BYTE = re.compile("[\ud800-\udfff]")
_NOT_UNICODE = "is not UTF-8 or UTF-16 text; save the file as UTF-8"
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")


def expanded(typed: str | os.PathLike[str]) -> Path:
    """With a leading "~" as the home folder. `Path.expanduser` raises for a file called "~name"."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def as_named(typed: str | os.PathLike[str]) -> Path:
    """The path as typed or, if nothing is there, the only one that looks the same on screen.

    macOS, for one, puts a narrow no-break space before "AM" in a screenshot's name.
    """
    if os.path.lexists(path := Path(typed)):
        return path
    found = Path()
    for part in path.parts:
        twins = [part] if os.path.lexists(found / part) else _look_alikes(found, part)
        if not twins:
            return path
        if len(twins) > 1:
            raise RequestError(
                f"there is no {part!r}, but {' and '.join(map(ascii, twins))} both look like it; "
                "rename one"
            )
        found /= twins[0]
    return found


def _look_alikes(folder: Path, name: str) -> list[str]:
    with suppress(OSError):
        look = _look(name)
        return sorted(entry.name for entry in folder.iterdir() if _look(entry.name) == look)
    return []


def _look(name: str) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", name)).split())


def source_name(source: str | os.PathLike[str]) -> str:
    return "standard input" if os.fspath(source) == STANDARD_INPUT else os.fspath(source)


def is_piped() -> bool:
    """Whether standard input is a pipe or a file, and not a terminal or the null device."""
    try:
        return not stat.S_ISCHR(os.fstat(_standard_input()).st_mode)
    except (OSError, RequestError):
        return False


def is_stream(path: Path) -> bool:
    """Whether it stands for a stream, even if that leads to a file, as /dev/stdout may."""
    return path.is_relative_to("/dev") and not path.is_relative_to("/dev/shm")


def read_text(source: str | os.PathLike[str]) -> str:
    """All of a file, or of standard input for "-", with line feeds for its line endings."""
    return checked_text("".join(read_lines(source)), source_name(source))


def read_lines(source: str | os.PathLike[str], *, newline: str | None = None) -> Iterator[str]:
    """The lines as they arrive. Stray bytes are left for `checked_text`, to spoil only one line."""
    try:
        with ExitStack() as cleanup:
            if os.fspath(source) == STANDARD_INPUT:
                file = cleanup.enter_context(open(_standard_input(), "rb", closefd=False))
            else:
                file = cleanup.enter_context(as_named(source).open("rb"))
            encoding = json.detect_encoding(file.peek(4)[:4])
            text = io.TextIOWrapper(file, encoding, "surrogateescape", newline)
            yield from cleanup.enter_context(text)
    except OSError as error:
        raise RequestError(f"cannot read {source_name(source)}: {error.strerror}") from None
    except UnicodeError:
        raise RequestError(f"{source_name(source)} {_NOT_UNICODE}") from None


def checked_text(text: str, name: str = "") -> str:
    """Refuse stray bytes. With the file's `name`, the error says which line has them."""
    if stray := STRAY_BYTE.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        raise RequestError((f"{name}, line {line}: " if name else "") + f"this {_NOT_UNICODE}")
    return text


def _standard_input() -> int:
    if sys.stdin is None:
        raise RequestError("standard input is closed; give a file")
    return sys.stdin.fileno()


def cache_folder() -> Path:
    """Where derived files, such as compiled graphs, are kept between runs."""
    if chosen := os.environ.get("D3_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "d3-apple"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a free path on `target`'s disk; the file or folder made there then takes its place."""
    target = target.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        clear_abandoned(target.parent)
        with scratch_folder(target.parent, target.stem) as scratch:
            yield (draft := scratch / target.name)
            if draft.is_dir() and target.is_dir():
                _swap_folders(draft, target)
            else:
                draft.replace(target)
    except OSError as error:
        raise D3Error(f"cannot write {target}: {error.strerror or error}") from error


def _swap_folders(draft: Path, target: Path) -> None:
    # A rename cannot replace a folder that holds files, so the old one steps aside first.
    old = draft.with_name(draft.name + ".old")
    try:
        target.rename(old)
        draft.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)


def reset_modes(folder: Path) -> None:
    """Give all that is in a folder of ours the modes that the umask gave the folder.

    Libraries that build their output in temporary files leave it readable by its owner alone.
    """
    mode = stat.S_IMODE(folder.stat().st_mode)
    for path in folder.rglob("*"):
        found = path.lstat()
        with suppress(OSError):  # exFAT and some network disks have no modes
            if stat.S_ISDIR(found.st_mode):
                path.chmod(mode)
            elif stat.S_ISREG(found.st_mode) and found.st_nlink == 1:  # a link is someone's file
                path.chmod(mode & 0o666)


def writable_folder(folder: str | os.PathLike[str]) -> Path:
    """The folder, made and tried now rather than hours into a watch."""
    path = expanded(folder).absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
        clear_abandoned(path)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise RequestError(f"cannot write in {path}: {error.strerror}; choose another") from None
    return path
