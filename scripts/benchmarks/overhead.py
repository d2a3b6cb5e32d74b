"""What a sliding look costs apart from arithmetic, which is what counts on a fast GPU.

It times the host's work around a backend that computes nothing. Then it counts the operations
and the waits of the Metal path at d3-edge's depth, with each fused MLX operator standing as one.
"""

import io
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from d3_apple._backends.base import Backend, BackendOptions, Hidden, Optimizations, Prompts
from d3_apple._backends.mlx import open_on_mlx
from d3_apple._checkpoints.checkpoint import Checkpoint, open_checkpoint
from d3_apple._checkpoints.shapes import EMBEDDINGS
from d3_apple._core.types import Floats
from d3_apple._host.local import HostOptions, LocalModel
from d3_apple._media.visuals import FramePair
from d3_apple._tools.architectures import PUBLISHED, TINY
from d3_apple._tools.bench.workloads import CORPUS, WORKLOADS
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint

ALLOWED_SECONDS = 0.025
EDGE = PUBLISHED["d3-edge"]
# The host's work depends on the model's width, and the count of operations on its depth.
SHAPE = replace(TINY, layers=EDGE.layers, hidden=EDGE.hidden, tower=(12, 32, 64, 2))
# These only change how an array is viewed, and launch nothing.
VIEWS = {
    *("Broadcast", "ExpandDims", "Flatten", "Reshape", "Slice", "Split", "Squeeze"),
    *("Transpose", "Unflatten"),
}


class Idle(Backend):
    """Takes the arrays that a real backend takes, and does nothing with them."""

    name, dtype = "idle", "float32"

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._embed = partial(checkpoint.weights.rows, EMBEDDINGS)

    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]:
        return [np.zeros((len(pair.patches()) // 4, SHAPE.hidden), np.float32) for pair in pairs]

    def forward(self, prompts: Prompts, layers: Sequence[int] = ()) -> Hidden:
        prompts.embed_prefix(self._embed)
        return Hidden(self._embed(np.concatenate(prompts.suffixes))[: len(prompts.suffixes)], {})

    def close(self) -> None:
        pass


def host_seconds(checkpoint: Checkpoint) -> float:
    model = LocalModel(checkpoint.parts, Idle(checkpoint), HostOptions())
    looks, seconds = WORKLOADS["sliding-look"].arrivals(checkpoint.folder), []
    for _ in range(200):
        look = next(looks)
        start = time.perf_counter()
        model.system_one(**look())
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def count_operations(checkpoint: Checkpoint, optimizations: Optimizations) -> tuple[int, int]:
    """The operations that compute or copy, and the waits for the device."""
    from d3_apple._backends.mlx import device, scan  # before MLX itself, for the fast BLAS

    mx = sys.modules["mlx.core"]
    operations: Counter[str] = Counter()
    waits, evaluate = [], mx.eval

    def one_operation(like: Any, *others: Any, **_: Any) -> Any:
        result = mx.zeros_like(like)
        evaluate(result)
        return mx.depends(result, [x for x in (like, *others) if isinstance(x, mx.array)])

    def counting(*arrays: Any) -> None:
        mx.export_to_dot(graph := io.StringIO(), *arrays)
        found = re.findall(r'label ="(\w+)", shape=rectangle', graph.getvalue())
        operations.update(name for name in found if name not in VIEWS)
        waits.append(arrays)
        evaluate(*arrays)

    with ExitStack() as stack:
        for target, name, value in [
            (device, "current", device.Metal),
            (device.Metal, "usable_memory", lambda _: 2**40),
            (scan, "disagreement", lambda *_: None),
            (mx.fast, "rms_norm", one_operation),
            (mx.fast, "layer_norm", one_operation),
            (mx.fast, "scaled_dot_product_attention", one_operation),
            (mx.fast, "gated_delta_update", lambda q, k, v, *a: (one_operation(v, q, k, *a), a[2])),
        ]:
            stack.enter_context(patch.object(target, name, value))
        engine = open_on_mlx(
            checkpoint, "mlx", BackendOptions(scan="fused", optimizations=optimizations)
        )
        model = LocalModel(checkpoint.parts, engine, HostOptions())
        looks = WORKLOADS["sliding-look"].arrivals(checkpoint.folder)
        model.system_one(**next(looks)())
        stack.enter_context(patch.object(mx, "eval", counting))
        model.system_one(**next(looks)())
    return operations.total(), len(waits)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = train_tokenizer(CORPUS)
        written = write_random_checkpoint(Path(folder), SHAPE.config(), tokenizer=tokenizer)
        checkpoint = open_checkpoint(written)
        seconds = host_seconds(checkpoint)
        print(f"host work: {seconds * 1000:.1f} ms")
        settings = {
            f"without {f.name}": Optimizations(**{f.name: False}) for f in fields(Optimizations)
        }
        for name, optimizations in ({"as shipped": Optimizations()} | settings).items():
            print(
                "{:24}{:5} operations, {} waits".format(
                    name, *count_operations(checkpoint, optimizations)
                )
            )
    return int(seconds > ALLOWED_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
