"""A thin layer over the MIL Builder, and the saving of what it builds."""

import contextlib
import functools
import io
import itertools
import warnings
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from d3_apple._backends.coreml.tools import import_coremltools
from d3_apple._core.errors import BackendError, D3Error
from d3_apple._core.types import Floats

from .rounding import Int8, RoundedWeights, require_in_range

Var: TypeAlias = Any  # a value in a MIL program; coremltools has no type annotations


class Graph:
    """`graph.mul(x=a, y=0.5)` adds that MIL op, and `graph / "mlp"` enters a module.

    Ops are named after their module, so that an overflow has an address. Floats and arrays become
    constants of the graph's precision, and equal constants are made once.
    """

    def __init__(self, weights: RoundedWeights) -> None:
        self._weights = weights
        self._builder = import_coremltools().converters.mil.Builder
        self._module: tuple[str, ...] = ()
        self._constants: dict[Hashable, Var] = {}
        self._numbers = itertools.count()

    def __truediv__(self, name: str | int) -> "Graph":
        inner = object.__new__(Graph)
        vars(inner).update(vars(self), _module=(*self._module, str(name)))
        return inner

    def __getattr__(self, op: str) -> Callable[..., Var]:
        return functools.partial(self._add, op)

    def __getitem__(self, name: str) -> Floats:
        """One of this module's tensors."""
        return self._weights.source[self._path(name)]

    def project(self, x: Var, module: str, *, bias: bool = False) -> Var:
        """`x` through the linear layer called `module`."""
        inner, stored = self / module, self._weights.matrix(self._path(module, "weight"))
        if isinstance(stored, Int8):
            weight = inner.constexpr_blockwise_shift_scale(
                data=self._builder.const(val=stored.integers), scale=stored.scales
            )
        elif stored.dtype != self._weights.dtype:
            weight = inner.constexpr_cast(
                source_val=self._builder.const(val=stored), output_dtype="fp32"
            )
        else:
            weight = self._builder.const(val=stored)
        offsets = inner["bias"] if bias else np.zeros(weight.shape[0])
        return inner.linear(x=x, weight=weight, bias=offsets)

    def product(self, x: Var, y: Var, *, flip_x: bool = False, flip_y: bool = False) -> Var:
        return self.matmul(x=x, y=y, transpose_x=flip_x, transpose_y=flip_y)

    def part(self, x: Var, axis: int, start: int, count: int) -> Var:
        begin, size = [0] * x.rank, list(x.shape)
        begin[axis], size[axis] = start, count
        return x if count == x.shape[axis] else self.slice_by_size(x=x, begin=begin, size=size)

    def join(self, parts: list[Var]) -> Var:
        """One after another along the first axis."""
        return parts[0] if len(parts) == 1 else self.concat(values=parts, axis=0, interleave=False)

    def pad_rows(self, x: Var, before: int, after: int) -> Var:
        widths = [before, after] + [0, 0] * (x.rank - 1)
        return self.pad(x=x, pad=widths, mode="constant", constant_val=0.0) if any(widths) else x

    def constant(self, value: object) -> Var:
        """A literal as a constant. What is already in the graph passes through."""
        if isinstance(value, float | np.ndarray):
            require_in_range(self._path(), np.asarray(value), self._weights.dtype)
            array = np.asarray(value, self._weights.dtype)
            key: Hashable = array.shape, array.tobytes()
            value = array[()]
        elif isinstance(value, int | str) or (isinstance(value, list) and type(value[0]) is int):
            key = repr(value)
        else:
            return value
        if key not in self._constants:
            self._constants[key] = self._builder.const(val=value)
        return self._constants[key]

    def _path(self, *names: str) -> str:
        return ".".join((*self._module, *names))

    def _add(self, op: str, name: str | None = None, **arguments: object) -> Var:
        name = name or self._path(op, str(next(self._numbers))).replace(".", "_")
        operands = {key: self.constant(value) for key, value in arguments.items()}
        return getattr(self._builder, op)(name=name, **operands)


def save_graph(
    path: Path,
    weights: RoundedWeights,
    inputs: Mapping[str, tuple[int, ...]],
    output: str,
    build: Callable[..., Var],
) -> None:
    """Write the package that computes `build(graph, **inputs)`."""
    tools = require_writer()
    mil, target = tools.converters.mil.mil, tools.target.macOS15
    dtype = mil.types.fp32 if weights.dtype is np.float32 else mil.types.fp16
    placeholders = {name: mil.Builder.placeholder(shape, dtype) for name, shape in inputs.items()}
    with mil.Function(placeholders, opset_version=target) as function:
        graph = Graph(weights)
        function.set_outputs([graph.identity(x=build(graph, **function.inputs), name=output)])
    program = mil.Program()
    program.add_function("main", function)
    try:
        # coremltools draws progress bars, and warns of its own temporary folders.
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            tools.convert(
                program,
                convert_to="mlprogram",
                minimum_deployment_target=target,
                # Together: no casts and no rewrites, so the file holds the arithmetic as written.
                compute_precision=tools.precision.FLOAT32,
                pass_pipeline=tools.PassPipeline(["common::dead_code_elimination"], "as written"),
                package_dir=str(path),
                skip_model_load=True,
            )
    except RuntimeError as error:  # how its native writers report a full disk
        raise D3Error(f"cannot write {path.name}: {' '.join(str(error).split())}") from error


def require_writer() -> Any:
    """coremltools, once it is known to have the native parts that write packages."""
    tools = import_coremltools()
    if not all(hasattr(tools, part) for part in ("libmilstoragepython", "libmodelpackage")):
        raise BackendError(
            f"coremltools {tools.__version__} was installed without its native parts, as happens "
            "where it has no wheel; use Python 3.11 to 3.13"
        )
    return tools
