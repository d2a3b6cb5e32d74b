"""One bound, for the whole process, on the pixels that are being decoded at once."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .._core.jobs import check_wanted

# Beside the largest image that the default limits allow, there is room for a phone's photo.
_TOTAL_PIXELS = 170_000_000
_LARGEST_SHARE = 120_000_000
_POLL_SECONDS = 0.1


@dataclass(eq=False)
class _Claim:
    pixels: int
    granted: bool = False


class PixelBudget:
    """Claims are granted in order, but one may pass the first in line if that costs it nothing."""

    def __init__(self, total: int) -> None:
        self._total = total
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._claims: list[_Claim] = []

    @contextmanager
    def hold(self, pixels: int) -> Iterator[None]:
        claim, claims, changed = _Claim(pixels), self._claims, self._changed
        try:
            with changed:
                claims.append(claim)
                check_wanted()
                while not self._has_room(claim):
                    changed.wait(_POLL_SECONDS)
                    check_wanted()
                claim.granted = True
            yield
        finally:
            with changed:
                claims[:] = [other for other in claims if other is not claim]
                changed.notify_all()

    def _has_room(self, claim: _Claim) -> bool:
        claims = self._claims
        first = next(place for place, other in enumerate(claims) if not other.granted)
        ahead = sum(other.pixels for other in claims[:first])
        behind = sum(other.pixels for other in claims[first:] if other.granted)
        reserved = 0 if claim is claims[first] else claims[first].pixels
        return max(ahead, reserved) + behind + claim.pixels <= self._total


_budget = PixelBudget(_TOTAL_PIXELS)
os.register_at_fork(after_in_child=_budget.reset)  # The threads that held claims are gone.


@contextmanager
def decoding(pixels: int) -> Iterator[None]:
    """Wait until so many pixels may be in memory, or the request is abandoned."""
    with _budget.hold(min(pixels, _LARGEST_SHARE)):
        yield
