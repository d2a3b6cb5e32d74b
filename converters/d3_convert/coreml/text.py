"""The text graph: from a padded prompt's embeddings to its last token's final state."""

import math
from pathlib import Path

import numpy as np

from d3_apple._backends.coreml.feeds import HIDDEN_SCORE
from d3_apple._checkpoints.config import TextConfig

from .attention import attend, by_head, by_token, rotate
from .delta import delta_net
from .graph import Graph, Var, save_graph
from .rounding import RoundedWeights
from .stable import rms_norm, silu


def save_text_graph(
    path: Path, config: TextConfig, weights: RoundedWeights, bucket: int, *, causal: bool
) -> None:
    def build(
        graph: Graph, hidden: Var, cos: Var, sin: Var, key_valid: Var, last_onehot: Var
    ) -> Var:
        model = graph / "language_model"
        padding = model.mul(x=model.sub(x=1.0, y=key_valid), y=HIDDEN_SCORE)
        mask = model.minimum(x=padding, y=future(bucket)) if causal else padding
        x = model.reshape(x=hidden, shape=[bucket, config.hidden_size])
        for index, kind in enumerate(config.layer_types):
            # Only the last token's state leaves the last layer, and that token sees every other.
            is_last = index == len(config.layer_types) - 1
            layer, pick = model / "layers" / index, last_onehot if is_last else None
            normed = norm(layer / "input_layernorm", config, x)
            if kind == "linear_attention":
                mixed = delta_net(layer / "linear_attn", config, normed, pick)
            else:
                seen = padding if is_last else mask
                mixed = _attention(layer / "self_attn", config, normed, cos, sin, seen, pick)
            x = layer.add(x=_picked(layer, x, pick), y=mixed)
            normed = norm(layer / "post_attention_layernorm", config, x)
            x = layer.add(x=x, y=mlp(layer / "mlp", normed))
        return norm(model / "norm", config, x)

    inputs = {
        "hidden": (1, bucket, config.hidden_size),
        "cos": (bucket, config.rope.rotary_dim),
        "sin": (bucket, config.rope.rotary_dim),
        "key_valid": (bucket,),
        "last_onehot": (1, bucket),
    }
    save_graph(path, weights, inputs, "final", build)


def _attention(
    graph: Graph, config: TextConfig, x: Var, cos: Var, sin: Var, mask: Var, pick: Var | None
) -> Var:
    k, v = (
        by_head(graph, graph.project(x, name), config.num_key_value_heads)
        for name in ("k_proj", "v_proj")
    )
    k = rotate(graph, norm(graph / "k_norm", config, k), cos, sin)
    x, cos, sin = (_picked(graph, each, pick) for each in (x, cos, sin))
    both = by_head(graph, graph.project(x, "q_proj"), config.num_attention_heads)
    out = gated_attention(graph, config, both, k, v, cos, sin, mask)
    return graph.project(by_token(graph, out), "o_proj")


def gated_attention(
    graph: Graph, config: TextConfig, both: Var, k: Var, v: Var, cos: Var, sin: Var, mask: Var
) -> Var:
    """`both` holds each head's query and then its gate, and `cos` and `sin` are the queries'."""
    q, gate = graph.split(x=both, split_sizes=[config.head_dim] * 2, axis=-1)
    q = norm(graph / "q_norm", config, q, 1 / math.sqrt(config.head_dim))
    out = attend(graph, rotate(graph, q, cos, sin), k, v, mask)
    return graph.mul(x=out, y=graph.sigmoid(x=gate))


def mlp(graph: Graph, x: Var) -> Var:
    gate = silu(graph, graph.project(x, "gate_proj"))
    return graph.project(graph.mul(x=gate, y=graph.project(x, "up_proj")), "down_proj")


def norm(graph: Graph, config: TextConfig, x: Var, gain: float = 1.0) -> Var:
    return rms_norm(graph, x, graph["weight"] * gain, config.rms_norm_eps)


def _picked(graph: Graph, x: Var, pick: Var | None) -> Var:
    return x if pick is None else graph.product(pick, x)


def future(bucket: int) -> Var:
    return np.triu(np.full((bucket, bucket), HIDDEN_SCORE, np.float16), 1)
