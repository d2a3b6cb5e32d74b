"""Every published layout of d3's weights, and the marks that tell it before any weight is read."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, Self

from .._core.errors import CheckpointError
from .documents import reading_json
from .schemes import INSTEAD, Scheme, foreign_config, read_scheme

CONFIG = "config.json"
DECISION = "decision_config.json"
INDEX = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"
STATEMENT = "d3_layout.json"  # in which a user or publisher says how the norms are stored
BUNDLE_KEY = "d3_apple"  # of config.json, under which our bundles state their format
_COMMUNITY_WEIGHTS, _COMMUNITY_CODE = "weights.safetensors", "d3_mlx.py"
_MLX_DECISION, _MLX_DECISION_TOWER = "mlx_decision.json", "model-vision.safetensors"
# All that must be fetched to know a layout.
MARK_FILES = (CONFIG, DECISION, INDEX, STATEMENT, _MLX_DECISION)


class Norms(Enum):
    """What marks say of the text model's norms. `norms.py` holds the tensors to it."""

    OFFSET = auto()  # the scale minus one, as Transformers stores it
    WHOLE = auto()  # the scale itself
    UNMARKED = auto()
    DISPUTED = auto()


@dataclass(frozen=True)
class Marks:
    """A folder's listing, and what its small files say. On the Hub, no weight is here yet."""

    model: str  # as messages name it
    files: Collection[str]
    weight_files: Collection[str] = ()
    is_bundle: bool = False
    foreign: Mapping[str, Any] = field(default_factory=dict)
    mlx_decision_format: object = 1

    @classmethod
    def read(cls, folder: Path, files: Collection[str], model: str) -> Self:
        with _optional(folder, CONFIG, files) as config:
            is_bundle, foreign = BUNDLE_KEY in config, foreign_config(config)
        with _optional(folder, _MLX_DECISION, files) as marker:
            version = marker.get("format", 1)
        return cls(model, files, weight_names(folder, files), is_bundle, foreign, version)

    def has(self, *suffixes: str) -> bool:
        return any(name.lower().endswith(suffixes) for name in self.files)

    def is_compressed(self, kind: str) -> bool:
        return kind in (self.foreign.get("format"), self.foreign.get("quant_method"))


@dataclass(frozen=True)
class Layout:
    name: str
    matches: Callable[[Marks], bool]
    norms: Norms = Norms.UNMARKED
    instead: str | None = None  # what to use, if we do not read it


def _is_gguf(marks: Marks) -> bool:
    return marks.has(".gguf") and not any(name in marks.files for name in marks.weight_files)


def _is_community(marks: Marks) -> bool:
    other_maker = marks.is_bundle or marks.foreign or _MLX_DECISION in marks.files
    weights_are_theirs = list(marks.weight_files) == [_COMMUNITY_WEIGHTS]
    return weights_are_theirs and _COMMUNITY_CODE in marks.files and not other_maker


# The first that matches is the folder's layout. Messages quote the names.
LAYOUTS = (
    # Refused:
    Layout("GGUF", _is_gguf, instead=f"run it with llama.cpp, or {INSTEAD}"),
    Layout(
        "a fitted mlx-decision folder",
        lambda marks: "fit.safetensors" in marks.files and _MLX_DECISION in marks.files,
        instead=f"run it with mlx-decision, or use the base model that its {_MLX_DECISION} names",
    ),
    Layout(
        "a fenn conversion (it has fenn_d3.json)",
        lambda marks: "fenn_d3.json" in marks.files,
        instead=INSTEAD,
    ),
    Layout(
        "FP8",
        lambda marks: marks.is_compressed("float-quantized") or marks.is_compressed("fp8"),
        instead=INSTEAD,
    ),
    Layout("NVFP4", lambda marks: marks.is_compressed("nvfp4-pack-quantized"), instead=INSTEAD),
    Layout(
        "in a later format of mlx-decision's",
        lambda marks: marks.mlx_decision_format != 1,
        instead=f"upgrade d3-apple, or {INSTEAD}",
    ),
    # The community's folders, as published and once changed:
    Layout(f"{_COMMUNITY_WEIGHTS} beside {_COMMUNITY_CODE}", _is_community, Norms.OFFSET),
    Layout(
        f"{_COMMUNITY_CODE} belongs with {_COMMUNITY_WEIGHTS}, and with no other weights or marks",
        lambda marks: _COMMUNITY_CODE in marks.files or _COMMUNITY_WEIGHTS in marks.files,
        Norms.DISPUTED,
    ),
    # The rest that we read:
    Layout("a d3-apple bundle", lambda marks: marks.is_bundle, Norms.WHOLE),
    Layout("mlx-decision's output", lambda marks: _MLX_DECISION in marks.files, Norms.WHOLE),
    # mlx-vlm leaves renamed norms as it finds them, so nothing that it writes is a mark.
    Layout("upstream's, its INT4, or mlx-vlm's", lambda _: True),
)


@dataclass(frozen=True)
class Identified:
    marks: Marks
    layout: Layout
    scheme: Scheme
    stated: Norms | None


def identify(
    folder: Path, files: Collection[str] | None = None, model: str | None = None
) -> Identified:
    """A folder's layout, if we read it. `files` lists a folder that is not all here yet."""
    files = list_folder(folder) if files is None else files
    marks = Marks.read(folder, files, model or str(folder))
    layout = _readable_layout(marks)
    with _optional(folder, CONFIG, files) as config:
        scheme = read_scheme(config, marks.model)
    return Identified(marks, layout, scheme, _stated(folder) if STATEMENT in files else None)


def refuse_by_listing(files: Collection[str], model: str) -> None:
    """Name the layout of a folder that is no d3 model, if its files' names tell it."""
    _readable_layout(Marks(model, files))


def list_folder(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (only the names are wanted)
    except OSError:
        return []


def weight_names(folder: Path, files: Collection[str]) -> list[str]:
    """The backbone's files, by name and never by pattern: the readout is a safetensors file too."""
    shards = sorted(name for name in files if Path(name).match("model-*-of-*.safetensors"))
    if shards and _MLX_DECISION_TOWER in files:
        shards.append(_MLX_DECISION_TOWER)
    if SINGLE_FILE in files or not (shards or {_COMMUNITY_WEIGHTS, _COMMUNITY_CODE} & set(files)):
        unindexed = [SINGLE_FILE]
    else:
        unindexed = shards or [_COMMUNITY_WEIGHTS]
    if INDEX not in files:
        return unindexed
    with reading_json(folder / INDEX) as index:
        indexed = sorted(set(index["weight_map"].values()))
        if any(Path(name).name != name for name in indexed):
            raise ValueError("it names a file outside its folder")
    # A conversion may have copied its source's index, and none of the files that it names.
    is_stale = set(files).isdisjoint(indexed) and set(files).issuperset(unindexed)
    return unindexed if is_stale else indexed


def _readable_layout(marks: Marks) -> Layout:
    layout = next(layout for layout in LAYOUTS if layout.matches(marks))
    if layout.instead:
        raise CheckpointError(
            f"{marks.model} is {layout.name}, which d3-apple does not read; {layout.instead}"
        )
    return layout


def _stated(folder: Path) -> Norms:
    with reading_json(folder / STATEMENT) as statement:
        kinds = {"offset": Norms.OFFSET, "whole": Norms.WHOLE}
        if statement.get("format_version", 1) != 1 or statement.get("norms") not in list(kinds):
            raise CheckpointError(
                f'{folder / STATEMENT} must hold "format_version": 1, and "norms": "offset" or '
                '"whole"'
            )
        return kinds[statement["norms"]]


@contextmanager
def _optional(folder: Path, name: str, files: Collection[str]) -> Iterator[Mapping[str, Any]]:
    if name in files:
        with reading_json(folder / name) as document:
            yield document
    else:
        yield {}
