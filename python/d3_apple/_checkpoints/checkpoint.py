"""A model folder, opened: what the host needs, and the backbone that a backend runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import CheckpointError
from .._core.questions import MAX_OPTIONS
from .._core.types import Floats
from . import manifest
from .config import Config, Decision, read_config, read_decision
from .documents import damaged, reading_json, require_file
from .shapes import is_offset_norm
from .tensors import list_tensors
from .weights import INDEX, SINGLE_FILE, Weights, weight_files

CONFIG = "config.json"
DECISION = "decision_config.json"
READOUT = "readout.safetensors"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
HOST_FILES = (CONFIG, DECISION, READOUT, TOKENIZER)

# Our MLX bundles state their format under this key of config.json.
BUNDLE_KEY = "d3_apple"
MLX_BUNDLE_VERSION = 2  # which adds widths other than 4 and 8 bits


@dataclass(frozen=True)
class HostParts:
    """Everything of a model but its backbone. Checkpoints and bundles both supply it."""

    name: str
    decision: Decision
    readout: Floats
    tokenizer_path: Path
    added_tokens: Mapping[str, int]
    vocab_size: int
    rules: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # see `ModelInfo`
    quantization: str = "none"  # of the backbone, as "4-bit" or "int8"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    parts: HostParts
    config: Config
    weights: Weights


def open_checkpoint(folder: Path, weights_folder: Path | None = None) -> Checkpoint:
    """Check a snapshot or an MLX bundle. `weights_folder` holds a backbone converted from it."""
    if weights_folder is None and _is_bare_backbone(folder):
        folder, weights_folder = folder.absolute().parent, folder
    if not (folder / DECISION).exists():
        raise CheckpointError(f"{folder} is not a d3 model: it has no {DECISION}{_advice(folder)}")
    manifest.verify(folder)
    decision = read_decision(folder / DECISION)
    config = read_config(folder / CONFIG)
    parts = HostParts(
        name=bundle_name(folder) or manifest.model_name(folder) or _folder_name(folder),
        decision=decision,
        readout=_read_readout(folder / READOUT, config.text.hidden_size),
        tokenizer_path=require_file(folder / TOKENIZER),
        added_tokens=_read_added_tokens(folder / TOKENIZER_CONFIG),
        vocab_size=config.text.vocab_size,
    )
    if weights_folder:
        _check_conversion(weights_folder, folder, parts.readout)
    weights = Weights(weights_folder or folder, config)
    if weights.folder != folder and has_weights(folder):
        weights.norms_are_whole = _norms_are_whole(weights, Weights(folder, config))
    if widths := {matrix.bits for matrix in map(weights.quantized, weights.shapes) if matrix}:
        parts = replace(parts, quantization=f"{'+'.join(map(str, sorted(widths)))}-bit")
    return Checkpoint(folder, parts, config, weights)


def has_weights(folder: Path) -> bool:
    return all(path.exists() for path in weight_files(folder))


def is_complete(folder: Path) -> bool:
    """Whether every file that loading needs is there; an interrupted download leaves gaps."""
    return all((folder / name).exists() for name in HOST_FILES) and has_weights(folder)


def _is_bare_backbone(folder: Path) -> bool:
    """A published `mlx/` folder holds only weights and a config, inside its snapshot."""
    inside_snapshot = (folder.absolute().parent / DECISION).exists()
    return inside_snapshot and not (folder / DECISION).exists() and has_weights(folder)


def _advice(folder: Path) -> str:
    if (folder / SINGLE_FILE).exists() or (folder / INDEX).exists():
        return "; converted weights load from inside their snapshot, or with D3MLXVideo"
    inner = min(folder.glob(f"[!.]*/{DECISION}"), default=None)
    return f"; did you mean {inner.parent}?" if inner else ""


def _check_conversion(converted: Path, snapshot: Path, readout: Floats) -> None:
    """Our bundles keep their readout, which tells apart revisions whose norms are alike."""
    if not any(path.exists() for path in weight_files(converted)):
        advice = _advice(converted) or "; make them with d3 convert mlx"
        raise CheckpointError(f"{converted} holds no weights{advice}")
    manifest.verify(converted)
    if (converted / CONFIG).exists():
        bundle_name(converted)  # refuses a later format
    kept = converted / READOUT
    if kept.exists() and not np.array_equal(_read_readout(kept, readout.shape[1]), readout):
        raise _unrelated(converted, snapshot, "readouts")


def _unrelated(converted: Path, snapshot: Path, parts: str) -> CheckpointError:
    return CheckpointError(
        f"the weights in {converted} were not converted from {snapshot}: their {parts} differ; "
        "use the snapshot that they came from, or convert again with d3 convert mlx"
    )


def _norms_are_whole(converted: Weights, original: Weights) -> bool:
    """Settle by comparison whether a conversion added the 1 to its norms."""
    names = [name for name in original.shapes if is_offset_norm(name)]
    stored = np.concatenate([converted.stored(name).astype(np.float32) for name in names])
    whole = np.concatenate([original[name] for name in names])
    for offset in (0, 1):
        if np.allclose(stored + offset, whole, rtol=0.01, atol=0.01):  # bfloat16 keeps 8 bits
            return offset == 0
    raise _unrelated(converted.folder, original.folder, "norms")


def bundle_name(folder: Path) -> str | None:
    """The model's name if the folder is an MLX bundle of ours."""
    with reading_json(folder / CONFIG) as config:
        if BUNDLE_KEY not in config:
            return None
        if (version := config[BUNDLE_KEY]["format_version"]) > MLX_BUNDLE_VERSION:
            raise CheckpointError(f"{folder} is in bundle format {version}; upgrade d3-apple")
        return str(config[BUNDLE_KEY]["model_name"])


def _folder_name(folder: Path) -> str:
    folder = folder.resolve()
    if folder.parent.name == "snapshots":  # the Hub's cache: models--OWNER--NAME/snapshots/COMMIT
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.name


def _read_readout(path: Path, hidden_size: int) -> Floats:
    tensors = list_tensors(path)
    found = {name: list(tensor.shape) for name, tensor in tensors.items()}
    if found != (expected := {"weight": [MAX_OPTIONS, hidden_size]}):
        raise damaged(path, f"it holds {found}, not {expected}")
    return tensors["weight"].read().astype(np.float32)


def _read_added_tokens(path: Path) -> dict[str, int]:
    if not path.exists():
        return {}
    with reading_json(path) as config:
        added = config.get("added_tokens_decoder", {})
        return {token["content"]: int(id_) for id_, token in added.items()}
