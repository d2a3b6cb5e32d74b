"""Where events go. A `FanOut` feeds each sink from a queue and a thread of its own."""

from typing import Protocol, Self

from ..._core.errors import D3Error
from ..events import Event


class DeliveryError(D3Error):
    """A receiver did not take one event. The sink itself is sound, and may deliver the next."""


class Sink(Protocol):
    """An output. Leaving its `with` block finishes what it has begun."""

    name: str = "standard output"  # for messages, so with no secret in it
    takes_looks: bool  # or only the events that tell of a change
    retry_seconds: float = 0  # how long `send` may keep trying, which a watch that ends waits out

    def send(self, event: Event) -> None:
        """Deliver the event, or raise. It may block: only this sink waits."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        return None
