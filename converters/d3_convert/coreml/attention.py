"""What the graphs' attention layers share, on tensors of `[prompts, heads, tokens, width]`.

It is made of plain products, since Core ML's fused attention op has reported bugs. The GPU may fuse
them all the same, and is then reported to go wrong once axis 0 reaches 10 (apple/coremltools#2650).
So that axis is 1, or a look's prompts, and never the heads, of which the towers have 12 or 16.
"""

from .graph import Graph, Var

MOST_PROMPTS = 8
_SWAP = [0, 2, 1, 3]  # heads with tokens


def rotate(graph: Graph, x: Var, cos: Var, sin: Var) -> Var:
    """Rotary positions over the first values of each head."""
    rotary, width = cos.shape[-1], x.shape[-1]
    first, second = (graph.part(x, -1, start, rotary // 2) for start in (0, rotary // 2))
    turned = graph.concat(values=[graph.mul(x=second, y=-1.0), first], axis=-1, interleave=False)
    head = graph.add(
        x=graph.mul(x=graph.part(x, -1, 0, rotary), y=cos), y=graph.mul(x=turned, y=sin)
    )
    if rotary == width:
        return head
    rest = graph.part(x, -1, rotary, width - rotary)
    return graph.concat(values=[head, rest], axis=-1, interleave=False)


def by_head(graph: Graph, x: Var, heads: int) -> Var:
    """From `[tokens, heads * width]` to `[1, heads, tokens, width]`."""
    return graph.transpose(x=graph.reshape(x=x, shape=[1, x.shape[0], heads, -1]), perm=_SWAP)


def by_token(graph: Graph, x: Var) -> Var:
    return graph.reshape(x=graph.transpose(x=x, perm=_SWAP), shape=[x.shape[2], -1])


def attend(graph: Graph, q: Var, k: Var, v: Var, mask: Var) -> Var:
    """`q` is already scaled. Query heads that share a key head are stacked, so no key is copied."""
    heads, groups = q.shape[1], k.shape[1]

    def regrouped(x: Var, count: int) -> Var:
        shape = [x.shape[0], count, -1, x.shape[-1]]
        return x if heads == groups else graph.reshape(x=x, shape=shape)

    scores = regrouped(graph.product(regrouped(q, groups), k, flip_y=True), heads)
    weights = graph.softmax(x=graph.add(x=scores, y=mask), axis=-1)
    return regrouped(graph.product(regrouped(weights, groups), v), heads)
