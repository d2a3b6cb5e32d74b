"""Running a package: each op computes in float32, then is rounded to the type that it declares."""

import inspect
import math
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...._core.errors import BackendError
from ...._core.jobs import check_wanted
from ...._core.types import Floats
from ..backend import Tensors
from .ops import FLOAT16_MAX, FLOAT16_SMALLEST_NORMAL, HARSH_OPS, MOVES, OPS, round_to_float16
from .package import Declared, Op, Package

# Larger constants are widened at each use, so that a model is never held whole in float32.
_KEPT_VALUES = 2**18


class Interpreter:
    def __init__(self, path: Path, *, harsh: bool = False) -> None:
        """`harsh` flushes float16 subnormals and lets softplus overflow, as some hardware does."""
        self.package, self._harsh = Package(path), harsh
        self._functions = HARSH_OPS if harsh else OPS
        require_known(path, ((op.kind, op.arguments) for op in self.package.ops))
        self._kept: dict[str, Any] = {}
        self._weights = {
            op.outputs[0].name: op for op in self.package.ops if op.kind.startswith("constexpr_")
        }
        self._steps = [op for op in self.package.ops if op.outputs[0].name not in self._weights]
        self._last_use = {
            name: op for op in self._steps for names in op.arguments.values() for name in names
        }
        for name in self.package.outputs:
            self._last_use.pop(name, None)

    def __call__(self, inputs: Tensors) -> dict[str, Floats]:
        wanted = {declared.name: declared.shape for declared in self.package.inputs}
        if (given := {name: tensor.shape for name, tensor in inputs.items()}) != wanted:
            raise BackendError(f"{self.package.path} takes {wanted}, not {given}")
        with np.errstate(all="ignore"):  # `_stored` looks at the results instead
            live = {
                declared.name: self._stored(inputs[declared.name], declared, "input")
                for declared in self.package.inputs
            }
            for op in self._steps:
                check_wanted()
                live.update(self._run(op, live))
                for names in op.arguments.values():
                    for name in names:
                        if self._last_use.get(name) is op:
                            live.pop(name, None)
        return {name: live[name] for name in self.package.outputs}

    def _run(self, op: Op, live: Tensors) -> dict[str, Floats]:
        arguments: dict[str, Any] = {}
        for parameter, names in op.arguments.items():
            values = [live[name] if name in live else self._constant(name) for name in names]
            arguments[parameter] = values if parameter == "values" else values[0]
        try:
            computed = self._functions[op.kind](**arguments)
        except NotImplementedError as feature:
            raise _unknown(self.package.path, f"{op.kind} with {feature}") from None
        results = {}
        for declared, result in zip(
            op.outputs, computed if isinstance(computed, list) else [computed], strict=True
        ):
            if result.shape != declared.shape:
                raise BackendError(
                    f"{self.package.path}: {declared.name} has shape {result.shape}, "
                    f"but declares {declared.shape}"
                )
            moved = op.kind in MOVES
            results[declared.name] = result if moved else self._stored(result, declared, op.kind)
        return results

    def _constant(self, name: str) -> Any:
        if name in self._kept:
            return self._kept[name]
        if name in self._weights:
            value = self._run(self._weights[name], {})[name]
        else:
            value = self.package.constants[name]
            if value.dtype == np.float16:
                value = self._flushed(value.astype(np.float32))
        if value.size <= _KEPT_VALUES:
            is_tensor = value.dtype in (np.float32, np.int8)
            self._kept[name] = value = value if is_tensor else value.tolist()
        return value

    def _stored(self, result: Floats, declared: Declared, kind: str) -> Floats:
        result, half = np.asarray(result, np.float32), declared.dtype is np.float16
        # Values below the midpoint between the largest float16 and 2^16 still round down.
        limit = (FLOAT16_MAX + 2**16) / 2 if half else math.inf
        if not -limit < result.min() <= result.max() < limit:
            remedy = "; convert with --weights fp32" if half else ""
            raise BackendError(
                f"{self.package.path}: {declared.name} ({kind}) overflows "
                f"{declared.dtype.__name__}, reaching {np.abs(result).max():.3g}{remedy}"
            )
        return self._flushed(round_to_float16(result)) if half else result

    def _flushed(self, values: Floats) -> Floats:
        return values * (np.abs(values) >= FLOAT16_SMALLEST_NORMAL) if self._harsh else values


def require_known(path: Path, ops: Iterable[tuple[str, Collection[str]]]) -> None:
    """Refuse a package by all the ops, each a kind and its parameters, that cannot be run."""
    unknown = set()
    for kind, parameters in {(kind, frozenset(parameters)) for kind, parameters in ops}:
        try:
            inspect.signature(OPS[kind]).bind(**dict.fromkeys(parameters))
        except KeyError:
            unknown.add(kind)
        except TypeError:
            unknown.add(f"{kind}({', '.join(sorted(parameters))})")
    if unknown:
        raise _unknown(path, ", ".join(sorted(unknown)))


def _unknown(path: Path, ops: str) -> BackendError:
    return BackendError(
        f"coreml-sim cannot run {path}: it does not know {ops}; use --backend coreml on a Mac"
    )
