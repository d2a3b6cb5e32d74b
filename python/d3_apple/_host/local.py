"""A model in this process: prepared request -> backend -> readout -> response."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from .._backends.base import Backend, Hidden, Prompts
from .._backends.positions import text_positions
from .._checkpoints.checkpoint import HostParts
from .._core.errors import BackendError, CheckpointError, RequestError
from .._core.questions import make_answer
from .._core.types import Answer, Floats, Ints, Questions, Response
from .._media import ImageInput, MediaOptions, VideoInput
from .._model import Model
from . import batching
from .pair_cache import PairCache
from .prepare import Asked, Prepared, Preparer
from .prompts.builder import PromptBuilder
from .prompts.snapshot import SnapshotTemplate
from .prompts.template import OwnTemplate
from .prompts.tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class HostOptions:
    media: MediaOptions = field(default_factory=MediaOptions)
    permutation_average: bool = False
    prompt_code: Path | None = None  # a snapshot whose own code words the prompts


class LocalModel(Model):
    """`prepare` may run on any number of threads at once; `run` takes requests one at a time."""

    def __init__(self, parts: HostParts, engine: Backend, options: HostOptions) -> None:
        self.name, self.backend = parts.name, engine.name
        self.parts, self.engine, self.options = parts, engine, options
        codes, folder = parts.decision.codes, options.prompt_code
        builder = PromptBuilder(
            _checked_tokenizer(parts),
            SnapshotTemplate(folder, codes) if folder else OwnTemplate(codes),
            like_upstream=options.media.like_upstream,
        )
        self.prepare = Preparer(
            builder,
            replace(options.media, backend_pixels=engine.max_pair_pixels),
            options.permutation_average,
            parts.decision.max_length,
            engine.refuse_length,
        )
        self.pair_cache = PairCache(engine.encode)
        self._system_prefix_length = builder.system_prefix_length
        self._running = threading.Lock()
        self._closed = False

    def system_one(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: Sequence[ImageInput] | None = None,
        videos: Sequence[VideoInput] | None = None,
    ) -> Response:
        return self.run(self.prepare(state, questions, images, videos))

    def hidden_states(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: Sequence[ImageInput] | None = None,
        videos: Sequence[VideoInput] | None = None,
        *,
        layers: Sequence[int] | None = None,
    ) -> dict[str, dict[int, Floats]]:
        known = range(self.engine.layer_count)
        if not known:
            return super().hidden_states()
        layers = known if layers is None else layers
        if unknown := [layer for layer in layers if layer not in known]:
            raise RequestError(f"no layer {unknown[0]!r}: {self.name} has 0 to {known[-1]}")
        prepared = self.prepare(state, questions, images, videos)
        for key, failure in prepared.failed.items():
            raise RequestError(f"question {key!r}: {failure['message']}")
        suffixes = [asked.suffixes[0] for asked in prepared.asked.values()]
        states = self._forward(prepared, suffixes, layers).layers
        return {
            key: {layer: states[layer][row] for layer in layers}
            for row, key in enumerate(prepared.asked)
        }

    def clear_caches(self) -> None:
        with self._running:
            self.pair_cache.clear()
            self.prepare.builder.clear_cache()

    def close(self) -> None:
        with self._running:
            self._closed = True
            self.pair_cache.clear()
            self.engine.close()

    def run(self, prepared: Prepared) -> Response:
        suffixes = prepared.distinct_suffixes()
        last = self._forward(prepared, suffixes).last if suffixes else ()
        return self._respond(prepared, iter(last))

    def batch_tokens(self, prepared: Prepared) -> int | None:
        """What a request would add to a batch, or None if it is better run alone."""
        # The other modes compute a state only once, which a batch would undo.
        forks = self.parts.decision.attention_mode == "noncausal_full_attention"
        gains = forks and self.engine.gains_by_batching
        return batching.short_text_tokens(prepared) if gains else None

    def run_batch(self, requests: Sequence[Prepared]) -> list[Response]:
        """What `run` gives for each, in one pass. All must have `batch_tokens`."""
        prompts = batching.merge(requests, self._system_prefix_length)
        with self._turn():
            start = time.perf_counter()
            last = iter(self.engine.forward(prompts).last)
            seconds = time.perf_counter() - start
        sizes = [sum(batching.prompt_lengths(request)) for request in requests]
        for request, size in zip(requests, sizes, strict=True):
            request.seconds |= {"vision": 0, "text": seconds * size / sum(sizes)}
        return [self._respond(request, last) for request in requests]

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._running:
            if self._closed:
                raise BackendError(f"{self.name} has been closed; load it again")
            yield

    def _respond(self, prepared: Prepared, last: Iterator[Floats]) -> Response:
        """Takes one state from `last` for each distinct suffix."""
        with np.errstate(all="ignore"):  # a state that overflowed is reported in its answer
            # Not a matrix product, which would wake a second BLAS's threads beside MLX's.
            logits = {
                suffix.tobytes(): np.einsum("h,oh->o", next(last), self.parts.readout)
                for suffix in prepared.distinct_suffixes()
            }
        return {
            "model": self.name,
            "answers": {
                key: self._answer(item, logits) if isinstance(item, Asked) else item
                for key, item in prepared.questions.items()
            },
            "usage": {"input_tokens": self._input_tokens(prepared), "output_tokens": 0},
        }

    def _forward(
        self, prepared: Prepared, suffixes: Sequence[Ints], layers: Sequence[int] = ()
    ) -> Hidden:
        prefix = prepared.prefix
        assert prefix is not None
        state, overhang = np.split(prefix.ids, [prefix.state_length])
        following = text_positions(int(prefix.positions[-1, 0]) + 1, max(map(len, suffixes)))
        with self._turn():
            with prepared.stage("vision"):
                pairs = [pair for visual in prepared.visuals for pair in visual.pairs]
                features = self.pair_cache.features(pairs)
            prompts = Prompts(
                prefix=state,
                suffixes=[np.concatenate([overhang, suffix]) for suffix in suffixes],
                positions=np.concatenate([prefix.positions, following]),
                media_slots=prefix.media_slots,
                features=features,
            )
            with prepared.stage("text"):
                return self.engine.forward(prompts, layers)

    def _answer(self, asked: Asked, logits: dict[bytes, Floats]) -> Answer:
        count, temperature = len(asked.question.keys), self.parts.decision.temperature
        probabilities, *backwards = (
            _softmax(logits[suffix.tobytes()][:count], temperature) for suffix in asked.suffixes
        )
        if backwards:
            probabilities = (probabilities + backwards[0][::-1]) / 2
        return make_answer(asked.question, probabilities.tolist())

    def _input_tokens(self, prepared: Prepared) -> int:
        suffixes = prepared.suffixes
        if prepared.prefix is None or not suffixes:
            return 0
        total = len(suffixes) * len(prepared.prefix.ids) + sum(map(len, suffixes))
        if self.parts.decision.attention_mode == "prefix_bidir":
            total -= (len(suffixes) - 1) * prepared.prefix.state_length
        return total


def _softmax(logits: Floats, temperature: float) -> Floats:
    with np.errstate(all="ignore"):
        weights = np.exp((logits - logits.max()) / np.float32(temperature))
        return np.asarray(weights / weights.sum())


def _checked_tokenizer(parts: HostParts) -> Tokenizer:
    tokenizer = Tokenizer(parts.tokenizer_path, parts.added_tokens)
    if tokenizer.size > parts.vocab_size:
        raise CheckpointError(
            f"{parts.tokenizer_path} has {tokenizer.size:,} tokens but the model only "
            f"{parts.vocab_size:,}; use the model's own tokenizer"
        )
    for code, id_ in zip(parts.decision.codes, parts.decision.token_ids, strict=False):
        if tokenizer.encode(code) != [id_]:
            raise CheckpointError(
                f"{parts.tokenizer_path} does not give the answer code {code} the id {id_}; "
                "use the model's own tokenizer"
            )
    return tokenizer
