"""What a sliding look costs apart from arithmetic, which is what counts on a fast GPU.

It times the host's work around a backend that computes nothing. Then it counts the operations
and the waits of the Metal path at d3-edge's depth.
"""

import io
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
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
SWITCHES = ("share_prefix", "pack", "last_token", "kernels")  # the others leave a look as it is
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


def host_sized_checkpoint(folder: Path) -> Checkpoint:
    tokenizer = train_tokenizer(CORPUS)
    return open_checkpoint(write_random_checkpoint(folder, SHAPE.config(), tokenizer=tokenizer))


def host_seconds(checkpoint: Checkpoint, clock: Callable[[], float] = time.perf_counter) -> float:
    model = LocalModel(checkpoint.parts, Idle(checkpoint), HostOptions())
    looks, seconds = WORKLOADS["sliding-look"].arrivals(checkpoint.folder), []
    for _ in range(200):
        look = next(looks)
        start = clock()
        model.system_one(**look())
        seconds.append(clock() - start)
    return statistics.median(seconds)


@dataclass
class Trace:
    """What the Metal path asks of the device, with each fused MLX operator standing as one."""

    operations: Counter[str] = field(default_factory=Counter)  # those that compute or copy
    waits: int = 0
    dense_inputs: list[tuple[str, Any]] = field(default_factory=list)

    def copies(self) -> Counter[str]:
        """The inputs that Metal's operators copy first, since they take only contiguous ones."""
        return Counter(name for name, x in self.dense_inputs if not memoryview(x).c_contiguous)


def trace(checkpoint: Checkpoint, optimizations: Optimizations, looks: Iterator[Any]) -> Trace:
    """Follow the second of `looks`, which are functions that each give a request."""
    from d3_apple._backends.mlx import device, scan  # before MLX itself, for the fast BLAS

    mx, found = sys.modules["mlx.core"], Trace()
    evaluate = mx.eval

    def one_operation(like: Any, *others: Any, **_: Any) -> Any:
        result = mx.zeros_like(like)
        evaluate(result)
        return mx.depends(result, [x for x in (like, *others) if isinstance(x, mx.array)])

    def norm(x: Any, *others: Any, **_: Any) -> Any:
        found.dense_inputs.append(("norm", x))
        return one_operation(x, *others)

    def delta_rule(*inputs: Any) -> tuple[Any, Any]:
        found.dense_inputs += zip(("q", "k", "v", "decay", "beta", "state"), inputs, strict=True)
        q, k, v, decay, beta, state = inputs
        return one_operation(v, q, k, decay, beta, state), state

    def counting(*arrays: Any) -> None:
        mx.export_to_dot(graph := io.StringIO(), *arrays)
        names = re.findall(r'label ="(\w+)", shape=rectangle', graph.getvalue())
        found.operations.update(name for name in names if name not in VIEWS)
        found.waits += 1
        evaluate(*arrays)

    with ExitStack() as stack:
        for target, name, value in [
            (device, "current", device.Metal),
            (device.Metal, "usable_memory", lambda _: 2**40),
            (scan, "disagreement", lambda *_: None),
            (mx.fast, "rms_norm", norm),
            (mx.fast, "layer_norm", norm),
            (mx.fast, "scaled_dot_product_attention", one_operation),
            (mx.fast, "gated_delta_update", delta_rule),
        ]:
            stack.enter_context(patch.object(target, name, value))
        options = BackendOptions(scan="fused", optimizations=optimizations)
        engine = open_on_mlx(checkpoint, "mlx", options)
        model = stack.enter_context(LocalModel(checkpoint.parts, engine, HostOptions()))
        model.system_one(**next(looks)())
        found.dense_inputs.clear()
        stack.enter_context(patch.object(mx, "eval", counting))
        model.system_one(**next(looks)())
    return found


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = host_sized_checkpoint(Path(folder))
        seconds = host_seconds(checkpoint)
        print(f"host work: {seconds * 1000:.1f} ms")
        settings = {f"without {name}": Optimizations(**{name: False}) for name in SWITCHES}
        for name, optimizations in ({"as shipped": Optimizations()} | settings).items():
            looks = WORKLOADS["sliding-look"].arrivals(checkpoint.folder)
            found = trace(checkpoint, optimizations, looks)
            copies = found.copies().total()
            total = found.operations.total() + copies
            print(f"{name:24}{total:5} operations ({copies} hidden copies), {found.waits} waits")
    return int(seconds > ALLOWED_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
