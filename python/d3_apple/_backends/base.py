"""What the host asks of a backend: arrays in, arrays out."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._checkpoints.checkpoint import HostParts
from .._checkpoints.config import AttentionMode, TextConfig
from .._core.types import Floats, Ints
from .._media.visuals import FramePair


@dataclass(frozen=True, kw_only=True)
class Optimizations:
    """Work that the `mlx` backend avoids. Each is exact, and can be switched off to price it."""

    share_prefix: bool = True
    pack: bool = True
    last_token: bool = True
    kernels: bool = True  # compiled chains on Metal, vectorised exponentials on the CPU
    fused_attention: bool = True  # on Metal, one kernel where the scores would go in blocks
    # Opt-in, since wiring has been linked to kernel panics on macOS.
    wire_memory: bool = field(default_factory=lambda: os.environ.get("D3_WIRE_MEMORY") == "1")


@dataclass(frozen=True, kw_only=True)
class BackendOptions:
    """None leaves a choice to the backend, which knows the device."""

    dtype: str | None = None
    compute_units: str | None = None
    scan: str | None = None
    slice_bytes: int | None = None
    optimizations: Optimizations = field(default_factory=Optimizations)


@dataclass(frozen=True)
class Prompts:
    """Prompts that share their prefix, which runs to the end of the state."""

    prefix: Ints
    suffixes: Sequence[Ints]
    positions: Ints  # [tokens of the longest prompt, 3]; all prompts share them
    media_slots: Ints  # the tokens that `features` replace, in the prefix or in a lone suffix
    features: Sequence[Floats]
    overhang: int = 0  # the tokens of the blank line after the state, which start every suffix
    tail: int = 1  # how many of each prompt's last tokens are read; no suffix is shorter

    def embed_prefix(self, embed: Callable[[Ints], Floats]) -> Floats:
        """`embed` must return a fresh array."""
        return self._with_features(embed(self.prefix), 0)

    def embed_suffix(self, embed: Callable[[Ints], Floats], ids: Ints) -> Floats:
        return self._with_features(embed(ids), len(self.prefix))

    def _with_features(self, rows: Floats, start: int) -> Floats:
        first, end = np.searchsorted(self.media_slots, [start, start + len(rows)])
        if first < end:
            rows[self.media_slots[first:end] - start] = np.concatenate(self.features)[first:end]
        return rows


@dataclass(frozen=True)
class Hidden:
    last: Floats  # [prompts * tail, hidden]: each prompt's last tokens, after the final norm
    layers: dict[int, list[Floats]]  # after each chosen layer: [tokens, hidden] for each prompt


class Backend(ABC):
    """The host makes one call at a time, from any thread."""

    name: str
    dtype: str
    layer_count: int = 0  # how many layers `forward` can report
    max_pair_pixels: int | None = None  # the largest image or frame that `encode` takes
    gains_by_batching: bool = False  # whether prompts cost less together than one after another
    prompts_a_call: int = 1  # fewer than this cost as much

    @abstractmethod
    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]:
        """The vision features `[tokens, hidden]` of each pair."""

    @abstractmethod
    def forward(self, prompts: Prompts, layers: Sequence[int] = ()) -> Hidden: ...

    @abstractmethod
    def close(self) -> None:
        """Release the weights."""

    def refuse_length(self, tokens: int) -> str | None:
        """Why a prompt of this length cannot run here, if it cannot."""
        return None

    def refuse_words(self, prefix: Ints, suffix: Ints) -> str | None:
        """Why this state or question cannot run here, whatever the prompt's length."""
        return None


class Opened(NamedTuple):
    folder: Path  # that holds the host's parts
    parts: HostParts
    engine: Backend


def fork_layer(config: TextConfig, mode: AttentionMode) -> int:
    """The first layer in which the prefix depends on the question; past the last if none."""
    if mode == "noncausal_full_attention" and "full_attention" in config.layer_types:
        return config.layer_types.index("full_attention")
    return len(config.layer_types)


def last_indices(ends: Ints, count: int) -> Ints:
    """The `count` indices before each of these ends, in order."""
    return np.add.outer(ends, np.arange(-count, 0), dtype=np.int32).ravel()


def visible(mode: AttentionMode, state_length: int, queries: Ints, keys: Ints) -> NDArray[np.bool_]:
    """Which tokens may attend to which, by their broadcast indices in the prompt."""
    if mode == "causal":
        return keys <= queries
    if mode == "prefix_bidir":
        return (queries >= state_length) | (keys < state_length)
    return np.ones(np.broadcast_shapes(queries.shape, keys.shape), np.bool_)
