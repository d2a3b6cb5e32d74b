"""A table of any format: naming its columns, and keeping its rows."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from unicodedata import normalize

from ..._core.errors import RequestError, closest
from .cells import is_empty, unguarded

_MOST_NAMED = 12


class Record(NamedTuple):
    line: int
    cells: Sequence[Any]
    error: str | None = None


@dataclass(frozen=True)
class Table:
    """Its `records` can be read any number of times, and have a cell for each column."""

    header: Sequence[str]  # as it was written, so names may repeat or be empty
    records: Iterable[Record]
    total: int
    unit: str = "row"  # what a record's `line` counts
    byte_order_mark: bool = False
    arrow: Any = None  # the `ParquetFile`, if it is one

    @cached_property
    def keys(self) -> list[str]:
        """A distinct name for each column."""
        names = [unguarded(name).strip() or f"column {n}" for n, name in enumerate(self.header, 1)]
        keys: dict[str, None] = {}
        for name in names:
            keys[free_name(name, {*map(folded, [*names, *keys])}) if name in keys else name] = None
        return list(keys)

    def find(self, name: str) -> list[int]:
        """The columns of that name. Case and spacing matter only where they tell two apart."""
        exact = [place for place, given in enumerate(self.header) if given == name]
        return exact or [
            place for place, key in enumerate(self.keys) if folded(key) == folded(name)
        ]

    def place_of(self, name: str) -> int:
        """The column that the user means by a name, or by a number from 1."""
        if len(places := self.find(name)) == 1:
            return places[0]
        if places:
            numbers = " or ".join(str(place + 1) for place in places)
            raise RequestError(f"several columns are called {name!r}; give its number, {numbers}")
        if name.isdecimal() and 0 < int(name) <= len(self.header):
            return int(name) - 1
        by_fold = {folded(key): key for key in self.keys}
        close = closest(name, by_fold)
        advice = f"did you mean {by_fold[close]!r}?" if close else self.listing()
        if all(map(self.find, name.split(","))):
            advice = "give the flag once for each column"
        raise RequestError(f"there is no column {name!r}; {advice}")

    def listing(self) -> str:
        more = ", ..." if len(self.keys) > _MOST_NAMED else ""
        return (
            f"the header has {', '.join(repr(key[:40]) for key in self.keys[:_MOST_NAMED])}{more}"
        )


def folded(name: str) -> str:
    return " ".join(normalize("NFKC", unguarded(name)).replace("\ufeff", "").casefold().split())


def free_name(name: str, taken: Collection[str]) -> str:
    """`name`, or else name_2, name_3 and so on: the first whose `folded` form is not taken."""
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(name for name in names if folded(name) not in taken)


def extent(cells: Sequence[Any]) -> int:
    """How many cells there are, up to the last that holds something."""
    count = len(cells)
    while count and is_empty(cells[count - 1]):
        count -= 1
    return count
