"""Text files as people save them: UTF-8, UTF-16 or UTF-32, with any mark and any line ending."""

import io
import json
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from .errors import RequestError

STANDARD_INPUT = "-"
_STRAY_BYTE = re.compile("[\ud800-\udfff]")
_NOT_UNICODE = "is not UTF-8 or UTF-16 text; save the file as UTF-8"


def source_name(source: str | os.PathLike[str]) -> str:
    return "standard input" if os.fspath(source) == STANDARD_INPUT else os.fspath(source)


def is_piped() -> bool:
    """Whether standard input is a pipe or a file, and not a terminal or the null device."""
    try:
        return not stat.S_ISCHR(os.fstat(_standard_input()).st_mode)
    except (OSError, RequestError):
        return False


def read_text(source: str | os.PathLike[str]) -> str:
    """All of a file, or of standard input for "-", with line feeds for its line endings."""
    return checked_text("".join(read_lines(source)), source_name(source))


def read_lines(source: str | os.PathLike[str]) -> Iterator[str]:
    """The lines as they arrive. Stray bytes are left for `checked_text`, to spoil only one line."""
    try:
        with ExitStack() as cleanup:
            if os.fspath(source) == STANDARD_INPUT:
                file = cleanup.enter_context(open(_standard_input(), "rb", closefd=False))
            else:
                file = cleanup.enter_context(Path(source).open("rb"))
            encoding = json.detect_encoding(file.peek(4)[:4])
            yield from cleanup.enter_context(io.TextIOWrapper(file, encoding, "surrogateescape"))
    except OSError as error:
        raise RequestError(f"cannot read {source_name(source)}: {error.strerror}") from None
    except UnicodeError:
        raise RequestError(f"{source_name(source)} {_NOT_UNICODE}") from None


def checked_text(text: str, name: str = "") -> str:
    """Refuse stray bytes. With the file's `name`, the refusal says which line has them."""
    if stray := _STRAY_BYTE.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        raise RequestError((f"{name}, line {line}: " if name else "") + f"this {_NOT_UNICODE}")
    return text


def _standard_input() -> int:
    if sys.stdin is None:
        raise RequestError("standard input is closed; give a file")
    return sys.stdin.fileno()
