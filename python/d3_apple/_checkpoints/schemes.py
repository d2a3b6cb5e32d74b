"""How `config.json` says that matrices are packed, and holding the tensors to its word."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from .._core.errors import CheckpointError
from .quantized import BITS, GROUP_SIZES, Quantized, take_affine, take_int4
from .shapes import Shapes, transformers_name
from .tensors import Tensor

INSTEAD = (
    "use the BF16 or INT4 package (d3 models lists them), "
    "or quantise the BF16 one with d3 convert mlx --bits 4"
)
# The values that we implement. Any other changes the arithmetic, so it is refused, not ignored.
_AFFINE = {"mode": [None, "affine"], "bits": [None, *BITS], "group_size": [None, *GROUP_SIZES]}
_COMPRESSED = {
    "quant_method": [None, "compressed-tensors"],
    "format": ["pack-quantized"],
    "kv_cache_scheme": [None],
    "sparsity_config": [None, {}],
    "transform_config": [None, {}],
}
_GROUP = {
    "format": [None, "pack-quantized"],
    "input_activations": [None],
    "output_activations": [None],
}
_INT4 = {
    "num_bits": [4],
    "type": [None, "int"],
    "strategy": [None, "group"],
    "group_size": GROUP_SIZES,
    "symmetric": [True, False],
    "dynamic": [None, False],
    "actorder": [None, False, "weight", "static"],  # these leave the columns in order
}


@dataclass(frozen=True)
class Affine:
    """MLX's `quantization`. A matrix's shapes fix its format, so none need be declared."""

    usual: Mapping[str, Any] = field(default_factory=dict)
    exceptions: Mapping[str, Mapping[str, Any] | bool] = field(default_factory=dict)

    @property
    def declared(self) -> bool:
        return bool(self.usual or self.exceptions)

    def take(self, tensors: dict[str, Tensor], shapes: Shapes, where: Path) -> dict[str, Quantized]:
        """Remove the quantised matrices' parts from `tensors`."""
        taken = {}
        for name, shape in shapes.items():
            own = self.exceptions.get(name, True)
            if matrix := take_affine(tensors, name, shape):
                if own is False:
                    raise _disagree(where, f"{name} is quantised")
                said = self.usual if own is True else own
                for key, found in (("bits", matrix.bits), ("group_size", matrix.group_size)):
                    if said.get(key) not in (None, found):
                        raise _disagree(where, f"{name} has {key} {found}, not {said[key]}")
                taken[name] = matrix
            elif not isinstance(own, bool) and name in tensors:
                raise _disagree(where, f"{name} is not quantised")
        if self.declared and not taken:
            raise _disagree(where, "no matrix is quantised")
        return taken


@dataclass(frozen=True)
class Int4:
    """compressed-tensors' `pack-quantized` format."""

    group_size: int
    symmetric: bool
    declared = True

    def take(self, tensors: dict[str, Tensor], shapes: Shapes, where: Path) -> dict[str, Quantized]:
        taken = {}
        for name, shape in shapes.items():
            if f"{name}_packed" not in tensors:
                continue
            if f"{name}_g_idx" in tensors:
                raise CheckpointError(
                    f"{where} reorders the columns of {name} by g_idx, which d3-apple does not "
                    f"read; {INSTEAD}"
                )
            if (f"{name}_zero_point" in tensors) == self.symmetric:
                raise _disagree(where, f"{name} is {'a' if self.symmetric else ''}symmetric")
            taken[name] = take_int4(tensors, name, shape)
            if (size := taken[name].group_size) != self.group_size:
                raise _disagree(where, f"{name} has group_size {size}, not {self.group_size}")
        if not taken:
            raise _disagree(where, "no matrix is packed")
        return taken


Scheme: TypeAlias = Affine | Int4


def foreign_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Transformers' `quantization_config`, unless it is MLX's copy of its own `quantization`."""
    scheme = dict(config.get("quantization_config") or {})
    return scheme if scheme.keys() & {"quant_method", "format", "config_groups"} else {}


def read_scheme(config: Mapping[str, Any], model: str) -> Scheme:
    if not (scheme := foreign_config(config)):
        return _affine(config.get("quantization") or config.get("quantization_config") or {}, model)
    _require(scheme, _COMPRESSED, model)
    if config.get("quantization"):
        raise _disagree(model, "it declares both MLX's quantization and compressed-tensors")
    _require({"config_groups": len(scheme["config_groups"])}, {"config_groups": [1]}, model)
    (group,) = scheme["config_groups"].values()
    _require(group, _GROUP, model)
    _require(group["weights"], _INT4, model)
    return Int4(group["weights"]["group_size"], group["weights"]["symmetric"])


def _affine(declared: Mapping[str, Any], model: str) -> Affine:
    exceptions = {
        transformers_name(f"{module}.weight"): entry
        for module, entry in declared.items()
        if isinstance(entry, dict | bool)
    }
    for entry in (declared, *exceptions.values()):
        if not isinstance(entry, bool):
            _require(entry, _AFFINE, model)
    return Affine({key: declared[key] for key in _AFFINE if key in declared}, exceptions)


def _require(given: Mapping[str, Any], known: Mapping[str, Any], model: str) -> None:
    for key, values in known.items():
        if (value := given.get(key)) not in values:
            setting = key if isinstance(value, dict) else f"{key} {value!r}"
            raise CheckpointError(
                f"{model} is quantised with {setting}, which d3-apple does not read; {INSTEAD}"
            )


def _disagree(where: object, how: str) -> CheckpointError:
    return CheckpointError(
        f"the quantization in the config.json of {where} disagrees with its weights: {how}; "
        "fetch or convert the model again"
    )
