"""A model folder, opened: what the host needs, and the backbone that a backend runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import CheckpointError
from .._core.questions import MAX_OPTIONS
from .._core.types import Floats
from . import manifest, norms
from .config import Config, Decision, read_config, read_decision
from .documents import damaged, reading_json, require_file, unrelated
from .layouts import (
    BUNDLE_KEY,
    CONFIG,
    DECISION,
    INDEX,
    SINGLE_FILE,
    identify,
    list_folder,
    refuse_by_listing,
)
from .tensors import list_tensors
from .weights import Weights, weight_files

READOUT = "readout.safetensors"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
HOST_FILES = (CONFIG, DECISION, READOUT, TOKENIZER)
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
    """Check a folder in any layout. `weights_folder` holds a backbone converted from it."""
    from .coreml_bundle import is_bundle  # which imports this module

    if weights_folder is None and (host := _host_of(folder)):
        folder, weights_folder = host, folder
    if not (folder / DECISION).exists():
        if weights_folder and is_bundle(folder):
            return _open_within_bundle(folder, weights_folder)
        refuse_by_listing(list_folder(folder), str(folder))
        raise CheckpointError(f"{folder} is not a d3 model: it has no {DECISION}{_advice(folder)}")
    manifest.verify(folder)
    decision = read_decision(folder / DECISION)
    found = identify(weights_folder or folder)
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
    weights = Weights(weights_folder or folder, config, found)
    if weights.folder.resolve() != folder.resolve() and has_weights(folder):
        norms.settle_beside(weights, open_checkpoint(folder).weights)
    else:
        norms.settle(weights, found)
    return Checkpoint(folder, replace(parts, quantization=weights.quantization), config, weights)


def _open_within_bundle(bundle: Path, folder: Path) -> Checkpoint:
    """The published port keeps its MLX weights in its Core ML bundle, which has the rest."""
    from .coreml_bundle import read_host_parts

    found, parts = identify(folder), read_host_parts(bundle)
    _check_conversion(folder, bundle, parts.readout)
    config = read_config(folder / CONFIG)
    text = config.text
    if text.vocab_size != parts.vocab_size or text.hidden_size != parts.readout.shape[1]:
        raise unrelated(folder, bundle, "sizes")
    weights = Weights(folder, config, found)
    norms.settle(weights, found)
    return Checkpoint(folder, replace(parts, quantization=weights.quantization), config, weights)


def has_weights(folder: Path) -> bool:
    return all(path.exists() for path in weight_files(folder))


def is_complete(folder: Path) -> bool:
    """Whether every file that loading needs is there; an interrupted download leaves gaps."""
    from .coreml_bundle import BUNDLE_HOST_FILES

    host = _host_of(folder) or folder
    return has_weights(folder) and any(
        all((host / name).exists() for name in names) for names in (HOST_FILES, BUNDLE_HOST_FILES)
    )


def _host_of(folder: Path) -> Path | None:
    """The snapshot or Core ML bundle around a folder that holds only weights and a config."""
    from .coreml_bundle import is_bundle

    above = folder.absolute().parent
    if (folder / DECISION).exists() or not ((above / DECISION).exists() or is_bundle(above)):
        return None
    return above if has_weights(folder) else None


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
        raise unrelated(converted, snapshot, "readouts")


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
