"""Notifications for a phone, through an ntfy server."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import httpx

from ..events import Event
from ..saving import is_date
from .webhook import Failure, HTTPSink

_LONGEST_NAME, _LONGEST_REASON = 100, 500  # ntfy takes 4,096 bytes
_NEWS = {
    "start": "Started",
    "end": "Ended",
    "offline": "Went offline",
    "online": "Came back online",
    "blind": "The model stopped answering",
    "sighted": "The model answers again",
    "paused": "Paused",
    "resumed": "Resumed",
    "check": "This is a test, sent",
}


class Ntfy(HTTPSink):
    """`url` is the topic's. `snapshot` finds an event's JPEG, if it has one."""

    kind = "ntfy topic"

    def __init__(
        self,
        url: str,
        snapshot: Callable[[Event], bytes | None],
        report: Callable[[str], None],
        *,
        token: str | None = None,
        priority: int | None = None,
    ) -> None:
        super().__init__(url, token=token)
        self._snapshot, self._report, self._priority = snapshot, report, priority
        self._has_warned = False

    def request(
        self, client: httpx.Client, event: Event, jpeg: bytes | None = None
    ) -> httpx.Request:
        """Text goes in the query, which unlike a header can hold any."""
        fields = {"title": _title(event), "message": _message(event)}
        if self._priority and event["event"] == "start":
            fields["priority"] = str(self._priority)
        if jpeg:
            fields["filename"] = "snapshot.jpg"
        url = httpx.URL(self._url).copy_merge_params(fields)
        return client.build_request("PUT", url, content=jpeg)

    def try_once(self, event: Event) -> None:
        """An alarm is worth more than its snapshot, whatever keeps that from getting through."""
        if not (jpeg := self._snapshot(event)):
            super().try_once(event)
            return
        try:
            self._exchange(self.request(self._client, event, jpeg))
        except Failure as failure:
            super().try_once(event)
            if not self._has_warned:
                self._report(f"sent without the snapshot, for which it {failure}")
            self._has_warned = True
        else:
            self._has_warned = False


def _title(event: Mapping[str, Any]) -> str:
    names = [event.get("camera", "d3"), *([event["rule"]] if "rule" in event else [])]
    return ": ".join(_shortened(name, _LONGEST_NAME) for name in names)


def _message(event: Mapping[str, Any]) -> str:
    """It gives the time, since it may be delivered long after."""
    if is_date(time := event["time"]):
        when = f"at {datetime.fromtimestamp(time):%H:%M:%S on %d %b}"
    else:
        when = f"{time:.1f} s into the recording"
    message = f"{_NEWS.get(event['event'], event['event'])} {when}"
    if "reason" in event:
        return f"{message}: {_shortened(event['reason'], _LONGEST_REASON)}"
    return message + (f" ({event['probability']:.0%})" if "probability" in event else "")


def _shortened(text: str, most: int) -> str:
    text = text.encode(errors="replace").decode()  # A file's name need not be UTF-8.
    return text if len(text) <= most else f"{text[: most - 1]}…"
