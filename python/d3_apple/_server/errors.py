"""API errors, in one shape that the official client and Ollama's turn into a clean message."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from starlette.responses import Response

from .._core.errors import LimitError, MediaError, RequestError, naming
from .._core.types import FailedAnswer

_MOST_NAMED = 5
_LONGEST_QUOTE = 60


class APIError(Exception):
    """Ends a request. `details` makes `detail` a list, as the protocol has it for a bad body."""

    def __init__(
        self,
        status: int,
        kind: str,
        message: str,
        *,
        details: Sequence[Mapping[str, Any]] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers
        self.detail = details or {"error_type": kind, "message": message}

    def response(self) -> Response:
        # Escaped to ASCII, since a message may quote half a character from the request.
        body = json.dumps({"error": str(self), "detail": self.detail}, separators=(",", ":"))
        return Response(body, self.status, self.headers, "application/json")


def invalid(error: RequestError) -> APIError:
    """The 422 for a request that is wrong as a whole."""
    detail: dict[str, Any] = {"loc": ["body"], "msg": str(error), "type": "invalid_request"}
    if isinstance(error, LimitError):
        detail |= {"type": "limit_exceeded", "ctx": {"limit": error.limit}}
    elif isinstance(error, MediaError):
        detail["type"] = "invalid_media"
    return APIError(422, detail["type"], str(error), details=[detail])


def failed_questions(
    status: int, failed: Mapping[str, FailedAnswer], entry: str | None
) -> APIError:
    """Clients reject an error among the answers, so one failed question fails the request."""
    named = [f"question {quoted(key)}: {answer['message']}" for key, answer in failed.items()]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more"]
    place = ["body"]
    if entry is not None:
        place += ["states", entry]
        named[0] = f"{entry_of(entry)}: {named[0]}"
    details = [
        {"loc": [*place, "questions", key], "msg": answer["message"], "type": answer["error"]}
        for key, answer in failed.items()
    ]
    return APIError(status, "invalid_question", "; ".join(named), details=details)


def within(entry: str | None) -> AbstractContextManager[None]:
    """In a batch, begin the message of a request error with the entry that it is about."""
    return nullcontext() if entry is None else naming(entry_of(entry))


def entry_of(name: str | None) -> str:
    return f"states[{quoted(name or '')}]"


def quoted(text: str) -> str:
    """A client's own word, short enough and plain enough for a message."""
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")
