"""What a client may have read: files under the user's folders, data URLs, and the web if allowed.

A client's path is never followed past those folders, so no answer can depend on what lies beyond
them. Files that refer to other files, such as playlists, are refused by `_media.containers`.
"""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from .._core.errors import MediaError, RequestError, naming
from .._core.files import as_named, expanded
from .._core.limits import Limits
from .._core.urls import URL
from .._media.sources import Source, is_data_url, resolve, short_name
from .._tools.tables.folders import WILDCARD, media_files

_FILE_URL = re.compile(r"file:(?://(?:localhost)?)?(?=/)", re.IGNORECASE)
_ADD_A_FOLDER = "the user can add a folder by starting d3 mcp with --allow FOLDER"


class Access:
    def __init__(self, folders: Sequence[str], *, urls: bool, limits: Limits) -> None:
        self._urls, self._limits = urls, limits
        self._folders: list[Path] = []  # without links
        self._spellings: dict[Path, Path] = {}
        for typed in folders:
            folder = as_named(expanded(typed))
            if not typed or not os.path.isdir(folder):  # noqa: PTH112 (Path's raises if too long)
                raise RequestError(f"--allow {typed}: there is no such folder")
            self._folders.append(real := folder.resolve())
            self._spellings |= {real: real, Path(os.path.abspath(folder)): real}  # noqa: PTH100

    def in_words(self) -> str:
        """For the tools' descriptions."""
        web = ", or an http(s) URL" if self._urls else ""
        if not self._folders:
            return f"No files can be read: give each item as a base64 data: URL{web}."
        listed = as_unicode(" or ".join(map(str, self._folders)))
        return f"Give each item as a path under {listed}, or as a base64 data: URL{web}."

    def item(self, typed: str) -> Source:
        """An image or video, in a form that leaves the model nothing to interpret."""
        with naming(short_name(typed)):
            if not _is_address(typed):
                found, rest = self._split(typed)
                if rest:
                    raise self._missing()
                return found
            if not is_data_url(typed) and not re.match("(?i)https?://", typed):
                raise MediaError("streams and cameras are never read; give a video file")
            if not is_data_url(typed) and not self._urls:
                raise MediaError("URLs are not fetched unless d3 mcp is started with --allow-urls")
            return resolve(typed, self._limits)

    def videos(self, typed: str) -> list[tuple[str, Source]]:
        """The videos that an item, a folder or a glob stands for, each with a name to report."""
        if _is_address(typed):
            return [(short_name(typed), self.item(typed))]
        with naming(short_name(typed)):
            found, rest = self._split(typed)
            if not rest and not found.is_dir():
                return [(typed, found)]
            if rest and not (WILDCARD.search(rest[0]) and found.is_dir()):
                raise self._missing()
            if videos := self._matching(found, rest):
                return videos
            raise MediaError("there are no videos here")

    def _split(self, typed: str) -> tuple[Path, Sequence[str]]:
        """As much of a path as exists, without links, and the rest. It may start in any folder."""
        if not self._folders:
            raise MediaError(f"no files can be read; give a data: URL, or {_ADD_A_FOLDER}")
        if url := _FILE_URL.match(typed):
            typed = unquote(typed[url.end() :])
        if "\0" in typed:
            raise MediaError("the file's name is not valid")
        # Not "~name", which would tell who has an account here.
        path = Path.home() / typed[2:] if typed == "~" or typed.startswith("~/") else Path(typed)
        # ".." is taken out by spelling alone, since following it would visit other folders.
        choices = dict.fromkeys(Path(os.path.normpath(one / path)) for one in self._folders)
        walks = [
            self._walk(real, choice.relative_to(spelling).parts)
            for choice in choices
            for spelling, real in self._spellings.items()
            if choice.is_relative_to(spelling)
        ]
        if not walks:
            raise self._outside()
        return min(walks, key=lambda walk: len(walk[1]))

    def _walk(self, place: Path, parts: Sequence[str]) -> tuple[Path, Sequence[str]]:
        """Follow one part at a time, so that a link cannot lead out, even to come back in."""
        for index, part in enumerate(parts):
            if not os.path.lexists(entry := as_named(place / part)):
                return place, parts[index:]
            if (target := self._target(entry)) is None:
                raise self._outside()
            if not os.path.exists(target):  # noqa: PTH110 (Path's raises for a long name)
                return place, parts[index:]  # The model would go on to look for a look-alike.
            place = target
        return place, ()

    def _target(self, entry: Path) -> Path | None:
        real = Path(os.path.realpath(entry))
        return real if any(map(real.is_relative_to, self._folders)) else None

    def _matching(self, folder: Path, pattern: Sequence[str]) -> list[tuple[str, Source]]:
        """`glob` would follow links to other folders, and the walk of a folder does not."""
        try:
            names = media_files([str(folder)], ["video"])
        except RequestError:
            return []
        return [
            (name, target)
            for name in names
            if _matches(Path(name).relative_to(folder).parts, pattern)
            and (target := self._target(Path(name)))
            and target.exists()
        ]

    def _missing(self) -> MediaError:
        return MediaError(f"there is no such file. {self.in_words()}")

    def _outside(self) -> MediaError:
        return MediaError(f"this is outside the folders that may be read; {_ADD_A_FOLDER}")


def as_unicode(text: str) -> str:
    """Text that a reply can carry, even with a file's name that is not UTF-8 in it."""
    return text.encode(errors="backslashreplace").decode()


def _is_address(typed: str) -> bool:
    return is_data_url(typed) or bool(URL.match(typed) and not _FILE_URL.match(typed))


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a glob matches this file, or a folder that holds it."""
    reached = {0}  # how many parts the pattern so far can have matched
    for piece in pattern:
        if piece == "**":
            reached = set(range(min(reached, default=len(parts) + 1), len(parts) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(parts) and fnmatchcase(parts[n], piece)}
    return bool(reached)
