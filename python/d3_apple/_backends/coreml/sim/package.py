"""Reading an `.mlpackage`. Only the protobuf schema is coremltools', so that what its writer
wrote is checked by a second reader."""

import functools
import importlib
import json
import struct
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._checkpoints.coreml_bundle import REMAKE
from ...._checkpoints.documents import require_file
from ...._core.errors import BackendError, CheckpointError
from ..tools import require_coremltools

_DTYPES = {
    "BOOL": np.bool_,
    "STRING": np.str_,
    "FLOAT16": np.float16,
    "FLOAT32": np.float32,
    "INT8": np.int8,
    "INT32": np.int32,
}
# Before each tensor in a weight file: a marker, its type, its size and where it starts.
_BLOB_HEADER = struct.Struct("<IIQQ")
_BLOB_MARKER = 0xDEADBEEF


@dataclass(frozen=True)
class Declared:
    name: str
    dtype: type[np.generic]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Op:
    kind: str
    arguments: Mapping[str, tuple[str, ...]]  # the names of the values bound to each parameter
    outputs: tuple[Declared, ...]


class Package:
    """The main function of an ML Program. Large constants are mapped, not read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.constants: dict[str, NDArray[Any]] = {}
        self.ops: list[Op] = []
        self._weight_files: dict[str, NDArray[np.uint8]] = {}
        with _reading(path) as (self._model_file, function, block):
            self.inputs = tuple(self._declared(value.name, value.type) for value in function.inputs)
            self.outputs: tuple[str, ...] = tuple(block.outputs)
            for op in block.operations:
                self._add(op)

    def _add(self, op: Any) -> None:
        name = op.outputs[0].name
        if op.type == "const":
            self.constants[name] = self._value(name, op.attributes["val"])
            return
        arguments = {
            parameter: tuple(
                binding.name or self._literal(f"{name}.{parameter}.{index}", binding.value)
                for index, binding in enumerate(argument.arguments)
            )
            for parameter, argument in op.inputs.items()
        }
        for parameter in _attribute_inputs(op):
            arguments[parameter] = (self._literal(f"{name}.{parameter}", op.attributes[parameter]),)
        outputs = tuple(self._declared(output.name, output.type) for output in op.outputs)
        self.ops.append(Op(op.type, arguments, outputs))

    def _literal(self, name: str, value: Any) -> str:
        self.constants[name] = self._value(name, value)
        return name

    def _declared(self, name: str, value_type: Any) -> Declared:
        tensor = value_type.tensorType
        dtype = _schema("MIL").DataType.Name(tensor.dataType)
        shape = tuple(dimension.constant.size for dimension in tensor.dimensions)
        if dtype not in _DTYPES or not all(shape):
            reason = "has no fixed shape" if dtype in _DTYPES else f"is {dtype}"
            raise BackendError(
                f"coreml-sim cannot run {self.path}: {name} {reason}; use --backend coreml on a Mac"
            )
        return Declared(name, _DTYPES[dtype], shape)

    def _value(self, name: str, value: Any) -> NDArray[Any]:
        declared = self._declared(name, value.type)
        if value.HasField("blobFileValue"):
            flat = self._blob(value.blobFileValue).view(declared.dtype)
        else:
            tensor = value.immediateValue.tensor
            field = tensor.WhichOneof("value")
            stored = getattr(tensor, field).values
            if field == "bytes":
                flat = np.frombuffer(stored, declared.dtype)
            else:
                flat = np.array(list(stored), declared.dtype)
        return flat.reshape(declared.shape)

    def _blob(self, blob: Any) -> NDArray[np.uint8]:
        name = blob.fileName.removeprefix("@model_path/")
        if name not in self._weight_files:
            path = require_file(self._model_file.parent / name)
            self._weight_files[name] = np.asarray(np.memmap(path, np.uint8, "r"))
        content = self._weight_files[name]
        marker, _, size, start = _BLOB_HEADER.unpack_from(content.data, blob.offset)
        if marker != _BLOB_MARKER or start + size > len(content):
            raise ValueError(f"{name} has no tensor at {blob.offset}")
        return content[start : start + size]


def listed_ops(path: Path) -> list[tuple[str, set[str]]]:
    """Each op's kind and parameters, found without reading any constant."""
    with _reading(path) as (_, _, block):
        ops = [op for op in block.operations if op.type != "const"]
        return [(op.type, {*op.inputs, *_attribute_inputs(op)}) for op in ops]


def _attribute_inputs(op: Any) -> set[str]:
    """Before iOS 18, the ops that make weights have attributes for inputs."""
    return set(op.attributes) - {"name"} if op.type.startswith("constexpr_") else set()


@contextmanager
def _reading(path: Path) -> Iterator[tuple[Path, Any, Any]]:
    """A package's model file, its main function, and that function's block of ops."""
    from google.protobuf.message import DecodeError

    try:
        manifest = json.loads(require_file(path / "Manifest.json").read_bytes())
        root = manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
        model_file = require_file(path / "Data" / root)
        model = _schema("Model").Model.FromString(model_file.read_bytes())
        function = dict(model.mlProgram.functions)["main"]
        yield model_file, function, dict(function.block_specializations)[function.opset]
    except (DecodeError, KeyError, TypeError, ValueError, struct.error) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CheckpointError(f"{path} is damaged ({reason}); {REMAKE}") from None


@functools.cache
def _schema(name: str) -> Any:
    """A module of `coremltools.proto`, without the seconds that importing its parent takes."""
    alias = "_d3_coreml_schema"
    if alias not in sys.modules:
        sys.modules[alias] = types.ModuleType(alias)
        sys.modules[alias].__path__ = [str(require_coremltools() / "proto")]
    return importlib.import_module(f"{alias}.{name}_pb2")
