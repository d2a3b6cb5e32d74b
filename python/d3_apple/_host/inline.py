"""Images that stand inside a question's text, where that question alone sees them."""

import re
from collections.abc import Sequence
from typing import TypeVar

from .._core.questions import Question
from .._core.targets import Target
from .._media import MediaPlan

T = TypeVar("T")


class InlineImages:
    """The last of a request's images, each of which goes wherever a question has its mark."""

    def __init__(self, marks: Sequence[str], plan: MediaPlan) -> None:
        self._marks, self._shared_images = marks, plan.images - len(marks)
        self._tokens = self.parted(plan.image_tokens)[1]
        self._shared_tokens = plan.tokens - sum(self._tokens.values())
        self.mark = re.compile(f"({'|'.join(map(re.escape, marks))})" if marks else "(?!)")

    def parted(self, images: Sequence[T]) -> tuple[list[T], dict[str, T]]:
        """Those that every question sees, and the others by their marks."""
        shared, own = images[: self._shared_images], images[self._shared_images :]
        return list(shared), dict(zip(self._marks, own, strict=True))

    def marks_in(self, question: Question | Target) -> list[str]:
        if not self._marks:
            return []
        options = question.options if isinstance(question, Question) else ()
        return self.mark.findall("\n".join([question.instructions, *options]))

    def images_seen_by(self, question: Question | Target) -> int:
        return self._shared_images + len(self.marks_in(question))

    def tokens_seen_by(self, question: Question | Target) -> int:
        """The pad tokens of all media in its prompt."""
        return self._shared_tokens + sum(self._tokens[mark] for mark in self.marks_in(question))
