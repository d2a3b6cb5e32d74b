"""A checkpoint in the layout that mlx-vlm loads, with everything else it needs to stand alone."""

import json
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from d3_apple._checkpoints import checkpoint as files
from d3_apple._checkpoints import manifest
from d3_apple._checkpoints.catalog import Packing
from d3_apple._checkpoints.checkpoint import Checkpoint
from d3_apple._checkpoints.layouts import BUNDLE_KEY, CONFIG, DECISION, INDEX, SINGLE_FILE
from d3_apple._checkpoints.tensors import stored_bytes, writing_tensors
from d3_apple._core.errors import CheckpointError

from .mlx_tensors import ConvertedTensor
from .output import BundleKind, new_bundle

_SHARD_BYTES = 4 * 2**30
_FORMAT_1_BITS = {4, 8}
_COPIED = (
    *(DECISION, files.READOUT, files.TOKENIZER, files.TOKENIZER_CONFIG),
    *("chat_template.jinja", "preprocessor_config.json", "video_preprocessor_config.json"),
)


@dataclass
class _Shard:
    tensors: list[ConvertedTensor] = field(default_factory=list)
    layout: dict[str, tuple[str, tuple[int, ...]]] = field(default_factory=dict)
    size: int = 0


def write_bundle(
    checkpoint: Checkpoint,
    output: Path,
    *,
    bits: int | None = None,
    advance: Callable[[], None] = lambda: None,
    shard_bytes: int = _SHARD_BYTES,
) -> None:
    """Write the bundle, calling `advance` after each tensor.

    `bits` quantises the text model. One that is quantised already is carried over as it is.
    """
    weights = checkpoint.weights
    if output.resolve() == weights.folder.resolve():
        raise CheckpointError(f"{output} is what is being converted; choose another --output")
    if not (checkpoint.folder / DECISION).exists():
        raise CheckpointError(
            f"{weights.folder} lies in a Core ML bundle, which lacks the {DECISION} that an "
            "MLX bundle needs; load it as it is, or convert its checkpoint"
        )
    widths = stored_bits(checkpoint)
    require_quantized_once(checkpoint.parts.name, widths, bits)
    wanted = Packing(bits) if bits and not widths else None
    tensors = [ConvertedTensor(weights, name, wanted) for name in weights.shapes]
    shards = _plan_shards(tensors, shard_bytes)
    held = (*_COPIED, CONFIG, manifest.MANIFEST, INDEX, "model*.safetensors")
    size = sum(shard.size for shard in shards.values())
    with new_bundle(BundleKind("an MLX bundle", _is_bundle, held), output, size) as draft:
        for name, shard in shards.items():
            _write_shard(draft / name, shard, advance)
        # The index is written even for one file: without it, mlx-vlm would load the readout too.
        homes = {tensor: name for name, shard in shards.items() for tensor in shard.layout}
        _write_json(draft / INDEX, {"metadata": {}, "weight_map": homes})
        for name in _COPIED:
            if (checkpoint.folder / name).exists():
                shutil.copyfile(checkpoint.folder / name, draft / name)
        _write_json(draft / CONFIG, _config(checkpoint, tensors))
        _write_json(draft / manifest.MANIFEST, _manifest(draft, checkpoint.parts.name))


def stored_bits(checkpoint: Checkpoint) -> set[int]:
    """The widths of its quantised matrices."""
    weights = checkpoint.weights
    return {matrix.bits for matrix in map(weights.quantized, weights.shapes) if matrix}


def require_quantized_once(name: str, widths: set[int], bits: int | None) -> None:
    if bits and widths and widths != {bits}:
        raise CheckpointError(
            f"{name} is quantised already, to {' and '.join(map(str, sorted(widths)))} bits, and "
            "would be rounded twice; convert its original, or leave out --bits to keep it as it is"
        )


def _plan_shards(tensors: Sequence[ConvertedTensor], shard_bytes: int) -> dict[str, _Shard]:
    shards: list[_Shard] = []
    for tensor in tensors:
        layout = tensor.layout()
        size = sum(stored_bytes(*part) for part in layout.values())
        if not shards or shards[-1].size + size > shard_bytes:
            shards.append(_Shard())
        shards[-1].tensors.append(tensor)
        shards[-1].layout.update(layout)
        shards[-1].size += size
    if len(shards) == 1:
        return {SINGLE_FILE: shards[0]}
    return {
        f"model-{number:05}-of-{len(shards):05}.safetensors": shard
        for number, shard in enumerate(shards, 1)
    }


def _write_shard(path: Path, shard: _Shard, advance: Callable[[], None]) -> None:
    with writing_tensors(path, shard.layout, "mlx") as append:
        for tensor in shard.tensors:
            for block in tensor.blocks():
                for name, values in block.items():
                    append(name, values)
            advance()


def _config(checkpoint: Checkpoint, tensors: Sequence[ConvertedTensor]) -> dict[str, Any]:
    dropped = ("auto_map", "custom_pipelines", "quantization", "quantization_config")
    config = {key: value for key, value in checkpoint.config.document.items() if key not in dropped}
    # There is no language-model head, and with tied embeddings mlx-vlm builds none.
    config["tie_word_embeddings"] = True
    config["text_config"] = {**config["text_config"], "tie_word_embeddings": True}
    packings = {tensor.module: packing for tensor in tensors if (packing := tensor.packing)}
    # The earliest format that can hold it, so that every release that could read it does.
    is_format_1 = {packing.bits for packing in packings.values()} <= _FORMAT_1_BITS
    config[BUNDLE_KEY] = {
        "format_version": 1 if is_format_1 else 2,
        "model_name": checkpoint.parts.name,
    }
    if packings:
        [(usual, _)] = Counter(packings.values()).most_common(1)
        others = {module: asdict(own) for module, own in packings.items() if own != usual}
        config["quantization"] = {**asdict(usual), "mode": "affine", **others}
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
