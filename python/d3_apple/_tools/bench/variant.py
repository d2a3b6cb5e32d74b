"""One way of running a model, opened and measured inside its own process."""

import re
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._backends.base import Backend, BackendOptions, Optimizations
from ..._checkpoints.checkpoint import HostParts, open_checkpoint
from ..._checkpoints.config import read_config
from ..._checkpoints.layouts import CONFIG
from ..._core.types import Floats
from ..._host.local import HostOptions, LocalModel
from ..._load import open_backend
from ..._media import MediaOptions
from .arithmetic import PADDED_BATCH, request_flops
from .results import ON_HOST, Run, Variant
from .watching import watch_clip
from .workloads import WORKLOADS, Arrival

_MATRIX_SIDE = 2048
_MATMUL_SECONDS = 0.3


@dataclass(frozen=True)
class _Opened:
    folder: Path
    parts: HostParts
    engine: Backend
    optimizations: Optimizations


class Session:
    """A variant, loaded, with the runs of one workload ahead of it."""

    def __init__(self, variant: Variant, workload: str, folder: Path) -> None:
        opened = _open(variant)
        self._optimizations, self._workload = opened.optimizations, WORKLOADS[workload]
        self._without = variant.without
        options = HostOptions(media=MediaOptions(variant.max_pixels))
        self.model = LocalModel(opened.parts, opened.engine, options)
        config = opened.folder / CONFIG
        self._config = read_config(config) if config.exists() else None
        self._arrivals = self._workload.arrivals(folder)

    def run(self) -> Run:
        if not self._workload.warm:
            self.model.clear_caches()
        if (hold := self._workload.hold) is None:
            return self._measure(next(self._arrivals))
        lazy = "lazy_looks" not in self._without
        return watch_clip(self.model.info, lambda one: self._measure(lambda: one), hold, lazy=lazy)

    def _measure(self, arrival: Arrival) -> Run:
        if "pair_cache" in self._without:
            self.model.clear_caches()
        known = self.model.runner.pair_cache.digests()
        start = time.perf_counter()
        request = arrival()
        arrived = time.perf_counter() - start
        prepared = self.model.prepare(**dict[str, Any](state=None) | request)
        response = self.model.run(prepared)
        seconds = time.perf_counter() - start
        for answer in response["answers"].values():
            if "message" in answer:
                return Run(refusal=str(dict(answer)["message"]))
        stages = dict(prepared.seconds)
        stages["decode"] += arrived
        if self._config is None:
            return Run(seconds, stages)
        mode = self.model.parts.decision.attention_mode
        return Run(
            seconds, stages, request_flops(self._config, mode, prepared, self._optimizations, known)
        )

    def matmul_rate(self) -> float:
        """The best operations a second that this variant's library reaches on large matrices."""
        matrix = np.random.default_rng(0).random((_MATRIX_SIDE, _MATRIX_SIDE), np.float32) - 0.5
        square: Callable[[Floats, int], None] = getattr(self.model.engine, "square", None) or (
            partial(
                _square_on_mlx, self.model.engine.dtype if "mlx" in self.model.backend else None
            )
        )
        times, rates = 1, [0.0]
        while len(rates) <= 3:
            start = time.perf_counter()
            square(matrix, times)
            seconds = time.perf_counter() - start
            if seconds < _MATMUL_SECONDS:
                times *= 2
            else:
                rates.append(2 * _MATRIX_SIDE**3 * times / seconds)
        return max(rates)

    def describe(self) -> dict[str, Any]:
        return {"backend": self.model.backend, "dtype": self.model.engine.dtype}


def peak_memory() -> int:
    """The most bytes that this process has held."""
    if sys.platform == "linux":  # getrusage would start from the parent's peak
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    on_gpu = sys.modules["mlx.core"].get_peak_memory() if "mlx.core" in sys.modules else 0
    return int(max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, on_gpu))


def _open(variant: Variant) -> _Opened:
    if variant.backend == "torch":
        from .torch_backend import TorchBackend

        checkpoint = open_checkpoint(Path(variant.model))
        baseline = TorchBackend(checkpoint, variant.dtype or "float32")
        return _Opened(checkpoint.folder, checkpoint.parts, baseline, PADDED_BATCH)
    chosen = Optimizations(**{name: False for name in variant.without if name not in ON_HOST})
    options = BackendOptions(
        dtype=variant.dtype, compute_units=variant.compute_units, optimizations=chosen
    )
    folder, parts, engine = open_backend(variant.model, variant.backend, options)
    made = {"mlx": chosen, "mlx-vlm": PADDED_BATCH}
    # Core ML runs each prompt alone. The padding of its buckets is not counted as useful work.
    return _Opened(
        folder, parts, engine, made.get(engine.name, replace(chosen, share_prefix=False))
    )


def _square_on_mlx(dtype: str | None, matrix: Floats, times: int) -> None:
    from ..._backends.mlx import device

    device.square(matrix, device.choose_dtype(dtype), times)
