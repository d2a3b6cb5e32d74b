"""Everything before the model: checking a request, decoding its media and building prompts."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from .._checkpoints.config import Decision
from .._core.errors import RequestError
from .._core.jobs import check_wanted
from .._core.limits import over_limit
from .._core.questions import Question, check_value, parse_questions
from .._core.types import FailedAnswer, Ints
from .._media import MediaOptions, plan_media
from .._media.visuals import FramePair, Visual
from .prompts.builder import Prefix, PromptBuilder, Text

_PLACEHOLDER = "the state or question contains a literal image or video placeholder token"
_LISTED = "; this model lists all the questions in each prompt, so asking fewer shortens it"


@dataclass(frozen=True)
class Asked:
    """A question that will run. A second suffix, if any, has its options reversed."""

    question: Question
    suffixes: tuple[Ints, ...]


@dataclass
class Prepared:
    """A request ready for the model, its questions in the order given."""

    questions: dict[str, Asked | FailedAnswer] = field(default_factory=dict)
    prefix: Prefix | None = None  # None when no question will run
    visuals: Sequence[Visual] = ()
    temperature: float = 1
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def asked(self) -> dict[str, Asked]:
        return {key: item for key, item in self.questions.items() if isinstance(item, Asked)}

    @property
    def failed(self) -> dict[str, FailedAnswer]:
        return {key: item for key, item in self.questions.items() if not isinstance(item, Asked)}

    @property
    def pairs(self) -> list[FramePair]:
        return [pair for visual in self.visuals for pair in visual.pairs]

    @property
    def suffixes(self) -> list[Ints]:
        return [suffix for asked in self.asked.values() for suffix in asked.suffixes]

    def distinct_suffixes(self) -> list[Ints]:
        return list({suffix.tobytes(): suffix for suffix in self.suffixes}.values())

    def prompt_lengths(self) -> list[int]:
        prefix = len(self.prefix.ids) if self.prefix else 0
        return [prefix + len(suffix) for suffix in self.distinct_suffixes()]

    def token_ids(self, key: str) -> list[int]:
        """The whole prompt of a question that will run."""
        assert self.prefix is not None
        return [*self.prefix.ids.tolist(), *self.asked[key].suffixes[0].tolist()]

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - start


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
        self, state: object, questions: object, images: object = None, videos: object = None
    ) -> Prepared:
        limits, prepared = self.media.limits, Prepared()
        with prepared.stage("prepare"):
            parsed = parse_questions(questions, limits)
            check_value(state, "the state", limits)
        with prepared.stage("decode"):
            plan = plan_media(images, videos, self.media)
        with plan:
            with prepared.stage("prepare"):
                valid = [item for item in parsed.values() if isinstance(item, Question)]
                prepared.temperature = self.decision.temperature_for(len(valid))
                header = valid if self.decision.prompt_layout and not plan.tokens else ()
                text = self.builder.state(state, limits.prompt_tokens, header)
                prepared.questions = {
                    key: self._ask(item, text, plan.tokens) if isinstance(item, Question) else item
                    for key, item in parsed.items()
                }
            for failure in prepared.failed.values():
                if header[1:] and failure["error"] == "max_length_exceeded":
                    failure["message"] += _LISTED
            if text is None or not prepared.asked:
                return prepared
            self._check_total(prepared, plan.tokens + text.prompt_tokens)
            with prepared.stage("decode"):
                prepared.visuals = plan.decode()
                for pair in prepared.pairs:
                    _ = pair.digest  # hashed here, while the model may be at another request
        with prepared.stage("prepare"):
            prepared.prefix = self.builder.prefix(text, prepared.visuals)
            # Only now are the markers and timestamps around the media counted.
            for key, asked in prepared.asked.items():
                prepared.questions[key] = self._within_reach(asked, prepared.prefix.ids)
        return prepared

    def _ask(self, question: Question, text: Text | None, media: int) -> Asked | FailedAnswer:
        check_wanted()
        most = self.media.limits.prompt_tokens
        both_ways = self.permutation_average and question.type == "choice"
        orders = [question, question.reversed()] if both_ways and question.keys[1:] else [question]
        suffixes = []
        for order in orders:
            try:
                suffix = None if text is None else self.builder.suffix(order, most)
            except RequestError as error:
                return {"type": question.type, "error": "invalid_question", "message": str(error)}
            if text is None or suffix is None:
                return _too_long(question, self._over_limit("the prompt has too many tokens"))
            if media and self.builder.holds_placeholder(text, suffix):
                return {"type": question.type, "error": "invalid_question", "message": _PLACEHOLDER}
            suffixes.append(suffix)
        assert text is not None
        return self._within_length(Asked(question, tuple(suffixes)), media + text.prompt_tokens)

    def _check_total(self, prepared: Prepared, prefix: int) -> None:
        lengths = [prefix + len(suffix) for suffix in prepared.distinct_suffixes()]
        if sum(lengths) > self.media.limits.request_tokens:
            found = f"the request's {len(lengths):,} prompts have at least {sum(lengths):,} tokens"
            raise over_limit(self.media.limits, "request_tokens", found)

    def _within_reach(self, asked: Asked, prefix: Ints) -> Asked | FailedAnswer:
        for suffix in asked.suffixes:
            if reason := self.refuse_words(prefix, suffix):
                return {"type": asked.question.type, "error": "invalid_question", "message": reason}
        return self._within_length(asked, len(prefix))

    def _within_length(self, asked: Asked, prefix: int) -> Asked | FailedAnswer:
        tokens = prefix + max(map(len, asked.suffixes))
        found = f"the prompt has at least {tokens:,} tokens"
        if tokens > self.media.limits.prompt_tokens:
            return _too_long(asked.question, self._over_limit(found))
        if (most := self.decision.max_length) and tokens > most:
            limit = f"the checkpoint's max_length of {most:,}"
            return _too_long(asked.question, f"{found}, over {limit}; shorten the request")
        reason = self.refuse_length(tokens)
        return _too_long(asked.question, reason) if reason else asked

    def _over_limit(self, found: str) -> str:
        return str(over_limit(self.media.limits, "prompt_tokens", found))


def _too_long(question: Question, message: str) -> FailedAnswer:
    return {"type": question.type, "error": "max_length_exceeded", "message": message}
