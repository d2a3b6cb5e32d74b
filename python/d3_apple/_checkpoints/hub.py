"""From a model's name to a folder, downloading only what the cache lacks."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from .._core.errors import CheckpointError, closest
from .._core.files import expanded
from . import receipts
from .catalog import CATALOG, SAMPLE, SAMPLE_FOLDER, Release, find_release
from .checkpoint import HOST_FILES, TOKENIZER_CONFIG, is_complete
from .coreml_bundle import BUNDLE_CONFIG, BUNDLE_FILES, BUNDLE_HOST_FILES, is_complete_bundle
from .layouts import DECISION, MARK_FILES, refuse_by_listing
from .manifest import MANIFEST
from .preview import Listed, Preview, preview

if TYPE_CHECKING:
    from .transfer import Selection

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(/(?P<subfolder>\w[\w.-]*(/\w[\w.-]*)*))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_CHECKPOINT_FILES = ["*.json", "*.safetensors", "*.py", "*.txt", "*.jinja"]
_BUNDLE_FILES = [f"{name}*" for name in BUNDLE_FILES]  # a graph is a folder
_SNAPSHOT_HOST_FILES = (*HOST_FILES, TOKENIZER_CONFIG, MANIFEST, "d3_*.py")
# No model on the Hub is called by these, but files and folders on disk are.
_PATH_STARTS = ("mlx", "mlpackages", "models", "checkpoints", "tmp", "home", "Users")
_PATH_ENDS = (".json", ".safetensors", ".mlpackage", ".mlmodelc")

Admit: TypeAlias = Callable[[Preview], None]  # raises to stop a download before its weights


@dataclass(frozen=True)
class HubModel:
    repo: str
    revision: str | None = None
    subfolder: str | None = None

    def __str__(self) -> str:
        return f"{self.repo}/{self.subfolder}" if self.subfolder else self.repo

    @property
    def release(self) -> Release | None:
        return None if self.subfolder else find_release(self.repo)

    @property
    def prefixes(self) -> tuple[str, str]:
        """What the paths in its folder start with, and those in the folder above."""
        own = f"{self.subfolder}/" if self.subfolder else ""
        return own, own[: own.rfind("/", 0, -1) + 1]


def resolve(model: str | os.PathLike[str], revision: str | None = None) -> Path | HubModel:
    """Read a short name, `OWNER/NAME[/SUBFOLDER]`, a folder or "sample", with no network request.

    A folder that holds a model wins over a published name that is spelt the same.
    """
    source = _resolve(model, revision)
    if revision is not None and isinstance(source, Path):
        raise CheckpointError(f"a revision applies to a model on the Hub, and {model} is on disk")
    return source


def _resolve(model: str | os.PathLike[str], revision: str | None) -> Path | HubModel:
    if model == SAMPLE:
        return SAMPLE_FOLDER
    if not isinstance(model, str | os.PathLike):
        raise CheckpointError(f"a model is a name or a folder, not a {type(model).__name__}")
    path = expanded(model)
    is_folder = os.path.isdir(path) and os.fspath(model) != ""  # noqa: PTH112 (or a long name)
    if not is_folder:
        refuse_by_listing([path.name], path.name)
    if isinstance(model, str):
        release = find_release(model)
        if release and not (is_folder and is_complete(path)):
            return HubModel(release.repo, revision or release.revision)
        match = _HUB_ID.fullmatch(model)
        if match and not _is_plainly_a_path(path):
            return HubModel(match["repo"], revision, match["subfolder"])
    if not is_folder:
        raise CheckpointError(_not_found(os.fspath(model), path))
    return path


def locate(
    model: str | os.PathLike[str], revision: str | None = None, admit: Admit | None = None
) -> Path:
    """The folder of a checkpoint, downloaded first if need be."""
    source = resolve(model, revision)
    return source if isinstance(source, Path) else cached(source) or download(source, admit=admit)


def _is_whole(folder: Path) -> bool:
    return is_complete_bundle(folder) or is_complete(folder)


def downloaded(model: HubModel, complete: Callable[[Path], bool] = _is_whole) -> Path | None:
    """The model's folder in the cache if it is all there. This makes no network request."""
    from . import transfer

    root = transfer.find(model.repo, model.revision, _selections(model))
    try:
        return folder if root and complete(folder := root / (model.subfolder or "")) else None
    except CheckpointError:  # all there, though damaged: loading will name the file
        return folder


def cached(model: HubModel, complete: Callable[[Path], bool] = _is_whole) -> Path | None:
    """As `downloaded`, but having checked every byte, unless that was done before."""
    if (folder := downloaded(model, complete)) and not receipts.is_checked(folder):
        receipts.check(folder)
    return folder


def download(model: HubModel, *, force: bool = False, admit: Admit | None = None) -> Path:
    """Fetch what is missing, or everything if `force`, and check every byte.

    What could not be loaded is refused before any weight is fetched, and `admit` may refuse more.
    """
    # A branch may have moved on, but a commit that is all here needs no word with the Hub.
    folder = downloaded(model) if not force and _COMMIT.fullmatch(model.revision or "") else None
    folder = folder or _fetch(model, force, admit)
    receipts.check(folder)
    return folder


def _fetch(model: HubModel, force: bool, admit: Admit | None) -> Path:
    from . import transfer

    own, above = model.prefixes
    commit, sizes = transfer.list_files(model.repo, model.revision, own + DECISION)
    selection = next((each for each in _selections(model) if each.marker in sizes), None)
    if model.subfolder and not any(path.startswith(own) for path in sizes):
        raise CheckpointError(f"{model.repo} has no folder {model.subfolder!r}")
    if selection is None:
        refuse_by_listing(_within(sizes, own), str(model))
        raise CheckpointError(
            f"{model} is not a d3 model: it has no {DECISION}; "
            f"if one of its folders is, give {model}/FOLDER"
        )
    if selection.marker != own + BUNDLE_CONFIG:
        prefixes = (own, own if selection.marker == own + DECISION else above)
        small = replace(selection, take=[start + name for start in prefixes for name in MARK_FILES])
        root = transfer.fetch(model.repo, commit, small, force=force, quiet=True)
        folders = (Listed(root / start, _within(sizes, start)) for start in prefixes)
        found = preview(str(model), *folders)
        if admit:
            admit(found)
    return transfer.fetch(model.repo, model.revision, selection, force=force) / own


def _within(sizes: Mapping[str, int], prefix: str) -> dict[str, int]:
    inside = {path.removeprefix(prefix): sizes[path] for path in sizes if path.startswith(prefix)}
    return {name: size for name, size in inside.items() if "/" not in name}


def commit_of(folder: Path) -> str | None:
    """The commit that a folder of the Hub's cache holds."""
    return next((part for part in reversed(folder.parts) if _COMMIT.fullmatch(part)), None)


def _selections(model: HubModel) -> list["Selection"]:
    """What to take from a repository, for each kind of model that it may hold."""
    from .transfer import Selection

    if not model.subfolder:
        return [
            Selection(DECISION, _CHECKPOINT_FILES, ["*/*"]),
            Selection(BUNDLE_CONFIG, _BUNDLE_FILES),
        ]
    own, above = model.prefixes
    return [
        Selection(own + DECISION, [f"{own}*"]),
        Selection(own + BUNDLE_CONFIG, [f"{own}*"], [f"{own}*.safetensors"]),
        # Bare weights, whose other files lie in the snapshot or Core ML bundle around them:
        Selection(above + DECISION, [f"{own}*", *(above + name for name in _SNAPSHOT_HOST_FILES)]),
        Selection(
            above + BUNDLE_CONFIG, [f"{own}*", *(above + name for name in BUNDLE_HOST_FILES)]
        ),
    ]


def _is_plainly_a_path(path: Path) -> bool:
    start = path.parts[0]
    return start in _PATH_STARTS or path.suffix in _PATH_ENDS or os.path.isdir(start)  # noqa: PTH112


def _not_found(model: str, path: Path) -> str:
    if os.path.isfile(path):  # noqa: PTH113
        return f"{model} is a file; give the folder that holds the model"
    if "://" in model or (
        "@" in model and ":" in model
    ):  # not quoted, since it may hold a password
        return "a URL will not do here; give a folder, a short name, or a Hub id as OWNER/NAME"
    if "/" in model:
        return f"no folder {model!r}; check the path, or give a Hub id as OWNER/NAME"
    names = [*(release.name for release in CATALOG), SAMPLE]
    if meant := closest(model, names) or (model and closest(f"d3-{model}", names)):
        return f"no model {model!r}; did you mean {meant!r}? (d3 models lists them)"
    return f"no model {model!r}; give a folder, a Hub id, or one of {', '.join(names)}"
