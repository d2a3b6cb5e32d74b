"""How `config.json` says that matrices are packed, and taking them from among the tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._core.errors import CheckpointError
from .quantized import BITS, GROUP_SIZES, Quantized, take_affine, take_int4
from .shapes import Shapes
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
class Int4:
    """compressed-tensors' `pack-quantized` format."""

    group_size: int
    symmetric: bool

    def take(self, tensors: dict[str, Tensor], name: str, shape: tuple[int, ...]) -> Quantized:
        where = tensors[f"{name}_packed"].file.path.parent
        if f"{name}_g_idx" in tensors:
            raise CheckpointError(
                f"{where} reorders the columns of {name} by g_idx, which d3-apple does not "
                f"read; {INSTEAD}"
            )
        if (f"{name}_zero_point" in tensors) == self.symmetric:
            raise _disagree(where, f"{name} is {'a' if self.symmetric else ''}symmetric")
        matrix = take_int4(tensors, name, shape)
        if (size := matrix.group_size) != self.group_size:
            raise _disagree(where, f"{name} has group_size {size}, not {self.group_size}")
        return matrix


@dataclass(frozen=True)
class Scheme:
    """Tools copy configs unchanged, so only a matrix's own tensors say whether it is quantised.

    In MLX's form their shapes also fix its width and its groups.
    """

    declared: bool
    int4: Int4 | None = None

    def take(self, tensors: dict[str, Tensor], shapes: Shapes) -> dict[str, Quantized]:
        """Remove the quantised matrices' parts from `tensors`."""
        taken = {}
        for name, shape in shapes.items():
            if self.int4 and f"{name}_packed" in tensors:
                taken[name] = self.int4.take(tensors, name, shape)
            elif matrix := take_affine(tensors, name, shape):
                taken[name] = matrix
        return taken


def foreign_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Transformers' `quantization_config`, unless it is MLX's copy of its own `quantization`."""
    scheme = dict(config.get("quantization_config") or {})
    return scheme if scheme.keys() & {"quant_method", "format", "config_groups"} else {}


def read_scheme(config: Mapping[str, Any], model: str) -> Scheme:
    scheme = foreign_config(config)
    affine = config.get("quantization") or (not scheme and config.get("quantization_config")) or {}
    for entry in (affine, *affine.values()):  # a layer may have an entry of its own
        if isinstance(entry, dict):
            _require(entry, _AFFINE, model)
    if not scheme:
        return Scheme(declared=bool(affine))
    _require(scheme, _COMPRESSED, model)
    _require({"config_groups": len(scheme["config_groups"])}, {"config_groups": [1]}, model)
    (group,) = scheme["config_groups"].values()
    _require(group, _GROUP, model)
    _require(weights := group["weights"], _INT4, model)
    return Scheme(declared=True, int4=Int4(weights["group_size"], weights["symmetric"]))


def _require(given: Mapping[str, Any], known: Mapping[str, Any], model: str) -> None:
    for key, values in known.items():
        if (value := given.get(key)) not in values:
            setting = key if isinstance(value, dict) else f"{key} {value!r}"
            raise CheckpointError(
                f"{model} is quantised with {setting}, which d3-apple does not read; {INSTEAD}"
            )


def _disagree(where: Path, how: str) -> CheckpointError:
    return CheckpointError(
        f"the quantization in the config.json of {where} disagrees with its weights: {how}; "
        "fetch or convert the model again"
    )
