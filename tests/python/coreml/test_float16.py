"""Each precaution against float16, on values that defeat the obvious form, which is run too."""

from dataclasses import replace

import numpy as np
import pytest

import d3_apple
from d3_apple._backends.coreml.sim.ops import OPS
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_convert.coreml import delta, reference, stable
from d3_convert.coreml.delta import CHUNK

UP_TO = np.tri(CHUNK)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float16).astype(np.float32)


def distance(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def alike_keys(*shape, cosine):
    keys = np.sqrt(cosine) * noise(*shape[1:], seed=1) + np.sqrt(1 - cosine) * noise(*shape)
    return (keys / np.linalg.norm(keys, axis=-1, keepdims=True)).astype(np.float32)


def overflowing(op):
    return pytest.raises(d3_apple.BackendError, match=rf"\({op}\) overflows float16")


@pytest.mark.parametrize("cosine", [0.5, 0.9, 1.0])
def test_the_triangle_of_alike_keys_is_inverted(in_float16, cosine):
    def by_powers(graph, a):
        a = graph.mul(x=a, y=np.tri(CHUNK, k=-1))
        inverse = graph.sub(x=np.eye(CHUNK), y=a)
        for _ in range(5):
            a = graph.product(a, a)
            inverse = graph.product(inverse, graph.add(x=a, y=np.eye(CHUNK)))
        return inverse

    keys = alike_keys(CHUNK, 128, cosine=cosine)
    a = keys @ keys.T
    expected = np.linalg.inv(np.eye(CHUNK) + np.tril(a, -1))
    assert np.abs(in_float16(delta.invert_unit_triangle, a=a) - expected).max() < 3e-3
    with overflowing("matmul"):
        in_float16(by_powers, a=a)


def test_decay_keeps_its_digits_after_a_strong_reset(in_float16):
    def by_differences(graph, log_decay):
        sums = graph.product(UP_TO, log_decay)
        gaps = graph.sub(x=sums, y=graph.transpose(x=sums, perm=[1, 0]))
        return graph.mul(x=graph.exp(x=graph.mul(x=gaps, y=UP_TO)), y=UP_TO)

    log_decay = np.where(np.arange(CHUNK) < 24, -30, -0.0625)[:, None]
    sums = np.cumsum(log_decay)
    expected = np.exp(np.tril(sums[:, None] - sums)) * UP_TO
    assert np.abs(in_float16(delta.decay_between, log_decay=log_decay) - expected).max() < 1e-3
    assert np.abs(in_float16(by_differences, log_decay=log_decay) - expected).max() > 0.1


def by_plain_squares(graph, x):
    squares = graph.reduce_sum(x=graph.mul(x=x, y=x), axes=[-1], keep_dims=True)
    return graph.mul(x=x, y=graph.rsqrt(x=graph.mul(x=squares, y=1 / 1024), epsilon=1e-4))


def test_norms_take_huge_tiny_and_empty_rows(in_float16):
    x = noise(5, 1024) * np.float32([[1], [1], [0.004], [0.001], [0]])
    x[0, 7], x[1, 9] = 400, -60_000
    expected = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6)
    ours = in_float16(lambda graph, x: stable.rms_norm(graph, x, np.ones(1024), 1e-6), x=x)
    assert all(distance(ours[row], expected[row]) < 0.01 for row in range(4))
    assert not ours[4].any()
    with overflowing("mul"):
        in_float16(by_plain_squares, x=x[:1])
    assert distance(in_float16(by_plain_squares, x=x[2:3]), expected[2]) > 0.5


def test_softplus_takes_large_inputs(in_float16):
    x = np.float32([-60_000, -20, -3, 0, 3, 11.5, 20, 60_000])
    np.testing.assert_allclose(in_float16(stable.softplus, x=x), np.logaddexp(x, 0), 2e-3, 1e-4)
    with overflowing("softplus"):
        in_float16(lambda graph, x: graph.softplus(x=x), x=x[:6])


def test_the_log_decay_is_capped_before_it_can_overflow(in_float16):
    rates = np.float32([0.001, 1, 16, 200])
    tensors = {"A_log": np.log(rates), "dt_bias": np.float32([0, 1, 0, -1])}
    a = np.float32([[0.5], [9000]]).repeat(4, axis=1)
    exact = -rates * np.logaddexp(a + tensors["dt_bias"], 0)
    assert exact.min() < -np.finfo(np.float16).max
    ours = in_float16(delta.log_decay, tensors, a=a)
    np.testing.assert_allclose(ours, np.maximum(exact, -30), 3e-3)


def test_silu_is_not_fused_into_the_op_that_is_inexact(in_float16, monkeypatch):
    monkeypatch.delitem(OPS, "silu")  # so that a graph which holds it is refused
    x = np.float32([-60_000, -8, -1, -0.002, 0, 0.002, 1, 8, 60_000])
    expected = x * np.exp(-np.logaddexp(0, -x))
    np.testing.assert_allclose(in_float16(stable.silu, x=x), expected, 2e-3, 1e-3)
    with pytest.raises(d3_apple.BackendError, match="does not know silu"):
        in_float16(lambda graph, x: graph.mul(x=x, y=graph.sigmoid(x=x)), x=x)


def test_lifted_queries_keep_a_quiet_layer_clear_of_subnormals(in_float16, tiny, monkeypatch):
    config = replace(open_checkpoint(tiny()).config.text, linear_key_head_dim=128)
    keys, values, heads = config.linear_key_width, config.linear_value_width, 4
    loudness = np.repeat(np.float32([1, 0.01]), [2 * keys, values])[:, None]
    tensors = {
        "in_proj_qkv.weight": noise(2 * keys + values, 64) / 8 * loudness,
        "in_proj_z.weight": noise(values, 64, seed=1) / 8,
        "in_proj_a.weight": noise(heads, 64, seed=2) / 8,
        "in_proj_b.weight": noise(heads, 64, seed=3) / 8,
        "conv1d.weight": noise(2 * keys + values, 1, 4, seed=4) / 2,
        "A_log": np.zeros(heads, np.float32),
        "dt_bias": np.zeros(heads, np.float32),
        "norm.weight": np.ones(config.linear_value_head_dim, np.float32),
        "out_proj.weight": noise(64, values, seed=5),
    }
    tensors = {f"layer.{name}": tensor for name, tensor in tensors.items()}
    x = noise(24, 64, seed=6)
    expected = reference._delta_net(reference._Module(tensors, "layer"), config, x)

    def error():
        ours = in_float16(
            lambda graph, x: delta.delta_net(graph / "layer", config, x), tensors, x=x
        )
        return distance(ours, expected)

    assert error() < 0.05
    monkeypatch.setattr(delta, "query_lift", lambda key_dim: 1.0)
    assert error() > 0.5


@pytest.mark.parametrize("tokens", [5, CHUNK, CHUNK + 1, 5 * CHUNK - 9])
def test_the_scan_matches_the_rule_through_alike_keys_and_resets(in_float16, tokens):
    inputs = {
        "q": noise(tokens, 2, 32, seed=2),
        "k": alike_keys(tokens, 2, 32, cosine=0.9),
        "v": noise(tokens, 2, 16, seed=3),
        "beta": np.full((tokens, 2), 0.98, np.float32),
        "log_decay": np.full((tokens, 2), -0.002, np.float32),
    }
    inputs["log_decay"][70:90, 0] = -30
    scanned = in_float16(lambda graph, **given: delta.scan(graph, **given)[0], **inputs)
    assert distance(scanned, reference.delta_rule(**inputs)) < 0.01
