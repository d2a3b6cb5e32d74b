"""Where a label came from, and why it got no answer."""

from dataclasses import dataclass
from typing import Any, Literal, Self
from unicodedata import normalize

from ..._core.values import as_text
from ..tables.rows import Row


@dataclass(frozen=True)
class Origin:
    """A row of the file: its line, or in Parquet its number from 1."""

    row: int
    id: str | int | None = None
    tags: tuple[str, ...] = ()

    @classmethod
    def of(cls, row: Row) -> Self:
        id_, tags = row.fields.get("id"), row.fields.get("tags")
        given = [*(tags if isinstance(tags, list) else [tags]), row.fields.get("workflow")]
        # Tags that look the same must not make two groups.
        texts = (normalize("NFC", as_text(tag)).strip() for tag in given if tag is not None)
        names = dict.fromkeys(filter(None, texts))
        return cls(row.line, id_ if id_ is None or type(id_) is int else as_text(id_), tuple(names))


@dataclass(frozen=True)
class Problem:
    """A mistake in the file, or a model's refusal, with the questions that it left unanswered."""

    origin: Origin
    kind: Literal["unreadable", "refused"]
    message: str
    questions: tuple[str, ...] = ()

    @property
    def decisions(self) -> int:
        """How many it costs. A row whose labels cannot be read still held at least one."""
        return len(self.questions) or 1

    def as_json(self) -> dict[str, Any]:
        return {
            "row": self.origin.row,
            "id": self.origin.id,
            "kind": self.kind,
            "questions": list(self.questions),
            "message": self.message,
        }
