"""The interface of a loaded model, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from ._core.errors import BackendError
from ._core.jobs import Worker
from ._core.limits import Limits
from ._core.types import Answer, Floats, Questions, Response

if TYPE_CHECKING:
    from ._media import ImageInput, VideoInput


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


class Model(ABC):
    """What `load` returns. It is safe to call from any thread."""

    name: str
    backend: str
    info: ModelInfo = ModelInfo()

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
        worker = Worker("d3-request")
        job = worker.submit(partial(self.system_one, state, questions, images, videos))
        worker.stop()
        return job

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
