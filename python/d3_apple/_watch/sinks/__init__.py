"""Where events go."""

from typing import Protocol, Self

from ..events import Event


class Sink(Protocol):
    """An output. Leaving its `with` block finishes what it has begun."""

    takes_looks: bool  # or only the events that tell of a change

    def send(self, event: Event) -> None:
        """Take the event, and return at once."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        return None
