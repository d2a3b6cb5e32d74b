"""API errors, in one shape that the official client and Ollama's turn into a clean message."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from starlette.responses import Response

from .._core.errors import LimitError, MediaError, RequestError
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


def failed_questions(status: int, failed: Mapping[str, FailedAnswer]) -> APIError:
    """Clients reject an error among the answers, so one failed question fails the request."""
    named = [f"question {quoted(key)}: {answer['message']}" for key, answer in failed.items()]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more"]
    details = [
        {"loc": ["body", "questions", key], "msg": answer["message"], "type": answer["error"]}
        for key, answer in failed.items()
    ]
    return APIError(status, "invalid_question", "; ".join(named), details=details)


def quoted(text: str) -> str:
    """A client's own word, short enough and plain enough for a message."""
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")
