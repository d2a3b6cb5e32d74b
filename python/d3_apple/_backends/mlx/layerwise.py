"""The `mlx` network with one layer in memory at a time, for a model too large to load.

Every prompt passes through a layer before the next is read, so each weight is read once.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import mlx.core as mx
import numpy as np

from ..._checkpoints.checkpoint import Checkpoint
from ..._checkpoints.shapes import EMBEDDINGS
from ..._core.types import Floats
from ..._media.visuals import FramePair
from ..base import Backend, BackendOptions, Hidden, Prompts
from . import device
from .backend import run_on_device, tune
from .batch import Batch, Context
from .layers import DecoderLayer
from .text import text_rotation
from .thread import evaluate
from .vision import VisionTower

_BUFFER_CACHE_BYTES = 64 * 2**20


class LayerwiseBackend(Backend):
    """Ask everything twice, in the same order, and call `compute` in between.

    The first round only collects the prompts, and its answers mean nothing.
    """

    name, dtype = "mlx", "float32"

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._config = checkpoint, checkpoint.config.text
        self._run = partial(run_on_device, device.current(), self._config.hidden_size)
        self._run(lambda: device.current().set_up(_BUFFER_CACHE_BYTES))
        self._parameters, self._kernels = self._run(
            lambda: tune(checkpoint, mx.float32, BackendOptions())
        )
        self._asked: list[Prompts] = []
        self._computed: list[Floats] = []

    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]:
        return self._run(lambda: self._tower(pairs))

    def forward(self, prompts: Prompts, layers: Sequence[int] = ()) -> Hidden:
        if self._computed:
            return Hidden(self._computed.pop(0), {})
        self._asked.append(prompts)
        read = len(prompts.suffixes) * prompts.tail
        return Hidden(np.zeros((read, self._config.hidden_size), np.float32), {})

    def compute(self, advance: Callable[[], None]) -> None:
        """Calls `advance` after each layer."""
        self.close()
        requests = self._run(lambda: list(map(self._embed, self._asked)))
        for index in range(self._config.num_hidden_layers):
            requests = self._run(partial(self._through_layer, index, requests))
            advance()
        self._computed = self._run(lambda: [self._last_states(*each) for each in requests])

    def close(self) -> None:
        def release() -> None:
            vars(self).pop("_tower", None)
            mx.clear_cache()

        self._run(release)

    @cached_property
    def _tower(self) -> VisionTower:
        config = self._checkpoint.config.vision
        return VisionTower(self._parameters / "visual", config, self._kernels)

    def _embed(self, prompts: Prompts) -> tuple[mx.array, Batch]:
        """A request's whole prompts, end to end."""
        embed = partial(self._checkpoint.weights.rows, EMBEDDINGS)
        prefix = prompts.embed_prefix(embed)
        runs = [
            np.concatenate([prefix, prompts.embed_suffix(embed, ids)]) for ids in prompts.suffixes
        ]
        lengths = np.array([len(run) for run in runs], np.int32)
        turn = text_rotation(self._config, prompts.positions.tobytes())
        mode = self._checkpoint.parts.decision.attention_mode
        context = Context(mode, len(prefix), turn, packed=True, tail=prompts.tail)
        return mx.array(np.concatenate(runs)), Batch(context, np.zeros_like(lengths), lengths)

    def _through_layer(
        self, index: int, requests: Sequence[tuple[mx.array, Batch]]
    ) -> list[tuple[mx.array, Batch]]:
        parameters = self._parameters / f"language_model.layers.{index}"
        kind = self._config.layer_types[index]
        layer, passed = DecoderLayer(parameters, kind, self._config, self._kernels), []
        for x, batch in requests:
            output, _ = layer(x, batch, batch, None)
            evaluate(output)
            passed.append((output, batch))
        return passed

    def _last_states(self, x: mx.array, batch: Batch) -> Floats:
        scale = self._parameters.float32("language_model.norm.weight")
        last = batch.last_tokens.take(x)
        return device.to_numpy(mx.fast.rms_norm(last, scale, self._config.rms_norm_eps))
