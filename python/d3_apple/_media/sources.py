"""Where a media item's bytes come from: a file, memory, a data URL or the web."""

import base64
import io
import os
import re
import stat
from pathlib import Path
from typing import BinaryIO, TypeAlias
from urllib.parse import unquote_to_bytes

from .._core.errors import MediaError
from .._core.files import as_named, expanded
from .._core.limits import Limits

Source: TypeAlias = Path | bytes

BYTES = (bytes, bytearray, memoryview)
_URL = re.compile(r"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)
_DATA_URL = re.compile(r"data:([^,]{0,200}),", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/]{100}")
_LONGEST_NAME = 60


def is_encoded(value: object) -> bool:
    return isinstance(value, (str, os.PathLike, *BYTES))


def is_data_url(text: str) -> bool:
    return _DATA_URL.match(text) is not None


def short_name(value: object) -> str:
    """What to call a media item in a message: never its data, nor a URL's password or query."""
    if not isinstance(value, str | os.PathLike):
        return ""
    text = os.fsdecode(value)
    if text[:5].lower() == "data:":
        return "data URL"
    if url := _URL.search(text):
        # Cutting at the last "@" also hides a password with an unescaped "/" or "#" in it.
        address = text[url.end() :]
        before, _, after = address.rpartition("@")
        name = url[0] + ("" if "?" in before else re.split(r"[?#]", after)[0])
    else:
        name = Path(text).name or text
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME // 2]}...{name[-_LONGEST_NAME // 2 :]}"
    return "".join(letter if letter.isprintable() else "?" for letter in name)


def resolve(value: object, limits: Limits) -> Source:
    """The file or the bytes that `value` stands for, where `is_encoded(value)`."""
    if isinstance(value, BYTES):
        return bytes(value)
    assert isinstance(value, str | os.PathLike)
    if isinstance(value, str):
        if header := _DATA_URL.match(value):
            return _data_of(header[1], value[header.end() :])
        if url := _URL.match(value):
            if url[1].lower() not in ("http", "https"):
                raise MediaError("only http, https and data URLs are read; give a file as a path")
            from .download import download

            return download(value, limits)
    return _file_at(Path(os.fsdecode(value)))


def open_source(source: Source) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    try:
        return source.open("rb")
    except OSError as error:
        raise MediaError(f"cannot open the file: {error.strerror}") from error


def _data_of(header: str, payload: str) -> bytes:
    try:
        data = unquote_to_bytes(payload)
        if not header.lower().endswith(";base64"):
            return data
        # Encoders differ in line breaks, padding and the last two letters of the alphabet.
        letters = data.translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n").rstrip(b"=")
        return base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)
    except ValueError as error:
        raise MediaError("the text after the comma is not valid base64") from error


def _file_at(path: Path) -> Path:
    path = as_named(expanded(path)).absolute()
    try:
        mode = path.stat().st_mode
    except OSError as error:
        absent = isinstance(error, FileNotFoundError)
        reason = "there is no such file" if absent else f"cannot open the file: {error.strerror}"
        hint = "; base64 text must come as a data URL" if _BASE64.search(str(path)) else ""
        raise MediaError(reason + hint) from None  # The cause would quote all of that text.
    except ValueError:
        raise MediaError("the file's name is not valid") from None
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "a pipe or device"
        raise MediaError(f"this is {kind}; give one file, or its bytes")
    return path
