"""A model in this process: request -> prompts -> scheduler -> backend -> readout -> response."""

import hashlib
import sys
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from .._ahead import InFlight
from .._backends.base import Backend
from .._checkpoints.checkpoint import HostParts
from .._core.calibration import Calibration, Traits
from .._core.errors import CheckpointError, D3Error, RequestError
from .._core.jobs import failed_with
from .._core.types import Answer, Floats, Questions, Response
from .._media import ImageInput, MediaOptions, VideoInput
from .._model import Model, ModelInfo
from .prepare import Preparer
from .prepared import Prepared
from .prompts.builder import PromptBuilder
from .prompts.snapshot import SnapshotTemplate
from .prompts.template import OwnTemplate
from .prompts.tokenizer import Tokenizer
from .runner import Runner
from .scheduler import Scheduler


@dataclass(frozen=True, kw_only=True)
class HostOptions:
    media: MediaOptions = field(default_factory=MediaOptions)
    permutation_average: bool = False
    prompt_code: Path | None = None  # a snapshot whose own code words the prompts
    calibration: Calibration | None = None


class LocalModel(Model):
    """`prepare` may run on any number of threads at once; the scheduler runs one pass at a time."""

    _takes_many = True

    def __init__(self, parts: HostParts, engine: Backend, options: HostOptions) -> None:
        self.name, self.backend = parts.name, engine.name
        self.parts, self.engine = parts, engine
        self.written = parts.tokenizer_path.stat().st_mtime
        decision, folder = parts.decision, options.prompt_code
        builder = PromptBuilder(
            _checked_tokenizer(parts),
            SnapshotTemplate(folder, decision.codes, has_header=bool(decision.prompt_layout))
            if folder
            else OwnTemplate(decision.codes),
            like_upstream=options.media.like_upstream,
        )
        self.prepare = Preparer(
            builder,
            replace(options.media, backend_pixels=engine.max_pair_pixels),
            options.permutation_average,
            decision,
            engine.refuse_length,
            engine.refuse_words,
        )
        self.info = ModelInfo(
            dtype=engine.dtype,
            limits=(limits := options.media.limits),
            max_pixels=options.media.max_pixels,
            backend_pixels=engine.max_pair_pixels,
            max_input_tokens=min(limits.prompt_tokens, decision.max_length or sys.maxsize),
            rules=parts.rules,
            question_types=decision.question_types,
            joint_answers=bool(decision.joint_settings),
            calibration=options.calibration.digest if options.calibration else None,
        )
        self._traits = _traits(parts, options)
        if options.calibration:
            options.calibration.check_model(self._traits)
        self.runner = Runner(parts, engine, builder.system_prefix_length, options.calibration)
        self.scheduler = Scheduler(self.runner, width=parts.readout.shape[1])
        # Texts enough for one batch to gather while another runs; media, for one to be decoded.
        self._in_flight = InFlight(texts=64, media=2)

    def system_one(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: Sequence[ImageInput] | None = None,
        videos: Sequence[VideoInput] | None = None,
    ) -> Response:
        return self.run(self.prepare(state, questions, images, videos))

    def submit(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: Sequence[ImageInput] | None = None,
        videos: Sequence[VideoInput] | None = None,
    ) -> Future[Response]:
        try:
            prepared = self.prepare(state, questions, images, videos)
        except D3Error as error:
            return failed_with(error)
        return self.scheduler.submit(prepared, batch=True)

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
        for key, asked in prepared.asked.items():
            if asked.scenes:
                raise RequestError(f"question {key!r}: layers are not reported for a video's boxes")
        [scene], suffixes = prepared.passes, [one.suffixes[0] for one in prepared.asked.values()]
        forward = partial(self.runner.forward, prepared, suffixes, scene=scene, layers=layers)
        states = self.scheduler.call(forward).layers
        return {
            key: {layer: states[layer][row] for layer in layers}
            for row, key in enumerate(prepared.asked)
        }

    def clear_caches(self) -> None:
        self.scheduler.call(self.runner.pair_cache.clear)
        self.prepare.builder.clear_cache()

    def close(self) -> None:
        if not sys.is_finalizing():  # as when a generator is left inside its `with`
            self.scheduler.call(self.runner.close)

    def run(self, prepared: Prepared) -> Response:
        return self.scheduler.call(partial(self.runner.run, prepared))

    def _foreseen_failures(
        self, state: object, questions: Questions, videos: Sequence[VideoInput]
    ) -> dict[str, Answer]:
        return dict(self.prepare(state, questions, None, videos).failed)


def _traits(parts: HostParts, options: HostOptions) -> Traits:
    # Every bundle keeps its checkpoint's readout, so that tells revisions apart without the Hub.
    readout = parts.readout.tobytes() + str(float(parts.decision.temperature)).encode()
    return {
        "name": parts.name,
        "weights": hashlib.sha256(readout).hexdigest()[:12],
        "quantization": parts.quantization,
        "permutation_average": bool(options.permutation_average),
        "like_upstream": bool(options.media.like_upstream),
        "max_pixels": options.media.max_pixels,
    }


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
