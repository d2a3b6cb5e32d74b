"""Reading JSON strictly: a repeated key is refused, where Python would keep only the last."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..._core.errors import RequestError
from ..._core.limits import Limits, over_limit
from .syntax_hints import json_advice

_SPACE = re.compile(r"[\s\ufeff]*")  # files joined with `cat` keep their byte-order marks
_BEFORE_ITEM = re.compile(r"[\s\ufeff]*[\[,]\s*")


class TextError(RequestError):
    """An error in JSON or YAML text, whose `line` counts from 1."""

    def __init__(self, message: object, line: int) -> None:
        super().__init__(str(message))
        self.line = line


def json_values(text: str, limits: Limits) -> Iterator[tuple[int, Any]]:
    """Each value with the line that it starts on. Several may follow one another, as from `jq`."""
    position, line = 0, 1
    while (gap := _SPACE.match(text, position)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            value, position = _DECODER.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            reason = f"{error.msg[0].lower()}{error.msg[1:]}".removesuffix(" at")
            message = f"not JSON: {reason} at column {error.colno}{json_advice(text, error.pos)}"
            raise TextError(message, error.lineno) from None
        except RecursionError:
            raise TextError(too_deep(limits), line) from None
        except RequestError as error:
            raise TextError(error, line) from None
        except ValueError:
            raise TextError("an integer is too long to read; put it in quotes", line) from None
        yield line, value
        line += text.count("\n", gap.end(), position)


def json_items(text: str) -> Iterator[tuple[int, Any]]:
    """Each item of an array that is known to be sound, with the line that it starts on."""
    position, line = 0, 1
    while (gap := _BEFORE_ITEM.match(text, position)) and text[gap.end()] != "]":
        line += gap[0].count("\n")
        item, position = _DECODER.raw_decode(text, gap.end())
        yield line, item
        line += text.count("\n", gap.end(), position)


def too_deep(limits: Limits) -> RequestError:
    """The error for nesting that no parser should follow to its end."""
    if limits.json_depth < sys.getrecursionlimit() // 4:
        return over_limit(limits, "json_depth", "the nesting is too deep")
    return RequestError("the nesting is deeper than Python can read; flatten it")


def repeated_key(key: str) -> str:
    return f"the key {key!r} appears twice; rename or remove one"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise RequestError(repeated_key(key))
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
