"""The forms of the MIL ops that only traced graphs have, each beside PyTorch's way to say it."""

import numpy as np
import torch
from torch.nn import functional

T, F = True, False
CUBE = (3, 4, 5)


def _values(*shape):
    """Exact in float16, so that both precisions start from the same numbers."""
    return np.float32(np.random.default_rng(shape).integers(-32, 32, shape) / 16)


def _form(shape, expected, **arguments):
    return _values(*shape), arguments, expected


def _conv(shape, kernel, padded=None, *, biased=False, **arguments):
    """`padded` is the padding that MIL should work out, before and after each axis in turn."""
    weight, bias = _values(*kernel), _values(kernel[0]) if biased else None
    widths = np.reshape(padded or arguments.get("pad", []), (-1, 2))[::-1].ravel().tolist()

    def expected(x):
        return getattr(torch, f"conv{x.ndim - 2}d")(
            functional.pad(x, widths),
            torch.from_numpy(weight),
            torch.from_numpy(bias) if biased else None,
            stride=arguments.get("strides", 1),
            dilation=arguments.get("dilations", 1),
            groups=arguments.get("groups", 1),
        )

    return _form(shape, expected, weight=weight, **arguments, **{"bias": bias} if biased else {})


def _slice(expected, begin, end, **arguments):
    return _form(CUBE, expected, begin=begin, end=end, **arguments)


FORMS = {
    "cast": [_form(CUBE, lambda x: x, dtype="fp16"), _form(CUBE, lambda x: x, dtype="fp32")],
    "conv": [
        _conv((1, 6, 9), (6, 1, 4), groups=6),
        _conv((2, 4, 9), (6, 2, 3), groups=2, biased=T, strides=[2], dilations=[2]),
        _conv((1, 2, 7), (3, 2, 4), [1, 2], pad_type="same"),
        _conv((1, 2, 7), (3, 2, 4), [2, 1], pad_type="same_lower"),
        _conv((1, 2, 8, 7), (3, 2, 3, 2), [0, 1, 0, 1], pad_type="same", strides=[2, 3]),
        _conv(
            (2, 2, 5, 6), (4, 1, 2, 3), [1, 2, 2, 2], pad_type="same", dilations=[3, 2], groups=2
        ),
        _conv((1, 3, 5, 6), (2, 3, 2, 3), pad_type="custom", pad=[0, 2, 3, 1], biased=T),
        _conv((1, 3, 4, 6, 6), (5, 3, 2, 3, 2), strides=[2, 3, 1], biased=T),
    ],
    "expand_dims": [
        _form(CUBE, lambda x: x[..., None], axes=[-1]),
        _form(CUBE, lambda x: x[None, :, :, None], axes=[-2, 0]),
    ],
    "fill_like": [_form(CUBE, lambda x: torch.full_like(x, 1.5), value=1.5)],
    "pow": [
        _form(CUBE, lambda x: x**2, y=2.0),
        _form(CUBE, lambda x: x ** torch.arange(5), y=np.arange(5.0)),
    ],
    "reduce_mean": [
        _form(CUBE, lambda x: x.mean(-1, keepdim=True), axes=[-1], keep_dims=T),
        _form(CUBE, lambda x: x.mean((0, 2)), axes=[0, -1]),
        _form(CUBE, lambda x: x.mean()),
    ],
    "silu": [_form(CUBE, functional.silu)],
    "slice_by_index": [
        _slice(lambda x: x[1:3, -3:-1, :99], [1, -3, 0], [3, -1, 99]),
        _slice(
            lambda x: x[:2, 1:, ::2],
            [1, 1, 0],
            [2, 0, 5],
            stride=[1, 1, 2],
            begin_mask=[T, F, F],
            end_mask=[F, T, F],
        ),
        _slice(
            lambda x: x.flip(0, 2)[:, :, 1:4:2],
            [0, 0, 3],
            [0, 4, 0],
            stride=[-1, 1, -2],
            begin_mask=[T, F, F],
            end_mask=[T, F, F],
        ),
        _slice(lambda x: x[-1, :, 2], [-1, 0, 2], [0, 4, 0], squeeze_mask=[T, F, T]),
        _slice(
            lambda x: x[0, 1, 2], [2, 1, 2], [0, 0, 0], begin_mask=[T, F, F], squeeze_mask=[T, T, T]
        ),
    ],
    "squeeze": [
        _form((1, 3, 1), torch.squeeze),
        _form((1, 3, 1), lambda x: x.squeeze(-1), axes=[-1]),
        _form((1, 3, 1), lambda x: x.squeeze((0, 1)), axes=[0, 1]),
    ],
    "stack": [
        _form(CUBE, lambda x: torch.stack([x, -x], 1), axis=1),
        _form(CUBE, lambda x: torch.stack([x, -x], -1), axis=-1),
    ],
}
