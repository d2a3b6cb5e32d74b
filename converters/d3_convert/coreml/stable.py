"""Common functions, in the forms that survive float16."""

import math

from d3_apple._core.types import Floats

from .graph import Graph, Var


def unit_length(graph: Graph, x: Var, eps: float) -> Var:
    """`x / sqrt(sum(x^2) + eps)` along the last axis.

    In float16 the square of 256 overflows and that of 0.007 is subnormal, as is a typical `eps`.
    So each row, and the root of `eps` with it, is first divided by the largest of them.
    """
    floor = math.sqrt(eps)
    peak = graph.maximum(x=graph.reduce_max(x=graph.abs(x=x), axes=[-1], keep_dims=True), y=floor)
    x, slack = graph.real_div(x=x, y=peak), graph.real_div(x=floor, y=peak)
    squares = graph.reduce_sum(x=graph.mul(x=x, y=x), axes=[-1], keep_dims=True)
    total = graph.add(x=squares, y=graph.mul(x=slack, y=slack))
    return graph.mul(x=x, y=graph.rsqrt(x=total, epsilon=0.0))


def rms_norm(graph: Graph, x: Var, scale: Floats, eps: float) -> Var:
    width = x.shape[-1]
    return graph.mul(x=unit_length(graph, x, width * eps), y=scale * math.sqrt(width))


def silu(graph: Graph, x: Var) -> Var:
    """Through tanh: the Neural Engine's `silu` is reported to be inexact near zero, and coremltools
    fuses `x * sigmoid(x)` back into it."""
    half = graph.mul(x=x, y=0.5)
    return graph.mul(x=half, y=graph.add(x=graph.tanh(x=half), y=1.0))


def softplus(graph: Graph, x: Var) -> Var:
    """The op itself sees no positive number, whose exponential could overflow inside it."""
    bend = graph.softplus(x=graph.mul(x=graph.abs(x=x), y=-1.0))
    return graph.add(x=graph.relu(x=x), y=bend)
