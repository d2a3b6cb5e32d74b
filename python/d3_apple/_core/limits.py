"""Bounds on a request, checked before the expensive work."""

from dataclasses import asdict, dataclass

from .errors import LimitError, RequestError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The largest request that a model accepts. Nothing is ever truncated to fit."""

    prompt_tokens: int = 32_768
    request_tokens: int = 2**21
    questions: int = 512
    pictures: int = 64
    picture_pixels: int = 120_000_000
    video_tokens: int = 16_384
    video_pixels: int = 10**12
    json_depth: int = 100
    body_bytes: int = 64 * 2**20

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if type(value) is not int or value < 1:
                raise RequestError(f"the limit {name} must be a positive integer, not {value!r}")


def over_limit(limits: Limits, name: str, found: str) -> LimitError:
    """The error for `found`, a clause such as "the request has 600 questions"."""
    return LimitError(
        f"{found}, over the limit of {getattr(limits, name):,}; "
        f"raise it with --limit {name}=N or Limits({name}=N)",
        name,
    )
