"""A checkpoint in the layout that mlx-vlm loads, with everything else it needs to stand alone."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import d3_apple._backends.mlx  # noqa: F401 (the fast BLAS must load before MLX)

# isort: split
import mlx.core as mx

from d3_apple._checkpoints import checkpoint as files
from d3_apple._checkpoints import manifest
from d3_apple._checkpoints.checkpoint import Checkpoint
from d3_apple._checkpoints.shapes import is_offset_norm, parameter_count
from d3_apple._checkpoints.weights import INDEX, MLX_PREFIXES, SINGLE_FILE, Weights
from d3_apple._core.errors import CheckpointError

from .output import BundleKind, new_bundle

GROUP_SIZE = 64
_SHARD_BYTES = 4 * 2**30
_COPIED = (
    *(files.DECISION, files.READOUT, files.TOKENIZER, files.TOKENIZER_CONFIG),
    *("chat_template.jinja", "preprocessor_config.json", "video_preprocessor_config.json"),
)
# These set the decay and the write strength of each head: tiny, and sensitive to rounding.
_NEVER_QUANTIZED = ("in_proj_a.weight", "in_proj_b.weight")


def write_bundle(
    checkpoint: Checkpoint,
    output: Path,
    *,
    bits: int | None = None,
    advance: Callable[[], None] = lambda: None,
    shard_bytes: int = _SHARD_BYTES,
) -> None:
    """Write the bundle, calling `advance` after each tensor. `bits` quantises the text model."""
    if output.resolve() == checkpoint.weights.folder.resolve():
        raise CheckpointError(f"{output} is what is being converted; choose another --output")
    held = (*_COPIED, files.CONFIG, manifest.MANIFEST, INDEX, "model*.safetensors")
    size = parameter_count(checkpoint.config) * (bits or 16) // 8
    with new_bundle(BundleKind("an MLX bundle", _is_bundle, held), output, size) as draft:
        shards: list[list[str]] = []
        tensors: dict[str, mx.array] = {}
        for name in checkpoint.weights.shapes:
            converted = _convert_tensor(checkpoint.weights, name, bits)
            mx.eval(converted)
            if tensors and sum(t.nbytes for t in (tensors | converted).values()) > shard_bytes:
                _save_shard(draft, shards, tensors)
            tensors |= converted
            advance()
        _save_shard(draft, shards, tensors)
        _name_shards(draft, shards)
        for name in _COPIED:
            if (checkpoint.folder / name).exists():
                shutil.copyfile(checkpoint.folder / name, draft / name)
        _write_json(draft / files.CONFIG, _config(checkpoint, bits))
        _write_json(draft / manifest.MANIFEST, _manifest(draft, checkpoint.parts.name))


def _convert_tensor(weights: Weights, name: str, bits: int | None) -> dict[str, mx.array]:
    prefix = next(prefix for prefix in MLX_PREFIXES if name.startswith(prefix))
    renamed = MLX_PREFIXES[prefix] + name.removeprefix(prefix)
    if is_offset_norm(name):
        return {renamed: mx.array(weights[name])}  # float32: bfloat16 would round 1 + weight
    tensor = mx.array(weights.stored(name))
    if tensor.ndim > 2:
        return {renamed: mx.contiguous(mx.moveaxis(tensor, 1, -1))}
    is_text_matrix = prefix == "language_model." and tensor.ndim == 2
    wanted = bits and is_text_matrix and not name.endswith(_NEVER_QUANTIZED)
    if not wanted or tensor.shape[1] % GROUP_SIZE:
        return {renamed: tensor}
    module = renamed.removesuffix(".weight")
    parts = mx.quantize(tensor, group_size=GROUP_SIZE, bits=bits)
    return dict(zip((renamed, f"{module}.scales", f"{module}.biases"), parts, strict=True))


def _save_shard(folder: Path, shards: list[list[str]], tensors: dict[str, mx.array]) -> None:
    # An open file, so that a full disk is an OSError like any other.
    with (folder / f"{len(shards)}.safetensors").open("wb") as file:
        mx.save_safetensors(file, tensors, metadata={"format": "mlx"})
    shards.append(list(tensors))
    tensors.clear()


def _name_shards(folder: Path, shards: list[list[str]]) -> None:
    """The index is written even for one file: without it, mlx-vlm would load the readout too."""
    homes: dict[str, str] = {}
    for number, tensors in enumerate(shards):
        name = f"model-{number + 1:05}-of-{len(shards):05}.safetensors"
        name = name if len(shards) > 1 else SINGLE_FILE
        (folder / f"{number}.safetensors").rename(folder / name)
        homes |= dict.fromkeys(tensors, name)
    _write_json(folder / INDEX, {"metadata": {}, "weight_map": homes})


def _config(checkpoint: Checkpoint, bits: int | None) -> dict[str, Any]:
    dropped = ("auto_map", "custom_pipelines", "quantization", "quantization_config")
    config = {key: value for key, value in checkpoint.config.document.items() if key not in dropped}
    # There is no language-model head, and with tied embeddings mlx-vlm builds none.
    config["tie_word_embeddings"] = True
    config["text_config"] = {**config["text_config"], "tie_word_embeddings": True}
    config[files.BUNDLE_KEY] = {
        "format_version": files.MLX_BUNDLE_VERSION,
        "model_name": checkpoint.parts.name,
    }
    if bits:
        config["quantization"] = {"group_size": GROUP_SIZE, "bits": bits, "mode": "affine"}
    return config


def _manifest(folder: Path, name: str) -> dict[str, Any]:
    # On exFAT and network disks macOS puts a `._NAME` beside each file, and changes it at will.
    paths = sorted(folder.glob("[!.]*"))
    return {
        "schema": manifest.SCHEMA,
        "model_name": name,
        "files_sha256": {path.name: manifest.sha256(path) for path in paths},
        "files_bytes": {path.name: path.stat().st_size for path in paths},
    }


def _is_bundle(folder: Path) -> bool:
    try:
        return files.bundle_name(folder) is not None
    except CheckpointError:
        return False


def _write_json(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, indent=2) + "\n")
