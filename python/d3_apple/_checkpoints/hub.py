"""From a model's name to a folder, downloading only what the cache lacks."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.errors import CheckpointError, closest
from . import receipts
from .catalog import CATALOG, SAMPLE, SAMPLE_FOLDER, Release, find_release
from .checkpoint import DECISION, is_complete
from .coreml_bundle import BUNDLE_CONFIG, BUNDLE_FILES, is_complete_bundle

if TYPE_CHECKING:
    from .transfer import Selection

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(/(?P<subfolder>\w[\w.-]*(/\w[\w.-]*)*))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_CHECKPOINT_FILES = ["*.json", "*.safetensors", "*.py", "*.txt", "*.jinja"]
_BUNDLE_FILES = [f"{name}*" for name in BUNDLE_FILES]  # a graph is a folder
# No model on the Hub is called by these, but files and folders on disk are.
_PATH_STARTS = ("mlx", "mlpackages", "models", "checkpoints", "tmp", "home", "Users")
_PATH_ENDS = (".json", ".safetensors", ".mlpackage", ".mlmodelc")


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
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (pathlib raises for an unknown user)
    is_folder = os.path.isdir(path) and os.fspath(model) != ""  # noqa: PTH112 (or a long name)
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


def locate(model: str | os.PathLike[str], revision: str | None = None) -> Path:
    """The folder of a checkpoint, downloaded first if need be."""
    source = resolve(model, revision)
    return source if isinstance(source, Path) else cached(source) or download(source)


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


def download(model: HubModel, *, force: bool = False) -> Path:
    """Fetch what is missing, or everything if `force`, and check every byte."""
    from . import transfer

    # A branch may have moved on, but a commit that is all here needs no word with the Hub.
    folder = downloaded(model) if not force and _COMMIT.fullmatch(model.revision or "") else None
    if folder is None:
        root = transfer.fetch(model.repo, model.revision, _selections(model), force=force)
        folder = root / (model.subfolder or "")
    if not folder.is_dir():
        raise CheckpointError(f"{model.repo} has no folder {model.subfolder!r}")
    receipts.check(folder)
    return folder


def commit_of(folder: Path) -> str | None:
    """The commit that a folder of the Hub's cache holds."""
    return next((part for part in reversed(folder.parts) if _COMMIT.fullmatch(part)), None)


def _selections(model: HubModel) -> list["Selection"]:
    """What to take from a repository, for each kind of model that it may hold."""
    from .transfer import Selection

    if model.subfolder:
        return [Selection(None, [f"{model.subfolder}/*"])]
    return [
        Selection(DECISION, _CHECKPOINT_FILES, ["*/*"]),
        Selection(BUNDLE_CONFIG, _BUNDLE_FILES),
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
