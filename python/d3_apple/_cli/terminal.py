"""Showing users' text in a terminal without letting it act there."""

import errno
import json
import re
import sys
import unicodedata
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from .streams import Remarks

if TYPE_CHECKING:
    from rich.console import Console

_ACTIVE = ("Cc", "Cs", "Zl", "Zp")
# Overrides and isolates of writing direction, which would reorder the figures after a name.
_REORDERING = frozenset(map(chr, (*range(0x202A, 0x202F), *range(0x2066, 0x206A))))
_ACTIVE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

# Under a live panel, standard error passes through standard output, which may be blocked.
complaints = Remarks()


def printable(text: str) -> str:
    """`text` on one line, with control characters spelt out."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _ACTIVE or character in _REORDERING
        else character
        for character in text
    )


def complain(message: str) -> None:
    complaints.write(partial(sys.stderr.write, f"d3: {printable(message)}\n"))


def clock(time: float) -> str:
    """An event's time: a local date, or a place in a recording."""
    from .._watch.saving import is_date

    if is_date(time):
        return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"
    minutes, tenths = divmod(round(time * 10), 600)
    return f"{minutes:02}:{tenths / 10:04.1f}"


def json_line(value: object, *, ascii_only: bool = False) -> str:
    """`value` as one line of JSON that is safe to show."""
    text = json.dumps(value, ensure_ascii=ascii_only)
    return _ACTIVE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def print_json(value: object) -> None:
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    print(json_line(value, ascii_only=not is_unicode), flush=True)


def console(*, stderr: bool = False) -> "Console":
    """A console that reads no markup or emoji codes in what it prints, and adds no colour to it."""
    from rich.console import Console

    class Screen(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError(errno.EPIPE, "Broken pipe")  # Rich would exit, from any thread

    return Screen(stderr=stderr, markup=False, emoji=False, highlight=False)
