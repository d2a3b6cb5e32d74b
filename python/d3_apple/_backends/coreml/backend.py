"""A bundle as a backend: choosing buckets, feeding graphs, and checking each before its use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np

from ..._checkpoints.coreml_bundle import REMAKE, Bundle, GraphKind, Look, graph_name
from ..._core.errors import BackendError
from ..._core.jobs import check_wanted
from ..._core.types import Floats, Ints
from ..._media.visuals import MERGE, PATCH, FramePair
from ..base import Backend, Hidden, Prompts
from ..positions import text_positions
from .feeds import Patches, look_inputs, pack, repeated_patches, text_inputs, vision_inputs

Tensors: TypeAlias = Mapping[str, Floats]

_PATCHES_A_TOKEN = MERGE**2
_SUGGESTED_STEP = 64
_ADD_RULE = "add it to the rule file, and convert again with --preset phone --rules FILE"


class Runtime(Protocol):
    """Graphs are named by path and loaded on first use. Every failure is a D3Error."""

    def locate(self, folder: Path, name: str) -> Path:
        """The form of a bundle's graph that this runtime takes."""

    def predict(self, graph: Path, inputs: Tensors) -> Tensors:
        """Tensors are float32 on both sides, whatever the graph computes in."""

    def placement(self, graph: Path) -> dict[str, int]:
        """How many ops are planned for each of "cpu", "gpu" and "neural_engine"."""

    def close(self) -> None: ...


class CoreMLBackend(Backend):
    def __init__(self, name: str, bundle: Bundle, runtime: Runtime) -> None:
        self.name, self.bundle, self.runtime = name, bundle, runtime
        self.dtype = "float32" if bundle.weights == "fp32" else "float16"
        self.max_pair_pixels = bundle.buckets["vision"][-1] * PATCH**2
        self.prompts_a_call = bundle.look.questions if bundle.look else 1
        self._width = bundle.embed.table.shape[1]
        self._checked: dict[tuple[GraphKind, int], Path] = {}

    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]:
        sizes = [_PATCHES_A_TOKEN * pair.tokens for pair in pairs]
        buckets = self.bundle.buckets["vision"]
        if max(sizes, default=0) > buckets[-1]:
            raise BackendError(
                f"an image of {max(sizes):,} patches is over this bundle's largest vision bucket "
                f"of {buckets[-1]:,}; set --max-pixels {self.max_pair_pixels}"
            )
        features: dict[int, Floats] = {}
        for bucket, indices in pack(sizes, buckets, self.bundle.tower.position_table.shape[1]):
            group = [Patches(pairs[index].patches(), pairs[index].grid) for index in indices]
            encoded = self._see(self._graph("vision", bucket), bucket, group)
            features.update(zip(indices, encoded, strict=True))
        return [features[index] for index in range(len(pairs))]

    def forward(self, prompts: Prompts, layers: Sequence[int] = ()) -> Hidden:
        if prompts.tail > 1:
            raise BackendError("a Core ML bundle reads only a prompt's last token")
        if look := self.bundle.look:
            return Hidden(self._forward_together(prompts, look), {})
        prefix, last = prompts.embed_prefix(self.bundle.embed), []
        for suffix in prompts.suffixes:
            rows = np.concatenate([prefix, prompts.embed_suffix(self.bundle.embed, suffix)])
            if reason := self.refuse_length(len(rows)):
                raise BackendError(reason)
            bucket = next(size for size in self.bundle.buckets["text"] if size >= len(rows))
            last.append(self._read(self._graph("text", bucket), bucket, rows, prompts.positions))
        return Hidden(np.stack(last), {})

    def refuse_length(self, tokens: int) -> str | None:
        look = self.bundle.look
        buckets = self.bundle.buckets["look" if look else "text"]
        if tokens <= buckets[-1]:
            return None
        # The count may still lack the markers around media, so leave room for them.
        needed = -(-(tokens + tokens // 8) // _SUGGESTED_STEP) * _SUGGESTED_STEP
        if look:
            return (
                f"the prompt has at least {tokens:,} tokens, over the {look.tokens:,} that this "
                "bundle was made for; use fewer or smaller frames, or convert again "
                f"with --text-buckets {needed} and every question among the --rules"
            )
        return (
            f"the prompt has at least {tokens:,} tokens, over this bundle's largest text bucket of "
            f"{buckets[-1]:,}; shorten the request, lower --max-pixels, or run d3 convert coreml "
            f"with --text-buckets {','.join(map(str, (*buckets, needed)))}"
        )

    def refuse_words(self, prefix: Ints, suffix: Ints) -> str | None:
        look, holds = self.bundle.look, self.bundle.embed.holds
        if not holds(suffix) or (look and len(suffix) > look.suffix_tokens):
            return f"this bundle was made for its rules, and cannot ask this question; {_ADD_RULE}"
        if not holds(prefix):
            return f"this bundle was made for its rules, and cannot read this state; {_ADD_RULE}"
        return None

    def check(self, kind: GraphKind, bucket: int) -> float | None:
        """Load a graph and hold it to the recorded reference.

        Returns its relative distance from the reference, or None if the bundle records none.
        """
        graph = self.runtime.locate(self.bundle.folder, graph_name(kind, bucket))
        self.bundle.verify(f"{graph.name}/", every_byte=True)
        distance = None
        if reference := self.bundle.reference:
            embed, positions = self.bundle.embed, text_positions(0, bucket)
            if kind == "vision":
                image = repeated_patches(reference.patch_values, reference.grid)
                [result] = self._see(graph, bucket, [image])
            elif look := self.bundle.look:
                suffixes = list(map(embed, reference.suffixes))
                result = self._look(graph, look, embed(reference.token_ids), suffixes, positions)
            else:
                result = self._read(graph, bucket, embed(reference.token_ids), positions)
            expected = reference.expected[kind]
            distance = expected.distance(result)
            if not distance <= expected.tolerance:
                other = "try other --compute-units, or " if self.name == "coreml" else ""
                raise BackendError(
                    f"{graph} misses its recorded reference by {distance:.2g} of its size, where "
                    f"{expected.tolerance:g} is allowed; {other}{REMAKE}"
                )
        self._checked[kind, bucket] = graph
        return distance

    def placement(self, kind: GraphKind, bucket: int) -> dict[str, int]:
        """How many of a graph's ops are planned for "cpu", "gpu" and "neural_engine"."""
        return self.runtime.placement(
            self.runtime.locate(self.bundle.folder, graph_name(kind, bucket))
        )

    def close(self) -> None:
        self._checked.clear()
        self.runtime.close()

    def _graph(self, kind: GraphKind, bucket: int) -> Path:
        if (kind, bucket) not in self._checked:
            self.check(kind, bucket)
        return self._checked[kind, bucket]

    def _forward_together(self, prompts: Prompts, look: Look) -> Floats:
        """Prompts part at the same token whichever are asked, so no answer depends on that."""
        graph, embed = self._graph("look", look.tokens), self.bundle.embed
        blank_line = embed(prompts.suffixes[0][: prompts.overhang])
        rows = np.concatenate([prompts.embed_prefix(embed), blank_line])
        # A prefix that is too long ends in the room that short questions leave.
        prefix, rest = np.split(rows, [look.prefix_tokens])
        own = [np.concatenate([rest, embed(ids[prompts.overhang :])]) for ids in prompts.suffixes]
        calls = (own[at : at + look.questions] for at in range(0, len(own), look.questions))
        last = [self._look(graph, look, prefix, call, prompts.positions) for call in calls]
        return np.concatenate(last)[: len(own)]

    def _look(
        self, graph: Path, look: Look, prefix: Floats, suffixes: Sequence[Floats], positions: Ints
    ) -> Floats:
        inputs = look_inputs(prefix, suffixes, positions, self.bundle.rope, look)
        return self._predict(graph, inputs, "final", look.questions)

    def _read(self, graph: Path, bucket: int, rows: Floats, positions: Ints) -> Floats:
        [padding] = self.bundle.embed(np.array([self.bundle.pad_token_id]))
        inputs = text_inputs(rows, positions, padding, self.bundle.rope, bucket)
        return self._predict(graph, inputs, "final", 1).ravel()

    def _see(self, graph: Path, bucket: int, group: Sequence[Patches]) -> list[Floats]:
        inputs = vision_inputs(group, self.bundle.tower, bucket)
        tokens = self._predict(graph, inputs, "tokens", bucket // _PATCHES_A_TOKEN)
        ends = np.cumsum([len(patches.values) // _PATCHES_A_TOKEN for patches in group])
        return np.split(tokens, ends)[:-1]

    def _predict(self, graph: Path, inputs: Tensors, output: str, rows: int) -> Floats:
        check_wanted()
        result = self.runtime.predict(graph, inputs).get(output)
        if result is None or result.size != rows * self._width:
            raise BackendError(f"{graph} gives no {output} of {rows} x {self._width}; {REMAKE}")
        return result.reshape(rows, self._width)
