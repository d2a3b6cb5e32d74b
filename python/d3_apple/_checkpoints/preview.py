"""What a Hub repository's listing and small files tell, before any weight is downloaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .._core.errors import CheckpointError
from . import norms
from .checkpoint import HOST_FILES, bundle_name
from .config import Config, read_config, read_decision
from .coreml_bundle import BUNDLE_CONFIG, BUNDLE_HOST_FILES
from .layouts import CONFIG, DECISION, Norms, identify
from .manifest import MANIFEST


@dataclass(frozen=True)
class Listed:
    """A folder of the Hub's cache, and the size of each file that it is to hold."""

    folder: Path
    sizes: Mapping[str, int]


@dataclass(frozen=True)
class Preview:
    name: str
    config: Config
    weight_bytes: int
    is_quantized: bool


def preview(model: str, own: Listed, host: Listed) -> Preview:
    """Refuse all that loading would, short of reading a tensor. `host` has all but the weights."""
    in_bundle = BUNDLE_CONFIG in host.sizes and DECISION not in host.sizes
    if not in_bundle:
        read_decision(host.folder / DECISION)
    found = identify(own.folder, own.sizes, model)
    # The community's folders have no manifest and are not quantised. Others' tensors may well
    # settle the dispute once they are here.
    may_settle = found.stated or found.scheme.declared or MANIFEST in own.sizes
    if found.layout.norms is Norms.DISPUTED and not may_settle:
        raise norms.unsettled(found, found.layout.name)
    weights = found.marks.weight_files
    _require(model, own, *weights, *([CONFIG] if in_bundle else []))
    _require(model, host, *(BUNDLE_HOST_FILES if in_bundle else HOST_FILES))
    config = read_config((own if in_bundle else host).folder / CONFIG)
    if CONFIG in own.sizes:
        bundle_name(own.folder)  # refuses a later format
    return Preview(model, config, sum(own.sizes[name] for name in weights), found.scheme.declared)


def _require(model: str, listed: Listed, *names: str) -> None:
    if missing := next((name for name in names if name not in listed.sizes), None):
        raise CheckpointError(
            f"{model} lacks {missing}, so it is in no layout that d3-apple reads; use a model "
            "that d3 models lists"
        )
