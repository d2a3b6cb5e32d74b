"""The vision tower: from padded patches to prompt tokens.

However it is stored, it computes in float32: towers of its family are reported to overflow float16.
"""

import math
from pathlib import Path

from d3_apple._checkpoints.config import VisionConfig
from d3_apple._media.visuals import MERGE, PATCH_VALUES

from .attention import attend, by_head, by_token, rotate
from .graph import Graph, Var, save_graph
from .rounding import RoundedWeights

_NORM_EPS = 1e-6


def save_vision_graph(
    path: Path, config: VisionConfig, weights: RoundedWeights, bucket: int
) -> None:
    def build(graph: Graph, patches: Var, pos_embeds: Var, cos: Var, sin: Var, mask: Var) -> Var:
        tower = graph / "visual"
        x = tower.add(x=(tower / "patch_embed").project(patches, "proj", bias=True), y=pos_embeds)
        for index in range(config.depth):
            block = tower / "blocks" / index
            normed = _norm(block / "norm1", x)
            x = block.add(x=x, y=_attention(block / "attn", config, normed, cos, sin, mask))
            normed = _norm(block / "norm2", x)
            x = block.add(x=x, y=_mlp(block / "mlp", normed, "TANH_APPROXIMATION"))
        merger = tower / "merger"
        joined = merger.reshape(x=_norm(merger / "norm", x), shape=[bucket // MERGE**2, -1])
        return _mlp(merger, joined, "EXACT")

    inputs = {
        "patches": (bucket, PATCH_VALUES),
        "pos_embeds": (bucket, config.hidden_size),
        "cos": (bucket, config.head_dim),
        "sin": (bucket, config.head_dim),
        "mask": (1, 1, bucket, bucket),
    }
    save_graph(path, weights, inputs, "tokens", build)


def _attention(graph: Graph, config: VisionConfig, x: Var, cos: Var, sin: Var, mask: Var) -> Var:
    heads = by_head(graph, graph.project(x, "qkv", bias=True), 3 * config.num_heads)
    q, k, v = graph.split(x=heads, split_sizes=[config.num_heads] * 3, axis=1)
    q = graph.mul(x=rotate(graph, q, cos, sin), y=1 / math.sqrt(config.head_dim))
    out = attend(graph, q, rotate(graph, k, cos, sin), v, mask)
    return graph.project(by_token(graph, out), "proj", bias=True)


def _mlp(graph: Graph, x: Var, gelu: str) -> Var:
    wide = graph.gelu(x=graph.project(x, "linear_fc1", bias=True), mode=gelu)
    return graph.project(wide, "linear_fc2", bias=True)


def _norm(graph: Graph, x: Var) -> Var:
    return graph.layer_norm(
        x=x, axes=[-1], gamma=graph["weight"], beta=graph["bias"], epsilon=_NORM_EPS
    )
