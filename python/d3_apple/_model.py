"""The interface of a loaded model, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from ._core.errors import BackendError
from ._core.types import Floats, Questions, Response

if TYPE_CHECKING:
    from ._media import ImageInput, VideoInput


class Model(ABC):
    """What `load` returns. It is safe to call from any thread."""

    name: str
    backend: str

    @abstractmethod
    def system_one(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: "Sequence[ImageInput] | None" = None,
        videos: "Sequence[VideoInput] | None" = None,
    ) -> Response:
        """Answer each question about the state and the media, with a probability for each option.

        A fault in one question becomes its answer; a fault in the request raises `RequestError`.
        """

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model {self.name} on {self.backend}>"
