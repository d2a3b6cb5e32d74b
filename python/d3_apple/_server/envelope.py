"""From a body's bytes to its JSON object and, if it is multipart, the files beside that."""

import json
from collections import Counter
from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from .._core.errors import LimitError, RequestError
from .._core.limits import Limits, over_limit
from .errors import quoted

# Parsed and checked, a value takes some 200 bytes, though it can be written in three.
_BODY_BYTES_A_VALUE = 128


def open_envelope(
    body: bytes | bytearray, content_type: str, limits: Limits
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Whatever is not multipart is read as JSON, since `curl -d` labels its body a form."""
    kind, parameters = parse_options_header(content_type)
    if kind.lower() != b"multipart/form-data":
        return _parse_json(body, limits), {}
    parts = _Parts(limits).read(bytes(body), parameters.get(b"boundary", b""))
    if "request" not in parts:
        raise RequestError("a multipart body needs a part named 'request' that holds the JSON")
    return _parse_json(parts.pop("request"), limits), parts


def _parse_json(text: bytes | bytearray, limits: Limits) -> dict[str, Any]:
    _check_values(text, limits)
    try:
        fields = json.loads(text, object_pairs_hook=_without_repeats)
    except RequestError:
        raise
    except json.JSONDecodeError as error:
        raise RequestError(f"the body is not JSON: {error}") from None
    except ValueError:
        raise RequestError("the body is not UTF-8, or holds a number too long to read") from None
    if not isinstance(fields, dict):
        raise RequestError("the body must be a JSON object with a state and questions")
    return fields


def _check_values(text: bytes | bytearray, limits: Limits) -> None:
    """Each value but the first follows one of these marks, so they bound what parsing makes."""
    most = max(limits.body_bytes, Limits.body_bytes) // _BODY_BYTES_A_VALUE
    if len(text) > most and (marks := sum(map(text.count, b",[{"))) > most:
        raise LimitError(
            f"the JSON has {marks:,} commas and opening brackets, over the limit of {most:,}; "
            "split the request, or raise --limit body_bytes=N",
            "body_bytes",
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The usual reading keeps the last of two keys, which would lose a question or a picture."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((repeated, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise RequestError(f"the key {quoted(repeated)} appears twice in one object")
    return fields


class _Parts:
    """Collects a multipart body in memory. Starlette's reader would spool large files to disk."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._parts: dict[str, bytes] = {}
        self._field, self._value, self._content = bytearray(), bytearray(), bytearray()
        self._name: str | None = None
        self._ended = False

    def read(self, body: bytes, boundary: bytes) -> dict[str, bytes]:
        try:
            MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._field.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_header_end": self._end_header,
                    "on_part_data": lambda data, start, end: self._content.extend(data[start:end]),
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            ).write(body)
        except FormParserError:
            self._ended = False
        if not self._ended:
            raise RequestError("the multipart body is malformed or cut short")
        return self._parts

    def _end_header(self) -> None:
        if self._field.lower() == b"content-disposition":
            name = parse_options_header(bytes(self._value))[1].get(b"name")
            self._name = None if name is None else name.decode(errors="replace")
        self._field.clear()
        self._value.clear()

    def _end_part(self) -> None:
        if self._name is None or self._name in self._parts:
            raise RequestError("each part of a multipart body needs a name of its own")
        if len(self._parts) > self._limits.pictures:
            found = f"the body has at least {len(self._parts):,} files"
            raise over_limit(self._limits, "pictures", found)
        self._parts[self._name] = bytes(self._content)
        self._name = None
        self._content.clear()

    def _end(self) -> None:
        self._ended = True
