"""Saved ML Programs on Apple's Core AI runtime, the one executor of Apple's that runs on Linux.

Core AI cannot open an `.mlpackage`, so each MIL op is restated in Core AI's own. The file is read
by our `Package`; every number is computed by Apple's code.
"""

import asyncio
import functools
import inspect
from typing import Annotated

import coreai.authoring as ai
import numpy as np
from coreai.runtime import NDArray

from d3_apple._backends.coreml.sim.package import Package

# MIL ops that Core AI has as they are, but for the name.
SAME = {
    "abs": ai.abs_,
    "add": ai.broadcasting_add,
    "exp": ai.exp,
    "maximum": ai.broadcasting_maximum,
    "minimum": ai.broadcasting_minimum,
    "mul": ai.broadcasting_mul,
    "real_div": ai.broadcasting_divide,
    "relu": ai.relu,
    "sigmoid": ai.sigmoid,
    "sub": ai.broadcasting_sub,
    "tanh": ai.tanh,
}


class Restated:
    """The other MIL ops, under MIL's parameter names. Constants arrive as NumPy arrays."""

    def __init__(self, output):
        self.rank, self.dtype = len(output.shape), output.dtype

    def identity(self, x):
        return x

    def reshape(self, x, shape):
        return ai.reshape(x, shape)

    def transpose(self, x, perm):
        return ai.transpose(x, np.uint32(perm))

    def tile(self, x, reps):
        return ai.tile(x, np.uint32(reps))

    def slice_by_size(self, x, begin, size):
        return ai.slice_(x, begin, begin + size, np.ones_like(begin))

    def split(self, x, axis, split_sizes):
        return ai.split(x, np.uint32(split_sizes), self._axis(axis))

    def concat(self, values, axis, interleave):
        assert not interleave
        return ai.concat(self._axis(axis), values)

    def pad(self, x, pad, mode, constant_val):
        return ai.pad(x, np.uint32(pad), constant_val, str(mode))

    def reduce_max(self, x, axes, keep_dims):
        assert keep_dims
        return ai.reduce_max(x, axes)

    def reduce_sum(self, x, axes, keep_dims):
        assert keep_dims
        return ai.reduce_sum(x, axes)

    def matmul(self, x, y, transpose_x, transpose_y):
        x, y = (_flipped(m) if flip else m for m, flip in ((x, transpose_x), (y, transpose_y)))
        return ai.broadcasting_batch_matmul(x, y)

    def linear(self, x, weight, bias):
        return ai.broadcasting_add(ai.broadcasting_batch_matmul(x, _flipped(weight)), bias)

    def softmax(self, x, axis):
        return ai.softmax(x, self._axis(axis))

    def gelu(self, x, mode):
        return ai.gelu(x, approximate={"EXACT": "none", "TANH_APPROXIMATION": "tanh"}[str(mode)])

    def rsqrt(self, x, epsilon):
        return ai.rsqrt(ai.broadcasting_add(x, epsilon))

    def softplus(self, x):
        # Our graphs give it nothing above 0. In float16, adding 1 would drop a small exponential.
        grown = ai.exp(ai.cast(x, np.float32))
        return ai.cast(ai.log(ai.broadcasting_add(grown, np.float32(1))), self.dtype)

    def layer_norm(self, x, axes, gamma, beta, epsilon):
        deviation = ai.broadcasting_sub(x, ai.reduce_mean(x, axes))
        inverse = self.rsqrt(ai.reduce_mean(ai.mul(deviation, deviation), axes), epsilon)
        gain = ai.broadcasting_mul(inverse, gamma)
        return ai.broadcasting_add(ai.mul(deviation, gain), beta)

    def constexpr_blockwise_shift_scale(self, data, scale):
        offsets = (np.zeros(scale.shape, each.dtype) for each in (data, scale))
        return ai.blockwise_shift_scale(data, scale, *offsets)

    def constexpr_cast(self, source_val, output_dtype):
        assert (source_val.dtype, output_dtype) == (np.float16, "fp32")
        return ai.cast(source_val, np.float32)

    def _axis(self, axis):
        return np.int32(axis % self.rank)


def predict(graph, inputs, scratch):
    """What `Simulator.predict` gives, as Core AI computes it."""
    package, asset = _built(graph, scratch)
    given = {x.name: NDArray(np.array(inputs[x.name], x.dtype, order="C")) for x in package.inputs}

    async def call():
        async with asset.executable() as executable:
            results = await executable.load_function("main")(given)
            # These are views of memory that goes with the executable.
            return {name: np.array(view.numpy(), np.float32) for name, view in results.items()}

    return asyncio.run(call())


@functools.cache
def _built(graph, scratch):
    package = Package(graph)
    with ai.Module.create() as module:
        ai.graph(_as_function(package))
    return package, ai.AIProgram(module).save_asset(scratch / f"{graph.stem}.aimodel")


def _as_function(package):
    """Core AI learns a graph's inputs and output from a Python function's signature."""
    names, (result,) = [x.name for x in package.inputs], package.outputs

    def main(*inputs):
        values = {name: np.array(constant) for name, constant in package.constants.items()}
        values.update(zip(names, inputs, strict=True))
        for op in package.ops:
            values.update(_emit(op, values))
        return values[result]

    (output,) = (x for op in package.ops for x in op.outputs if x.name == result)
    main.__annotations__ = {
        key: Annotated[ai.Value, ai.TensorType(x.shape, x.dtype, x.name)]
        for key, x in zip((*names, "return"), (*package.inputs, output), strict=True)
    }
    main.__signature__ = inspect.Signature(
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names
    )
    return main


def _emit(op, values):
    """Add one op to the open graph. Core AI must infer the shapes that the file declares."""
    bound = {key: [values[name] for name in names] for key, names in op.arguments.items()}
    arguments = {key: each if key == "values" else each[0] for key, each in bound.items()}
    if op.kind in SAME:
        made = SAME[op.kind](*(arguments[key] for key in sorted(arguments)))  # x, then y
    else:
        made = getattr(Restated(op.outputs[0]), op.kind)(**arguments)
    for declared, value in zip(op.outputs, made if op.kind == "split" else [made], strict=True):
        assert tuple(value.type.shape) == declared.shape, declared.name
        yield declared.name, value


def _flipped(x):
    if isinstance(x, np.ndarray):
        return np.ascontiguousarray(x.mT)
    order = np.arange(len(x.type.shape), dtype=np.uint32)
    order[-2:] = order[-1], order[-2]
    return ai.transpose(x, order)
