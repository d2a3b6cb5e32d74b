"""Guessing what a misspelt name was meant to be."""

import difflib
from collections.abc import Iterable


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a slip for, if any."""
    matches = difflib.get_close_matches(name.strip().lower(), list(known), n=1, cutoff=0.7)
    return matches[0] if matches else None
