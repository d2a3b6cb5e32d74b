"""The images and videos that folders and globs stand for, in the order that Finder lists them."""

import glob
import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from ..._core.errors import D3Warning, RequestError
from ..._core.files import as_named, expanded

MediaKind: TypeAlias = Literal["image", "video"]

# Raw files are here so that each gets a row, which says to export it.
_IMAGES = "jpg jpeg jpe jfif png webp gif tif tiff bmp avif heic heif hif jp2 ppm pgm pbm"
_RAW = "dng cr2 cr3 nef arw raf orf rw2"
_VIDEOS = "mp4 m4v mov qt 3gp webm mkv avi mpg mpeg mts m2ts ts flv ogv wmv asf"
_KINDS: dict[str, MediaKind] = {
    **{f".{ending}": "image" for ending in f"{_IMAGES} {_RAW}".split()},
    **{f".{ending}": "video" for ending in _VIDEOS.split()},
}
# Hidden names cover .DS_Store, ._*, .Trashes and .Spotlight-V100. But .NAME.icloud stands for a
# file that is not downloaded, which the user should hear of.
_CLUTTER = re.compile(
    r"""\.(?!\.?\Z|.*\.icloud\Z).* | __MACOSX | Icon\r | Thumbs\.db | desktop\.ini | @eaDir
      | \$RECYCLE\.BIN | System\ Volume\ Information | .*\.(?:aae|xmp|thm|app|photoslibrary)""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_ALL: tuple[MediaKind, ...] = ("image", "video")
WILDCARD = re.compile(r"[*?[]")


def media_kind(name: str) -> MediaKind | None:
    return _KINDS.get(os.path.splitext(name)[1].lower())  # noqa: PTH122 (Path interns each name)


def is_folder_or_glob(name: str) -> bool:
    """A file that exists is never a glob, whatever is in its name."""
    path = as_named(expanded(name))
    return path.is_dir() if os.path.lexists(path) else bool(WILDCARD.search(name))


def media_files(
    names: Sequence[str], kinds: Collection[MediaKind] = _ALL, *, only_media: bool = False
) -> list[str]:
    """Each name in turn: a file as it is, and a folder or glob as its files of those `kinds`.

    Folders are searched at every depth. A file comes once, under a path that starts as typed.
    `only_media` leaves out named files of other kinds too, for what a shell made of a glob.
    """
    found: dict[str, None] = {}
    others = Counter[str]()
    names = [name for name in names if not _CLUTTER.fullmatch(Path(name).name)] or names
    for name in names:
        is_named = not is_folder_or_glob(name)
        if is_named and not only_media:
            found[name] = None
            continue
        files = []
        for file in [name] if is_named else _files_in(name):
            if media_kind(file) in kinds:
                files.append(file)
            elif not media_kind(file):
                others[Path(file).suffix.lower() or "no ending"] += 1
        if not files and not is_named and not (only_media and os.path.lexists(name)):
            raise _none_in(name, kinds)
        found |= dict.fromkeys(sorted(files, key=natural_order))
    if names and not found:
        raise _none_in(" or ".join(names[:3]), kinds)
    if others:
        counts = ", ".join(f"{count:,} with {ending}" for ending, count in others.most_common(5))
        warnings.warn(f"files that are not media are left out: {counts}", D3Warning, stacklevel=1)
    return list(found)


def _none_in(name: str, kinds: Collection[MediaKind]) -> RequestError:
    return RequestError(f"there are no {' or '.join(f'{kind}s' for kind in kinds)} in {name}")


def natural_order(path: str) -> str:
    """A key that puts 2 before 10, ignores case, and keeps each folder's files together."""
    padded = re.sub(r"\d+", lambda number: number[0].zfill(20), path.casefold())
    return f"{padded.replace(os.sep, chr(1))}\0{path}"


def _files_in(name: str) -> Iterator[str]:
    if (folder := as_named(expanded(name))).is_dir():
        yield from _walk(str(folder))
        return
    parts = expanded(name).parts
    # The folders that exist are meant as they are spelt, even "Photos [2024]".
    typed = max(n for n in range(len(parts)) if os.path.isdir(Path(*parts[:n])))  # noqa: PTH112
    root, pattern = Path(*parts[:typed]), str(Path(*parts[typed:]))
    for match in glob.iglob(pattern, root_dir=root, recursive=True):  # noqa: PTH207 (hides dots)
        if not any(map(_CLUTTER.fullmatch, match.split(os.sep))):  # noqa: PTH206
            if not (path := root / match).is_dir():
                yield str(path)
            elif "**" not in pattern:
                yield from _walk(str(path))


def _walk(top: str) -> Iterator[str]:
    def skip(error: OSError) -> None:
        reason = f"cannot read {error.filename}: {error.strerror}"
        if error.filename == top:
            raise RequestError(reason)
        warnings.warn(f"{reason}; it is left out", D3Warning, stacklevel=1)

    for folder, folders, files in os.walk(top, onerror=skip):
        folders[:] = [name for name in folders if not _CLUTTER.fullmatch(name)]
        for name in files:
            if not _CLUTTER.fullmatch(name):
                yield os.path.join(folder, name).removeprefix("./")  # noqa: PTH118
