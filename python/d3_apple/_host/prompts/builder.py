"""Token ids for the parts of a prompt: the opening, the media, the state and a question.

Each part ends where the tokenizer would split the whole prompt anyway, so the parts are
tokenised apart, and those before the question only once for a request.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..._backends.positions import text_positions
from ..._core.questions import Question
from ..._core.targets import Target
from ..._core.types import Ints
from ..._media.visuals import Visual
from .template import AFTER_STATE, SYSTEM, PromptTemplate
from .tokenizer import Tokenizer

_SYSTEM_PREFIX = f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n"
_CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
_TEMPLATE_CONTROLS = ("<|im_start|>", "<|im_end|>", "<think>", "</think>")
_REMEMBERED_QUESTIONS = 256
_LONGEST_REMEMBERED = 4096


@dataclass(frozen=True)
class Text:
    """A tokenised state. Its last `overhang` tokens reach into the blank line after it."""

    ids: Sequence[int]
    overhang: int
    prompt_tokens: int  # with the opening


@dataclass(frozen=True)
class Prefix:
    """What precedes a suffix: the media and the state, and a question up to its last own image."""

    ids: Ints
    positions: Ints  # [tokens, 3]: time, row and column
    media_slots: Ints  # where the vision features go, in order
    state_length: int  # the leading tokens that `prefix_bidir` attention keeps to themselves


class PromptBuilder:
    def __init__(
        self, tokenizer: Tokenizer, template: PromptTemplate, *, like_upstream: bool
    ) -> None:
        self._tokenizer = tokenizer
        self._template = template
        self._like_upstream = like_upstream
        for name in _TEMPLATE_CONTROLS:
            tokenizer.control(name)
        self._system_prefix = tokenizer.encode(_SYSTEM_PREFIX, controls=True)
        self._closing = tokenizer.encode(_CLOSING, controls=True)
        self._start, self._end, self._image_pad, self._video_pad = (
            tokenizer.control(f"<|{name}|>")
            for name in ("vision_start", "vision_end", "image_pad", "video_pad")
        )
        self._remembered_suffix = lru_cache(_REMEMBERED_QUESTIONS)(self._encode_suffix)

    @property
    def system_prefix_length(self) -> int:
        return len(self._system_prefix)

    def state(self, state: object, most: int, header: Sequence[Question] = ()) -> Text | None:
        """The tokens of the header and the state, or None if there are far more than `most`."""
        text = self._template.state_block(state, header) + AFTER_STATE
        ids = self._tokenizer.encode_within(text, most, controls=self._like_upstream)
        if ids is None:
            return None
        overhang, remaining = 0, len(AFTER_STATE)
        while remaining > 0:
            overhang += 1
            remaining -= self._tokenizer.byte_length(ids[-overhang])
        return Text(ids, overhang, len(self._system_prefix) + len(ids))

    def suffix(
        self, question: Question | Target, most: int, moment: float | None = None
    ) -> Ints | None:
        """The tokens from the question to the prompt's end, or None if far more than `most`."""
        block, fields = self._block(question, moment)
        short = len(block) <= _LONGEST_REMEMBERED
        return (self._remembered_suffix if short else self._encode_suffix)(block, fields, most)

    def around_images(
        self, question: Question | Target, mark: re.Pattern[str], images: Mapping[str, Visual]
    ) -> tuple[list[tuple[str, Visual]], Ints]:
        """Each image that a question marks, with the text before it, and then the suffix."""
        block, fields = self._block(question, None)
        *pieces, rest = mark.split(block)
        inline = zip(pieces[::2], (images[name] for name in pieces[1::2]), strict=True)
        return list(inline), self._closed(self._encode(rest), fields)

    def reads(self, question: Question | Target) -> tuple[int, ...]:
        """The last token, or each field's colon, counted from the end of the prompt."""
        if isinstance(question, Question):
            return (-1,)
        ids, colons = self._labels(question.fields)
        return tuple(index - len(ids) for index in colons)

    def prefix(
        self, state: Text, visuals: Sequence[Visual], inline: Sequence[tuple[str, Visual]] = ()
    ) -> Prefix:
        walk = _Walk()
        walk.text(self._system_prefix)
        for visual in visuals:
            self._lay(visual, walk)
        walk.text(state.ids)
        state_length = len(walk.ids) - state.overhang
        for text, visual in inline:
            walk.text(self._encode(text))
            self._lay(visual, walk)
        return Prefix(
            ids=np.array(walk.ids, np.int32),
            positions=np.concatenate(walk.positions, dtype=np.int32),
            media_slots=np.array(walk.media_slots, np.int32),
            state_length=state_length,
        )

    def holds_placeholder(self, state: Text, suffix: Ints) -> bool:
        """Whether typed text became a media placeholder, which only `like_upstream` allows."""
        pads = (self._image_pad, self._video_pad)
        return self._like_upstream and any(pad in state.ids or pad in suffix for pad in pads)

    def clear_cache(self) -> None:
        self._remembered_suffix.cache_clear()

    def _lay(self, visual: Visual, walk: "_Walk") -> None:
        walk.text([self._start])
        if visual.times is None:
            walk.grid(self._image_pad, *visual.pairs[0].grid)
        else:
            for pair, time in zip(visual.pairs, visual.times, strict=True):
                walk.text([*self._tokenizer.encode(f"<{time:.1f} seconds>"), self._start])
                walk.grid(self._video_pad, *pair.grid)
                walk.text([self._end])
        walk.text([self._end])

    def _block(
        self, question: Question | Target, moment: float | None
    ) -> tuple[str, Sequence[str]]:
        if isinstance(question, Target):
            return self._template.target_block(question, moment), question.fields
        return self._template.question_block(question), ()

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, controls=self._like_upstream)

    def _encode_suffix(self, block: str, fields: Sequence[str], most: int) -> Ints | None:
        ids = self._tokenizer.encode_within(block, most, controls=self._like_upstream)
        return None if ids is None else self._closed(ids, fields)

    def _closed(self, ids: list[int], fields: Sequence[str]) -> Ints:
        return np.array(ids + self._closing + self._labels(fields)[0], np.int32)

    def _labels(self, fields: Sequence[str]) -> tuple[list[int], list[int]]:
        """A line for each field, which opens the model's reply, and where each colon is."""
        ids, colons = list[int](), []
        for field in fields:
            ids += self._tokenizer.encode(f"\n{field}:" if ids else f"{field}:")
            colons.append(len(ids) - 1)
        return ids, colons


class _Walk:
    """Lays tokens down in order, giving each its three-axis position."""

    def __init__(self) -> None:
        self.ids: list[int] = []
        self.positions: list[Ints] = []
        self.media_slots: list[int] = []
        self._next = 0

    def text(self, ids: Sequence[int]) -> None:
        self.ids += ids
        self.positions.append(text_positions(self._next, len(ids)))
        self._next += len(ids)

    def grid(self, placeholder: int, rows: int, columns: int) -> None:
        self.media_slots += range(len(self.ids), len(self.ids) + rows * columns)
        self.ids += [placeholder] * (rows * columns)
        offsets = np.indices((1, rows, columns), np.int32).reshape(3, -1).T
        self.positions.append(offsets + np.int32(self._next))
        self._next += max(rows, columns)
