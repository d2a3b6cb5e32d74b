"""Images that the text refers to by a placeholder, as the official client sends them.

The model sees them ahead of the text, which names each by its number, or if it can, inside the
question that uses them. Where the makers' server would refuse a request, this one answers it with
a warning.
"""

import re
import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._core.errors import MediaError, RequestError
from .._core.limits import Limits, over_limit
from .._core.questions import as_text, check_value
from .attachments import Attachments, image_bytes
from .dialects import Ask
from .errors import quoted, within

_CLIENT_MADE = r"<image:[0-9a-f]{32}>"  # the official client's own placeholders
_LONGEST_PLACEHOLDER = 1024
_WORD_EDGE = re.compile(r"(?<=\w)\w", re.ASCII)  # matches where a word goes on


@dataclass(frozen=True)
class Wording:
    repeats: bool  # each use in the state is one more image
    terse: bool = False  # no brackets, whole words only, and keys are shortened too
    warning: str | None = None


# The makers' own, then shorter ones for a request that it would take over a limit.
WORDINGS = (
    Wording(repeats=True),
    Wording(repeats=False, warning="each asset is shown once, not at each use, to fit the limits"),
    Wording(
        repeats=False,
        terse=True,
        warning="each asset is shown once and named 'image 1' and so on, to fit the limits",
    ),
)


class Assets:
    def __init__(self, assets: object, parts: dict[str, bytes], limits: Limits) -> None:
        assets = {} if assets is None else assets
        if not isinstance(assets, dict):
            raise RequestError("assets must map each placeholder to an image")
        if len(assets) > limits.pictures:
            raise over_limit(limits, "pictures", f"the request has {len(assets):,} assets")
        check_value(list(assets), "a placeholder", limits)
        self._limits = limits
        self.images = {name: _content(name, asset, parts) for name, asset in assets.items()}
        if unclaimed := parts.keys() - {asset.get("part") for asset in assets.values()}:
            raise MediaError(f"no entry of assets names the part {quoted(min(unclaimed))}")

    def place(self, asks: Sequence[Ask], wording: Wording, inline: Collection[str]) -> list[Ask]:
        """Each with its placeholders replaced, and their images after its own.

        `inline` names the fields of a question in which the model takes images.
        """
        placed, unused = [], set(self.images)
        for ask in asks:
            placer = _Placer(self.images, ask.media, wording, self._limits)
            with within(ask.name):
                placed.append(placer.place(ask, () if wording.terse else inline))
            unused -= placer.used()
        if unused:
            raise MediaError(f"{_origin(min(unused))}: no entry of states uses it")
        return placed


class _Placer:
    """Numbers the assets of one state."""

    def __init__(
        self, images: dict[str, bytes], media: Attachments, wording: Wording, limits: Limits
    ) -> None:
        self.labels: dict[str, str] = {}  # of each asset's first use
        self._images, self._wording, self._limits = images, wording, limits
        self._media = Attachments()
        self._media.extend(media)
        self._mention = _pattern(list(images), wording)
        self._in_words: set[str] = set()
        self._in_questions: set[str] = set()
        self._marks: dict[str, str] = {}  # of the assets that stand inside questions
        self._salt = secrets.token_hex(8)  # so that no client's text reads as a mark

    def used(self) -> set[str]:
        return self.labels.keys() | self._marks.keys()

    def place(self, ask: Ask, inline: Collection[str]) -> Ask:
        state = self._reword(ask.state, self._in_state)
        questions, as_given = ask.questions, {}
        if isinstance(questions, dict):
            reworded = {
                key: self._question(question, inline) for key, question in questions.items()
            }
            as_given = {key: given for key, given in questions.items() if given != reworded[key]}
            questions = reworded
        # A batch shares its assets, so one that this state does not use may be another's.
        unused = [name for name in self._images if name not in self.used() and ask.name is None]
        for name in unused:
            self._label(name)
        for name in self._marks:
            self._media.add_image(_origin(name), self._images[name])
        warnings = (*ask.warnings, *self._warnings(unused))
        return replace(
            ask,
            state=state,
            questions=questions,
            media=self._media,
            marks=tuple(self._marks.values()),
            as_given=as_given,
            warnings=warnings,
        )

    def _question(self, question: object, inline: Collection[str]) -> object:
        if not isinstance(question, dict):
            return question
        is_in_video = question.get("type") == "track" or question.get("at") is not None
        reworded = dict(question)
        for name in filter(question.__contains__, ("instructions", "criteria")):
            label = self._mark if name in inline and not is_in_video else self._in_question
            value = self._reword(question[name], label)
            if name == "instructions":
                value = self._unquoted(value)
            elif isinstance(value, dict):
                value = {key: self._unquoted(description) for key, description in value.items()}
            elif isinstance(value, list):
                value = list(map(self._unquoted, value))
            reworded[name] = value
        return reworded

    def _mark(self, name: str) -> str:
        return self._marks.setdefault(name, f"<{self._salt}:{len(self._marks)}>")

    def _unquoted(self, value: object) -> object:
        """JSON with an image in it, as text, with no quotes around one that is a whole string."""
        if (
            self._marks
            and isinstance(value, dict | list)
            and self._salt in (text := as_text(value))
        ):
            return re.sub(rf'(?<!\\)"(<{self._salt}:\d+>)"', r"\1", text)
        return value

    def _reword(self, value: Any, label: Callable[[str], str]) -> Any:
        """A JSON value with the placeholders in its strings replaced."""
        if isinstance(value, str):
            return self._mention.sub(lambda found: label(self._name(found)), value)
        if isinstance(value, list):
            return [self._reword(item, label) for item in value]
        if not isinstance(value, dict):
            return value
        if not self._wording.terse:
            return {key: self._reword(item, label) for key, item in value.items()}
        terse = {self._reword(key, label): self._reword(item, label) for key, item in value.items()}
        if len(terse) < len(value):
            raise RequestError("a placeholder used as a key reads the same as another key")
        return terse

    def _name(self, found: re.Match[str]) -> str:
        if (name := found[1]) not in self._images:
            raise MediaError(
                f"the text mentions {name}, but no such asset was sent; pass the Image itself in "
                "the state, or list it in assets"
            )
        if any(_WORD_EDGE.match(found.string, edge) for edge in found.span(1)):
            self._in_words.add(name)
        return name

    def _in_state(self, name: str) -> str:
        return self._attach(name) if self._wording.repeats else self._label(name)

    def _in_question(self, name: str) -> str:
        self._in_questions.add(name)
        return self._label(name)

    def _label(self, name: str) -> str:
        return self.labels.get(name) or self._attach(name)

    def _attach(self, name: str) -> str:
        label = self._media.add_image(_origin(name), self._images[name])
        if (count := len(self._media.images)) > self._limits.pictures:
            raise over_limit(self._limits, "pictures", f"the request has at least {count:,} images")
        label = label if self._wording.terse else f"[{label}]"
        self.labels.setdefault(name, label)
        return label

    def _warnings(self, unused: list[str]) -> list[str]:
        found = {
            "its placeholder was also replaced inside a word; choose a rarer one": self._in_words,
            "a question uses it, but this model shows it to every question": self._in_questions,
            "no text uses it (keys do not count), so it is shown after the other images": unused,
        }
        warnings = [self._wording.warning] if self._wording.warning and self.labels else []
        for warning, names in found.items():
            warnings += [f"{_origin(name)}: {warning}" for name in sorted(names)]
        return warnings


def _pattern(names: list[str], wording: Wording) -> re.Pattern[str]:
    """Finds the longest placeholder that begins at a place, and any made by the official client."""
    longest_first = sorted(names, key=len, reverse=True)
    patterns = [_whole(name) if wording.terse else re.escape(name) for name in longest_first]
    either = "|".join([*patterns, _CLIENT_MADE])
    # Some clients write "image:" before the name that is their key.
    prefix = r"(?:image:(?=\w))??" if wording.terse else ""
    return re.compile(f"{prefix}({either})", re.ASCII)


def _whole(name: str) -> str:
    """The pattern of a placeholder, by which "cat" is not found in "category"."""
    before, after = (r"\b" if re.match(r"\w", end, re.ASCII) else "" for end in (name[0], name[-1]))
    return before + re.escape(name) + after


def _content(name: str, asset: object, parts: dict[str, bytes]) -> bytes:
    if not name.strip() or len(name) > _LONGEST_PLACEHOLDER:
        raise MediaError(
            f"{_origin(name)}: a placeholder has 1 to {_LONGEST_PLACEHOLDER:,} characters"
        )
    if not isinstance(asset, dict) or asset.get("type", "image") != "image":
        raise MediaError(f'{_origin(name)}: only assets of "type": "image" are served')
    part, inline = asset.get("part"), asset.get("data_base64")
    if (part is None) == (inline is None):
        raise MediaError(f"{_origin(name)}: give either part or data_base64")
    if part is not None and not (isinstance(part, str) and part in parts):
        raise MediaError(f"{_origin(name)}: the body has no part {quoted(str(part))}")
    return image_bytes(_origin(name), inline) if part is None else parts[part]


def _origin(name: str) -> str:
    return f"assets[{quoted(name)}]"
