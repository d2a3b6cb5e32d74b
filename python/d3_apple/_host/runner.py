"""One pass through the backend: a request alone, or short texts together."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from .._backends.base import Backend, Hidden, Prompts
from .._backends.positions import text_positions
from .._checkpoints.checkpoint import HostParts
from .._core.calibration import Calibration
from .._core.errors import BackendError
from .._core.types import Floats, Ints, Response
from .pair_cache import PairCache
from .prepared import Prepared, Scene
from .readout import respond


class Runner:
    """Only the scheduler's thread calls it."""

    def __init__(
        self,
        parts: HostParts,
        engine: Backend,
        system_prefix_length: int,
        calibration: Calibration | None,
    ) -> None:
        self._parts, self._engine, self._shared = parts, engine, system_prefix_length
        self.calibration = calibration
        self.pair_cache = PairCache(engine.encode)
        # The other modes compute a state only once, which a batch would undo.
        forks = parts.decision.attention_mode == "noncausal_full_attention"
        self.gains_by_batching = forks and engine.gains_by_batching
        self._shares_state = not forks and engine.gains_by_batching
        self._closed = False

    def run(self, prepared: Prepared) -> Response:
        last = list[Floats]()
        for scene, suffixes in prepared.passes.items():
            last.extend(self.forward(prepared, suffixes, scene=scene).last)
        return self._respond(prepared, iter(last))

    def run_in_turns(self, prepared: Prepared, tokens: int) -> Iterator[Response | None]:
        """Pause after about so many tokens' work, or one prompt's, and end with the response."""
        last = list[Floats]()
        for scene, suffixes in prepared.passes.items():
            features: Sequence[Floats] = ()
            for turn in self._turns(scene, suffixes, tokens):
                if last:
                    yield None
                features = features or self._features(prepared, scene)
                last.extend(self.forward(prepared, turn, scene=scene, features=features).last)
        yield self._respond(prepared, iter(last))

    def run_batch(self, requests: Sequence[Prepared]) -> list[Response]:
        """What `run` gives for each text, with the weights read once for them all."""
        self._require_open()
        whole = [
            np.concatenate([scene.prefix.ids, suffix])
            for request in requests
            for scene, suffixes in request.passes.items()
            for suffix in suffixes
        ]
        prompts = Prompts(
            prefix=whole[0][: self._shared],
            suffixes=[ids[self._shared :] for ids in whole],
            positions=text_positions(0, max(map(len, whole))),
            media_slots=np.empty(0, np.int32),
            features=(),
        )
        start = time.perf_counter()
        last = iter(self._engine.forward(prompts).last)
        per_token = (time.perf_counter() - start) / sum(map(len, whole))
        for request in requests:
            request.seconds.update(vision=0, text=per_token * request.tokens)
        return [self._respond(request, last) for request in requests]

    def forward(
        self,
        prepared: Prepared,
        suffixes: Sequence[Ints],
        *,
        scene: Scene,
        layers: Sequence[int] = (),
        features: Sequence[Floats] = (),
    ) -> Hidden:
        self._require_open()
        prefix = scene.prefix
        state, overhang = np.split(prefix.ids, [prefix.state_length])
        following = text_positions(int(prefix.positions[-1, 0]) + 1, max(map(len, suffixes)))
        prompts = Prompts(
            prefix=state,
            suffixes=[np.concatenate([overhang, suffix]) for suffix in suffixes],
            positions=np.concatenate([prefix.positions, following]),
            media_slots=prefix.media_slots,
            features=features or self._features(prepared, scene),
            overhang=len(overhang),
            tail=prepared.tail,
        )
        with prepared.stage("text"):
            return self._engine.forward(prompts, layers)

    def close(self) -> None:
        self._closed = True
        self.pair_cache.clear()
        self._engine.close()

    def _respond(self, prepared: Prepared, last: Iterator[Floats]) -> Response:
        """Every local response is made here, and so is calibrated once."""
        response = respond(self._parts, prepared, last)
        if self.calibration is None:
            return response
        questions = {key: asked.question for key, asked in prepared.asked.items()}
        return self.calibration.apply(questions, response)

    def _features(self, prepared: Prepared, scene: Scene) -> Sequence[Floats]:
        self._require_open()
        with prepared.stage("vision"):
            return self.pair_cache.features(scene.pairs)

    def _turns(self, scene: Scene, suffixes: Sequence[Ints], tokens: int) -> Iterator[list[Ints]]:
        each = 0 if self._shares_state else len(scene.prefix.ids)
        turn: list[Ints] = []
        spent = 0
        for suffix in suffixes:
            fills_calls = len(turn) % self._engine.prompts_a_call == 0
            if turn and fills_calls and spent + each + len(suffix) > tokens:
                yield turn
                turn, spent = [], 0
            turn.append(suffix)
            spent += each + len(suffix)
        yield turn

    def _require_open(self) -> None:
        if self._closed:
            raise BackendError(f"{self._parts.name} has been closed; load it again")
