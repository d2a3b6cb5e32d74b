"""Everything before the model: checking a request, decoding its media and building prompts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from .._checkpoints.config import Decision
from .._core.errors import RequestError
from .._core.jobs import check_wanted
from .._core.limits import over_limit
from .._core.questions import Question, check_value, parse_questions
from .._core.targets import Target
from .._core.types import FailedAnswer, Ints
from .._media import MediaOptions, MediaPlan, plan_media
from .._media.visuals import Visual
from .inline import InlineImages
from .locating import check_target, moments_of
from .prepared import Asked, Prepared, Scene
from .prompts.builder import PromptBuilder, Text

_PLACEHOLDER = "the state or question contains a literal image or video placeholder token"
_LISTED = "; this model lists all the questions in each prompt, so asking fewer shortens it"

T = TypeVar("T")


class _TooLong(RequestError):
    pass


@dataclass(frozen=True)
class Preparer:
    """Holds no state of its own, so requests can be prepared on many threads beside the model."""

    builder: PromptBuilder
    media: MediaOptions
    permutation_average: bool
    decision: Decision
    refuse_length: Callable[[int], str | None]
    refuse_words: Callable[[Ints, Ints], str | None]

    def __call__(
        self,
        state: object,
        questions: object,
        images: object = None,
        videos: object = None,
        marks: Sequence[str] = (),
    ) -> Prepared:
        """With `marks`, the last so many images are shown only where a question has their mark."""
        limits, prepared = self.media.limits, Prepared()
        stage = prepared.stage  # Its revisions share its `seconds`.
        with stage("prepare"):
            parsed = parse_questions(questions, limits, self.decision.question_types)
            check_value(state, "the state", limits)
        with stage("decode"):
            plan = plan_media(images, videos, self.media)
        with plan:
            with stage("prepare"):
                valid = [item for item in parsed.values() if isinstance(item, Question)]
                header = valid if self.decision.prompt_layout and not plan.tokens else ()
                text = self.builder.state(state, limits.prompt_tokens, header)
                inline, hint = InlineImages(marks, plan), _LISTED if header[1:] else ""
                word = partial(self._worded, text, plan, inline)
                worded = {
                    key: item if isinstance(item, dict) else _attempt(word, item, item.type, hint)
                    for key, item in parsed.items()
                }
                temperature = self.decision.temperature_for(len(valid))
                prepared = Prepared(worded, None, temperature, prepared.seconds)
            if text is None or not prepared.asked:
                return prepared
            self._foresee_total(prepared, text, inline)
            with stage("decode"):
                shared, own = inline.parted(plan.decode_images())
                videos, windows = _decode_videos(prepared, plan)
        with stage("prepare"):
            whole = None if videos is None else self._scene(text, shared + videos)
            prepared = replace(prepared, scene=whole)
            if own:
                prepared = _revised(prepared, partial(self._with_images, text, whole, inline, own))
            if windows:
                scenes = {
                    rate: [self._scene(text, [*shared, one], is_window=True) for one in each]
                    for rate, each in windows.items()
                }
                prepared = _revised(prepared, partial(self._in_windows, scenes))
                self._check_total(len(prepared.prompt_lengths()), prepared.tokens_for_limit)
            # Only now are the markers and timestamps around the media counted.
            prepared = _revised(prepared, partial(self._within_reach, prepared))
        with stage("decode"):
            for pair in prepared.pairs:
                _ = pair.digest  # hashed here, while the model may be at another request
        return prepared

    def _worded(
        self, text: Text | None, plan: MediaPlan, inline: InlineImages, question: Question | Target
    ) -> Asked:
        """With its suffixes, though not yet a video's moments or its own images."""
        if isinstance(question, Target):
            check_target(question, inline.images_seen_by(question), plan, self.decision.systemone)
        suffixes = tuple(map(self._suffix, self._orders(question)))
        if text is None:
            raise self._over_limit("the prompt has too many tokens")
        if plan.tokens and any(self.builder.holds_placeholder(text, ids) for ids in suffixes):
            raise RequestError(_PLACEHOLDER)
        prefix = inline.tokens_seen_by(question) + text.prompt_tokens
        self._check_length(prefix + max(map(len, suffixes)))
        return Asked(question, suffixes, self.builder.reads(question))

    def _orders(self, question: Question | Target) -> list[Question | Target]:
        if self.permutation_average and question.type == "choice" and question.keys[1:]:
            return [question, question.reversed()]
        return [question]

    def _suffix(self, question: Question | Target, moment: float | None = None) -> Ints:
        suffix = self.builder.suffix(question, self.media.limits.prompt_tokens, moment)
        if suffix is None:
            raise self._over_limit("the prompt has too many tokens")
        return suffix

    def _scene(self, text: Text, visuals: Sequence[Visual], *, is_window: bool = False) -> Scene:
        return Scene(self.builder.prefix(text, visuals), visuals, is_window)

    def _with_images(
        self,
        text: Text,
        whole: Scene | None,
        inline: InlineImages,
        own: Mapping[str, Visual],
        asked: Asked,
    ) -> Asked:
        if whole is None or not inline.marks_in(asked.question):
            return asked
        scenes, suffixes = [], []
        for order in self._orders(asked.question):
            pieces, suffix = self.builder.around_images(order, inline.mark, own)
            visuals = [*whole.visuals, *(image for _, image in pieces)]
            scenes.append(Scene(self.builder.prefix(text, whole.visuals, pieces), visuals))
            suffixes.append(suffix)
        return replace(asked, suffixes=tuple(suffixes), scenes=tuple(scenes))

    def _in_windows(self, windows: Mapping[int, Sequence[Scene]], asked: Asked) -> Asked:
        target = asked.question
        if not (isinstance(target, Target) and target.is_in_video):
            return asked
        scenes, moments = zip(*moments_of(target, windows[target.rate]), strict=True)
        suffixes = tuple(self._suffix(target, moment) for moment in moments)
        return replace(asked, suffixes=suffixes, scenes=scenes, moments=moments)

    def _within_reach(self, prepared: Prepared, asked: Asked) -> Asked:
        prompts = prepared.prompts(asked)
        for scene, suffix in prompts:
            if reason := self.refuse_words(scene.prefix.ids, suffix):
                raise RequestError(reason)
        self._check_length(max(len(scene.prefix.ids) + len(suffix) for scene, suffix in prompts))
        return asked

    def _foresee_total(self, prepared: Prepared, text: Text, inline: InlineImages) -> None:
        """Like prompts run once, unless they hold images of their own."""
        lengths = {}
        for key, asked in prepared.asked.items():
            owner = key if inline.marks_in(asked.question) else None
            prefix = text.prompt_tokens + inline.tokens_seen_by(asked.question)
            for ids in asked.suffixes:
                lengths[owner, ids.tobytes()] = prefix + len(ids)
        self._check_total(len(lengths), sum(lengths.values()))

    def _check_total(self, prompts: int, tokens: int) -> None:
        if tokens > self.media.limits.request_tokens:
            found = f"the request's {prompts:,} prompts have at least {tokens:,} tokens"
            raise over_limit(self.media.limits, "request_tokens", found)

    def _check_length(self, tokens: int) -> None:
        found = f"the prompt has at least {tokens:,} tokens"
        if tokens > self.media.limits.prompt_tokens:
            raise self._over_limit(found)
        if (most := self.decision.max_length) and tokens > most:
            limit = f"the checkpoint's max_length of {most:,}"
            raise _TooLong(f"{found}, over {limit}; shorten the request")
        if reason := self.refuse_length(tokens):
            raise _TooLong(reason)

    def _over_limit(self, found: str) -> _TooLong:
        return _TooLong(str(over_limit(self.media.limits, "prompt_tokens", found)))


def _decode_videos(
    prepared: Prepared, plan: MediaPlan
) -> tuple[list[Visual] | None, dict[int, list[Visual]]]:
    """The videos whole, and the windows at each rate, as far as any question needs them."""
    questions = [asked.question for asked in prepared.asked.values()]
    rates = [one.rate for one in questions if isinstance(one, Target) and one.is_in_video]
    whole = plan.decode_videos() if len(rates) < len(questions) else None
    return whole, plan.decode_windows(set(rates)) if rates else {}


def _revised(prepared: Prepared, step: Callable[[Asked], Asked]) -> Prepared:
    """With each question that still stands taken through a step."""
    revised = {key: _attempt(step, one, one.question.type) for key, one in prepared.asked.items()}
    return replace(prepared, questions={**prepared.questions, **revised})


def _attempt(
    step: Callable[[T], Asked], question: T, kind: str, too_long_hint: str = ""
) -> Asked | FailedAnswer:
    """A question's error becomes its answer."""
    check_wanted()
    try:
        return step(question)
    except _TooLong as error:
        return {"type": kind, "error": "max_length_exceeded", "message": f"{error}{too_long_hint}"}
    except RequestError as error:
        return {"type": kind, "error": "invalid_question", "message": str(error)}
