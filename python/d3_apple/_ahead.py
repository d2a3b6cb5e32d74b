"""Keeping a model busy: several requests in flight, from a loop or from tasks."""

import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from ._core.errors import RequestError
from ._core.jobs import Job, Pool, failed_with, result_of
from ._core.types import Response

T = TypeVar("T")
_Submit: TypeAlias = Callable[..., Future[Response]]

_ARGUMENTS = ("state", "questions", "images", "videos")


class Answerer(Protocol):
    @property
    def system_one(self) -> Callable[..., Response]: ...


class InFlight:
    """The requests that a model is given at once. Media are large, so they have their own count."""

    def __init__(self, texts: int, media: int) -> None:
        self.texts, self.media = Pool("d3-request", texts), Pool("d3-request", media)

    def pool_for(self, images: object, videos: object) -> Pool:
        # Arrays have no truth value, and what is no list at all is for the model to refuse.
        given = (each for each in (images, videos) if each is not None)
        has_media = any(not isinstance(each, list | tuple) or each for each in given)
        return self.media if has_media else self.texts


# By id, and not on the model, which may be frozen, unhashable, or pickled later.
_of_users_models: dict[int, tuple[Pool, InFlight]] = {}


def ask(model: Answerer, state: Any = None, questions: Any = None, **media: Any) -> Response:
    """As a watch calls it, since a user's `system_one` may take only the media that it uses."""
    given = {name: items for name, items in media.items() if items is not None}
    return model.system_one(state, questions, **given)


async def ask_async(model: Answerer, **request: Any) -> Response:
    submit, in_flight = _route(model)

    def submit_and_wait() -> Response:
        future = submit(**request)
        job.add_done_callback(lambda _: future.cancel())
        return future.result()

    job = Job(submit_and_wait)
    return await result_of(in_flight.pool_for(request["images"], request["videos"]).put(job))


def ask_ahead(
    model: Answerer, items: Iterable[T], request_of: Callable[[T], Mapping[str, Any]]
) -> Generator[tuple[T, Future[Response]], None, None]:
    """Each item with its future, in order. Later ones are submitted, to keep the model busy.

    Wait for each future before taking the next. A `RequestError` from `request_of` comes through
    the item's future, and an error from `items` only after the items before it.
    """
    queue: deque[tuple[T, Future[Response], Pool]] = deque()
    submit, in_flight = _route(model)
    held = {in_flight.texts: 0, in_flight.media: 0}
    try:
        try:
            for item in items:
                try:
                    request = _checked(request_of(item))
                except RequestError as error:
                    future, pool = failed_with(error), in_flight.texts
                else:
                    pool = in_flight.pool_for(request.get("images"), request.get("videos"))
                    future = submit(**request)
                queue.append((item, future, pool))
                held[pool] += 1
                while queue and (held[pool] >= pool.size or queue[0][1].done()):
                    yield queue[0][:2]
                    held[queue.popleft()[2]] -= 1
        except Exception:
            yield from (waiting[:2] for waiting in queue)
            raise
        yield from (waiting[:2] for waiting in queue)
    finally:
        for _, future, _ in reversed(queue):  # or each would make room for the next to start
            future.cancel()


def _route(model: Answerer) -> tuple[_Submit, InFlight]:
    """Our own `submit` stands for our own `system_one` only. A user's is called, one at a time."""
    owner: Any = next(each for each in (model, *type(model).__mro__) if "system_one" in vars(each))
    if vars(owner).get("_takes_many"):  # Such a class gives its models an `_in_flight`.
        return partial(owner.submit, model), vars(model)["_in_flight"]
    fresh = Pool("d3-request", 1), InFlight(texts=1, media=1)
    alone, in_flight = kept = _of_users_models.setdefault(id(model), fresh)
    if kept is fresh:
        weakref.finalize(model, _of_users_models.pop, id(model))
    return lambda **request: alone.put(Job(partial(ask, model, **request))), in_flight


def _checked(request: object) -> Mapping[str, Any]:
    if not isinstance(request, Mapping):
        raise RequestError(
            f"a request is a dict of {', '.join(_ARGUMENTS)}, not a {type(request).__name__}"
        )
    for name in request.keys() - _ARGUMENTS:
        raise RequestError(f"unknown key {name!r}; a request has {', '.join(_ARGUMENTS)}")
    return request
