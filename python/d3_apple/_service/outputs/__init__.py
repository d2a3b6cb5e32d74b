"""Where a site's events go, and what shows its state."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Protocol

from ..._core.errors import D3Error
from .. import EVENT_KINDS
from ..store.history import SiteEvent

if TYPE_CHECKING:
    from ..service import Service


class Undeliverable(D3Error):
    """The receiver will never take this event, so it is dropped for the sake of the next."""


class Output:
    """Making one has no effect. A `D3Error`'s message is shown; of other errors, only the type."""

    takes_events = True  # whether it has an outbox, from which `deliver` is called
    keeps_running = False  # whether the service stays up for it once every recording has ended
    kinds: Collection[str] = EVENT_KINDS  # of the events that `deliver` gets
    trouble: str | None = None  # why its receiver is out of reach, if it knows between deliveries

    def check(self) -> None:
        """For `--check`, without `open`: try the receiver, and raise if that fails."""

    def open(self) -> None:
        """Begin, without waiting for a receiver. An error here refuses the settings."""

    def deliver(self, event: SiteEvent) -> None:
        """Try once, and return when the receiver has the event. Only this output waits.

        After any error but `Undeliverable`, the same event comes again, ever more slowly. Its
        camera or rule may no longer be in the config.
        """

    def notice(self, event: SiteEvent) -> None:
        """Each event as it happens, and each `look`. This must return at once."""

    def refresh(self) -> None:
        """The cameras or rules have changed, or one's health has. This must return at once."""

    def close(self) -> None:
        """End, within a second or two. A `deliver` that is stuck may still be running."""


class OutputSettings(Protocol):
    """A frozen dataclass. An output is replaced when its settings no longer compare equal."""

    def build(self, service: "Service") -> Output:
        """For `--check`, the service has only its `config` and `report`."""
