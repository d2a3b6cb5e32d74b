"""The interface of a loaded model, wherever it runs."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from ._core.calibration import Traits
from ._core.errors import BackendError, D3Error, RequestError, naming
from ._core.jobs import Job, Pool, failed_with, result_of
from ._core.limits import Limits
from ._core.typed import Decision, Form
from ._core.types import Answer, Floats, Questions, Response

if TYPE_CHECKING:
    from ._media import ImageInput, VideoInput

T = TypeVar("T")

_ARGUMENTS = ("state", "questions", "images", "videos")


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What a model takes. None means that there is no such bound, or that it is not known."""

    dtype: str | None = None
    limits: Limits = field(default_factory=Limits)
    max_pixels: int | None = None  # of each image and frame, as it was loaded
    backend_pixels: int | None = None  # the most that its backend takes
    max_input_tokens: int | None = None
    # Those that a bundle was made for: each rule's table in the rule file, by its name.
    rules: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)
    question_types: tuple[str, ...] | None = None
    joint_answers: bool = False  # whether an answer depends on the questions asked with it
    calibration: str | None = None  # a digest of the one that its answers have, here or at a server


class InFlight:
    """The requests that a model is given at once. Media are large, so they have their own count."""

    def __init__(self, texts: int, media: int) -> None:
        self.texts, self.media = Pool("d3-request", texts), Pool("d3-request", media)

    def pool_for(self, images: object, videos: object) -> Pool:
        # Arrays have no truth value, and what is no list at all is for the model to refuse.
        given = (each for each in (images, videos) if each is not None)
        has_media = any(not isinstance(each, list | tuple) or each for each in given)
        return self.media if has_media else self.texts


class Model(ABC):
    """What `load` returns. It is safe to call from any thread."""

    name: str
    backend: str
    info: ModelInfo = ModelInfo()
    _traits: Traits  # of the models that `load` returns

    @abstractmethod
    def system_one(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: "Sequence[ImageInput] | None" = None,
        videos: "Sequence[VideoInput] | None" = None,
    ) -> Response:
        """Answer each question about the state and the media, with a probability for each option.

        An invalid question gets an error as its answer; an invalid request raises `RequestError`.
        """

    def submit(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: "Sequence[ImageInput] | None" = None,
        videos: "Sequence[VideoInput] | None" = None,
    ) -> Future[Response]:
        """`system_one` without the wait. Errors come through the future, and `cancel` drops it.

        Short texts that are waiting for a local model share a pass, which changes last digits.
        """
        return on_own_thread(partial(self.system_one, state, questions, images, videos))

    async def system_one_async(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: "Sequence[ImageInput] | None" = None,
        videos: "Sequence[VideoInput] | None" = None,
    ) -> Response:
        """`submit` for asyncio. Any number may wait at once, and cancelling one drops its work."""

        def ask() -> Response:
            future = self.submit(state, questions, images, videos)
            job.add_done_callback(lambda _: future.cancel())
            return future.result()

        job = Job(ask)
        return await result_of(self._in_flight.pool_for(images, videos).put(job))

    @overload
    def system_one_many(
        self, requests: Iterable[Mapping[str, Any]], *, return_exceptions: Literal[False] = False
    ) -> Generator[Response, None, None]: ...

    @overload
    def system_one_many(
        self, requests: Iterable[Mapping[str, Any]], *, return_exceptions: bool
    ) -> Generator[Response | D3Error, None, None]: ...

    def system_one_many(
        self, requests: Iterable[Mapping[str, Any]], *, return_exceptions: bool = False
    ) -> Generator[Response | D3Error, None, None]:
        """The responses, in order, to dicts of `system_one`'s arguments. It reads a little ahead.

        A request's error is raised in its turn, or with `return_exceptions` takes its place.
        """
        with closing(ask_ahead(self, enumerate(requests), lambda item: item[1])) as submitted:
            for (index, _), future in submitted:
                try:
                    with naming(f"requests[{index}]"):
                        outcome: Response | D3Error = future.result()
                except D3Error as error:
                    if not return_exceptions:
                        raise
                    outcome = error
                yield outcome

    def decide(
        self,
        schema: type[T],
        state: object = None,
        *,
        images: "Sequence[ImageInput] | None" = None,
        videos: "Sequence[VideoInput] | None" = None,
    ) -> Decision[T]:
        """Fill in a dataclass or pydantic model, whose fields are annotated with their questions.

            refund: Annotated[bool, "Does the customer want a refund?"]
            team: Annotated[Literal["billing", "shipping"], "Which team?"]  # or an Enum
            mood: Annotated[float, "How upset are they?", ["calm", "annoyed", "furious"]]

        A question that fails raises its error.
        """
        form = Form(schema)
        return form.filled(self.system_one(state, form.questions, images, videos))

    def hidden_states(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: "Sequence[ImageInput] | None" = None,
        videos: "Sequence[VideoInput] | None" = None,
        *,
        layers: Sequence[int] | None = None,
    ) -> dict[str, dict[int, Floats]]:
        """For each question, the `[tokens, hidden]` states after each of `layers` (default all)."""
        raise BackendError(f"the {self.backend} backend cannot report layers; use mlx or mlx-vlm")

    @abstractmethod
    def close(self) -> None:
        """Release the model's memory. It answers nothing afterwards."""

    @cached_property
    def _in_flight(self) -> InFlight:
        """Made on first use, since a user's subclass has no `__init__` of ours to call."""
        return InFlight(texts=1, media=1)

    def _foreseen_failures(
        self, state: object, questions: Questions, videos: "Sequence[VideoInput]"
    ) -> dict[str, Answer]:
        """The answers that are known to fail, without a pass."""
        return {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model {self.name} on {self.backend}>"


def info_of(model: Model) -> ModelInfo:
    """A user's subclass may have given the name `info` to something of its own."""
    info = getattr(model, "info", None)
    return info if isinstance(info, ModelInfo) else ModelInfo()


def on_own_thread(work: Callable[[], Response]) -> Future[Response]:
    return Pool("d3-request", 1).put(Job(work))


def ask_ahead(
    model: Model, items: Iterable[T], request_of: Callable[[T], Mapping[str, Any]]
) -> Generator[tuple[T, Future[Response]], None, None]:
    """Each item with its future, in order. Later ones are submitted, to keep the model busy.

    Wait for each future before taking the next. A `RequestError` from `request_of` comes through
    the item's future, and an error from `items` only after the items before it.
    """
    queue: deque[tuple[T, Future[Response], Pool]] = deque()
    in_flight = model._in_flight
    held = {in_flight.texts: 0, in_flight.media: 0}
    try:
        try:
            for item in items:
                future, pool = _submit(model, partial(request_of, item))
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
        for _, future, _ in queue:
            future.cancel()


def _submit(model: Model, read: Callable[[], object]) -> tuple[Future[Response], Pool]:
    try:
        request = read()
        if not isinstance(request, Mapping):
            raise RequestError(
                f"a request is a dict of {', '.join(_ARGUMENTS)}, not a {type(request).__name__}"
            )
        for name in request.keys() - _ARGUMENTS:
            raise RequestError(f"unknown key {name!r}; a request has {', '.join(_ARGUMENTS)}")
    except RequestError as error:
        return failed_with(error), model._in_flight.texts
    pool = model._in_flight.pool_for(request.get("images"), request.get("videos"))
    return model.submit(**request), pool
