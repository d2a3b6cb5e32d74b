"""The interface of a loaded model, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from ._ahead import ask, ask_ahead, ask_async
from ._core.calibration import Traits
from ._core.errors import BackendError, D3Error, naming
from ._core.jobs import Job, Pool
from ._core.limits import Limits
from ._core.typed import Decision, Form
from ._core.types import Answer, Floats, Questions, Response

if TYPE_CHECKING:
    from ._media import ImageInput, VideoInput

T = TypeVar("T")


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
        job = Job(partial(self.system_one, state, questions, images, videos))
        return Pool("d3-request", 1).put(job)

    async def system_one_async(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: "Sequence[ImageInput] | None" = None,
        videos: "Sequence[VideoInput] | None" = None,
    ) -> Response:
        """`submit` for asyncio. Any number may wait at once, and cancelling one drops its work."""
        return await ask_async(self, state=state, questions=questions, images=images, videos=videos)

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
        return form.filled(ask(self, state, form.questions, images=images, videos=videos))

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
