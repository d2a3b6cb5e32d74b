"""A table's cells, and what each becomes in a format that cannot hold its type."""

import base64
import datetime
import json
import math
import re
from dataclasses import dataclass
from typing import Any

from ..._core.files import STRAY_BYTE

# What a spreadsheet would calculate. A signed number is not, nor is a dash that stands for "none".
_FORMULA = re.compile(
    r"(?![-+]?[\d.,]*(?:\d[eE][-+]?\d+)?%?\Z)(?:[\t\r]|\s*[-+=@\uff0b\uff0d\uff1d\uff20])"
)
_PADDING = re.compile(r"0[0 ()/-]*0")  # as 00000, or 000-00-0000


@dataclass(frozen=True)
class Formatted:
    """A workbook's number or date, with the number format that shows it."""

    value: Any
    format: str


class Uncalculated(str):
    """A formula that its workbook holds no value for."""


def plain(cell: Any) -> Any:
    """The cell without its format. A code such as 00042, whose zeros are its format's, is text."""
    if not isinstance(cell, Formatted):
        return cell
    pattern = re.sub(r'[\\"]', "", cell.format.partition(";")[0])
    if not (type(cell.value) is int and cell.value >= 0 and _PADDING.fullmatch(pattern)):
        return cell.value
    digits = list(str(cell.value).zfill(pattern.count("0")))
    shown = [digits.pop() if mark == "0" else mark for mark in reversed(pattern)]
    return "".join([*digits, *reversed(shown)])


def as_json(cell: Any) -> Any:
    """The cell as strict JSON can hold it. Bytes that are not text become a data URL."""
    value = plain(cell)
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError:
            return data_url(value)
    return str(value)  # dates, times and decimals


def as_string(cell: Any) -> str:
    value = cell if isinstance(cell, str) else as_json(cell)
    if not isinstance(value, str):
        value = "" if value is None else json.dumps(value, ensure_ascii=False)
    return value if value.isascii() else STRAY_BYTE.sub(lambda byte: ascii(byte[0])[1:-1], value)


def data_url(content: bytes) -> str:
    return f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"


def is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_dated(value: Any) -> bool:
    return isinstance(value, datetime.date | datetime.time | datetime.timedelta)


def guarded(text: str) -> str:
    """Text for CSV, with the apostrophe that stops a spreadsheet from calculating it."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text
