"""The look graph: from one prefix and several suffixes to each prompt's last state.

The prefix runs once until a layer lets it see the question. That is the first attention layer
under non-causal attention, and never under causal. Only last tokens go through the last layer.

The prefix is padded on the left with zeros, and attention leaves them so. The delta rule makes
nothing of zeros, so it reaches the first real token with an empty state.
"""

from dataclasses import dataclass
from pathlib import Path

from d3_apple._backends.coreml.feeds import HIDDEN_SCORE
from d3_apple._checkpoints.config import TextConfig
from d3_apple._checkpoints.coreml_bundle import Look

from .attention import rotate
from .delta import delta_inputs, delta_mix, delta_output
from .graph import Graph, Var, save_graph
from .rounding import RoundedWeights
from .text import future, gated_attention, mlp, norm


def save_look_graph(
    path: Path, config: TextConfig, weights: RoundedWeights, look: Look, *, causal: bool
) -> None:
    def build(
        graph: Graph,
        prefix: Var,
        suffixes: Var,
        cos: Var,
        sin: Var,
        key_valid: Var,
        last_onehot: Var,
    ) -> Var:
        model = graph / "language_model"
        rows = _Rows(model, look, last_onehot)
        mixers = _Mixers(config, rows, cos, sin, key_valid, causal)
        x = model.join([prefix, rows.flat(model.transpose(x=suffixes, perm=[1, 0, 2]))])
        for index, kind in enumerate(config.layer_types):
            layer, is_last = model / "layers" / index, index == len(config.layer_types) - 1
            normed = norm(layer / "input_layernorm", config, x)
            if kind == "linear_attention":
                mixed = mixers.delta_net(layer / "linear_attn", normed, is_last)
            else:
                mixed = mixers.attention(layer / "self_attn", normed, is_last)
            x = layer.add(x=rows.like(mixed, x), y=mixed)
            normed = norm(layer / "post_attention_layernorm", config, x)
            x = layer.add(x=x, y=mlp(layer / "mlp", normed))
        return norm(model / "norm", config, x)

    inputs = {
        "prefix": (look.prefix_tokens, config.hidden_size),
        "suffixes": (look.questions, look.suffix_tokens, config.hidden_size),
        "cos": (look.tokens, config.rope.rotary_dim),
        "sin": (look.tokens, config.rope.rotary_dim),
        "key_valid": (look.questions, look.tokens),
        "last_onehot": (look.questions, look.suffix_tokens),
    }
    save_graph(path, weights, inputs, "final", build)


@dataclass(frozen=True)
class _Rows:
    """The tokens of all the prompts are the rows of one matrix, so each weight is read once.

    Rows go by token, then by prompt. A token of the prefix has one row while it is shared, and one
    for each prompt afterwards. The parts are `[tokens, prompts, width]`.
    """

    graph: Graph
    look: Look
    last_onehot: Var

    def are_shared(self, x: Var) -> bool:
        return bool(x.shape[0] < self.look.questions * self.look.tokens)

    def prefix(self, x: Var) -> Var:
        """Of rows that are shared."""
        return self._part(x, 0, self.look.prefix_tokens, 1)

    def suffixes(self, x: Var) -> Var:
        tokens, prompts = self.look.suffix_tokens, self.look.questions
        return self._part(x, x.shape[0] - tokens * prompts, tokens, prompts)

    def whole(self, x: Var) -> Var:
        if not self.are_shared(x):
            return self._part(x, 0, self.look.tokens, self.look.questions)
        copies = self.graph.tile(x=self.prefix(x), reps=[1, self.look.questions, 1])
        return self.graph.join([copies, self.suffixes(x)])

    def last(self, x: Var) -> Var:
        marks = self.graph.transpose(x=self.last_onehot, perm=[1, 0])
        marks = self.graph.reshape(x=marks, shape=[*marks.shape, 1])
        marked = self.graph.mul(x=self.suffixes(x), y=marks)
        return self.flat(self.graph.reduce_sum(x=marked, axes=[0], keep_dims=True))

    def flat(self, part: Var) -> Var:
        return self.graph.reshape(x=part, shape=[-1, part.shape[-1]])

    def like(self, other: Var, x: Var) -> Var:
        """`x` in the rows that `other` has: the same, whole prompts, or their last tokens."""
        if other.shape[0] == x.shape[0]:
            return x
        return self.last(x) if other.shape[0] < x.shape[0] else self.flat(self.whole(x))

    def _part(self, x: Var, start: int, tokens: int, prompts: int) -> Var:
        taken = self.graph.part(x, 0, start, tokens * prompts)
        return self.graph.reshape(x=taken, shape=[tokens, prompts, -1])


class _Mixers:
    """The two ways in which a layer works across tokens."""

    def __init__(
        self, config: TextConfig, rows: _Rows, cos: Var, sin: Var, key_valid: Var, causal: bool
    ) -> None:
        graph, look = rows.graph, rows.look
        self._config, self._rows, self._turn, self._causal = config, rows, (cos, sin), causal
        self._key_valid = graph.reshape(x=key_valid, shape=[look.questions, 1, 1, look.tokens])
        self._padding = graph.mul(x=graph.sub(x=1.0, y=self._key_valid), y=HIDDEN_SCORE)
        self._mask = self._padding
        if causal:
            self._mask = graph.minimum(x=self._padding, y=future(look.tokens))

    def delta_net(self, graph: Graph, x: Var, is_last: bool) -> Var:
        config, rows, inputs = self._config, self._rows, delta_inputs(graph, x)
        if rows.are_shared(x):
            first, memory = delta_mix(graph, config, *map(rows.prefix, inputs))
            qkv, b, a = map(rows.suffixes, inputs)
            rest, _ = delta_mix(graph, config, qkv, b, a, memory)
            out = rest if is_last else graph.join([first, rest])
        else:
            out, _ = delta_mix(graph, config, *map(rows.whole, inputs))
        if is_last:
            x, out = rows.last(x), rows.last(out)
        return delta_output(graph, x, out)

    def attention(self, graph: Graph, x: Var, is_last: bool) -> Var:
        config, rows, look = self._config, self._rows, self._rows.look
        k, v = (
            _by_head(graph, rows.whole(graph.project(x, name)), config.num_key_value_heads)
            for name in ("k_proj", "v_proj")
        )
        k = rotate(graph, norm(graph / "k_norm", config, k), *self._turn)
        both = graph.project(rows.last(x) if is_last else x, "q_proj")
        if is_last:
            out = self._read_last(graph, both, k, v)
        elif self._causal and rows.are_shared(x):
            first = self._read(graph, rows.prefix(both), k, v, 0)
            rest = self._read(graph, rows.suffixes(both), k, v, look.prefix_tokens)
            out = graph.join([first, rest])
        else:
            out = self._read(graph, rows.whole(both), k, v, 0)
        return graph.project(out, "o_proj")

    def _read(self, graph: Graph, both: Var, k: Var, v: Var, start: int) -> Var:
        """For the tokens from `start` on, which see none after the last of them.

        Padding gets zeros, which the delta rule needs.
        """
        tokens, prompts, _ = both.shape

        def seen(x: Var, axis: int) -> Var:
            return graph.part(graph.part(x, 0, 0, prompts), axis, 0, start + tokens)

        cos, sin = (graph.part(each, 0, start, tokens) for each in self._turn)
        mask = seen(self._mask, 3)
        if self._causal:
            mask = graph.part(mask, 2, start, tokens)
        both = _by_head(graph, both, self._config.num_attention_heads)
        out = gated_attention(graph, self._config, both, seen(k, 2), seen(v, 2), cos, sin, mask)
        valid = graph.part(seen(self._key_valid, 3), 3, start, tokens)
        out = graph.mul(x=out, y=graph.reshape(x=valid, shape=[prompts, 1, tokens, 1]))
        by_token = graph.transpose(x=out, perm=[2, 0, 1, 3])
        return graph.reshape(x=by_token, shape=[tokens * prompts, -1])

    def _read_last(self, graph: Graph, both: Var, k: Var, v: Var) -> Var:
        look, heads = self._rows.look, self._config.num_attention_heads

        def at_last(turn: Var) -> Var:
            own = graph.part(turn, 0, look.prefix_tokens, look.suffix_tokens)
            picked = graph.product(self._rows.last_onehot, own)
            return graph.reshape(x=picked, shape=[look.questions, 1, 1, -1])

        cos, sin = map(at_last, self._turn)
        both = graph.reshape(x=both, shape=[look.questions, heads, 1, -1])
        out = gated_attention(graph, self._config, both, k, v, cos, sin, self._padding)
        return graph.reshape(x=out, shape=[look.questions, -1])


def _by_head(graph: Graph, part: Var, heads: int) -> Var:
    """From `[tokens, prompts, heads * width]` to `[prompts, heads, tokens, width]`."""
    split = graph.reshape(x=part, shape=[*part.shape[:2], heads, -1])
    return graph.transpose(x=split, perm=[1, 2, 0, 3])
