"""A Core ML bundle, ours or a published one. mlpackages/README.md specifies the format."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from msgspec import Meta, convert
from numpy.typing import NDArray

from .._core.errors import CheckpointError
from .._core.questions import MAX_OPTIONS
from .._core.types import Floats, Ints
from .._media.visuals import MERGE, PATCH
from .checkpoint import TOKENIZER, HostParts
from .config import AttentionMode, Decision, Rope
from .documents import reading_json, require_file
from .layouts import BUNDLE_KEY
from .manifest import sha256

FORMAT_VERSION = 2  # the newest that we read; a bundle has the oldest that can express it
BUNDLE_CONFIG = "coreml_config.json"
EMBEDDING_TABLE = "embeddings.f16"
INT8_TABLE, SCALE_TABLE = "embeddings.i8", "embedding_scales.f16"  # in its place from format 2
POSITION_TABLE = "pos_embed.f32"
READOUT_TABLE = "readout.f32"
BUNDLE_HOST_FILES = (BUNDLE_CONFIG, READOUT_TABLE, TOKENIZER)
BUNDLE_FILES = (
    *(BUNDLE_CONFIG, "config.json", "tokenizer.json"),
    *(EMBEDDING_TABLE, INT8_TABLE, SCALE_TABLE, POSITION_TABLE, READOUT_TABLE),
    *("d3_E*.mlpackage", "d3_E*.mlmodelc", "vision_P*.mlpackage", "vision_P*.mlmodelc"),
    *("look_E*.mlpackage", "look_E*.mlmodelc"),
)
PACKAGE, COMPILED = ".mlpackage", ".mlmodelc"

# The graphs take no input that could mark where the state ends, as `prefix_bidir` needs.
BUNDLE_MODES: tuple[AttentionMode, ...] = ("noncausal_full_attention", "causal")
# What `FramePair.patches` does, in the config's words.
PATCH_GEOMETRY = {"merge_size": MERGE, "patch_size": PATCH, "temporal_patch_size": 2}
PIXEL_SCALING: dict[str, Any] = {"mean": [0.5] * 3, "std": [0.5] * 3, "rescale": 1 / 255}

REMAKE = "convert or fetch the bundle again"
_ALWAYS_HASHED = 64 * 2**20

GraphKind: TypeAlias = Literal["text", "look", "vision"]
_GRAPH_NAMES = {"text": "d3_E", "look": "look_E", "vision": "vision_P"}
_TABLE_TYPES = {".i8": "i1", ".f16": "<f2", ".f32": "<f4"}
_Count: TypeAlias = Annotated[int, Meta(ge=1)]


def graph_name(kind: GraphKind, bucket: int) -> str:
    return f"{_GRAPH_NAMES[kind]}{bucket}"


@dataclass(frozen=True)
class Look:
    """The shape of the look graph, which answers several questions after one prefix."""

    questions: _Count
    prefix_tokens: _Count
    suffix_tokens: _Count

    @property
    def tokens(self) -> int:
        return self.prefix_tokens + self.suffix_tokens


@dataclass(frozen=True)
class Embeddings:
    """The tokens' embeddings. The tables are mapped, not read."""

    table: NDArray[Any]
    scales: NDArray[np.float16] | None = None  # [rows, 1], if the table is int8
    token_ids: Ints | None = None  # of each row, ascending, if only some tokens have one

    def holds(self, ids: Ints) -> bool:
        return self.token_ids is None or bool(np.isin(ids, self.token_ids).all())

    def __call__(self, ids: Ints) -> Floats:
        if not self.holds(ids):
            raise CheckpointError(f"the bundle lacks an embedding that it needs; {REMAKE}")
        rows = ids if self.token_ids is None else np.searchsorted(self.token_ids, ids)
        values: Floats = self.table[rows].astype(np.float32)
        return values if self.scales is None else values * self.scales[rows].astype(np.float32)


@dataclass(frozen=True)
class Expected:
    """What a graph must return for a recorded input."""

    output: Floats  # a row for each prompt, or one for the image
    tolerance: float

    def distance(self, result: Floats) -> float:
        """That of the furthest row, so that the other questions cannot hide one that is wrong."""
        rows = result.reshape(-1, self.output.shape[1])
        wanted = np.resize(self.output, rows.shape)
        with np.errstate(all="ignore"):
            gaps = np.linalg.norm(rows - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
        return float(gaps.max())


@dataclass(frozen=True)
class Reference:
    token_ids: Ints  # the text graph's prompt, or the look graph's prefix
    suffixes: Sequence[Ints]  # the look graph's
    grid: tuple[int, int]
    patch_values: Floats
    expected: Mapping[GraphKind, Expected]


@dataclass(frozen=True)
class Tower:
    """What the host must know of the vision tower to feed it."""

    head_dim: int
    rope_theta: float
    position_table: Floats


@dataclass(frozen=True)
class Bundle:
    folder: Path
    parts: HostParts
    weights: str
    buckets: Mapping[GraphKind, tuple[int, ...]]  # smallest first
    look: Look | None  # a bundle has either this graph or text graphs
    embed: Embeddings
    pad_token_id: int
    rope: Rope
    tower: Tower
    checksums: Mapping[str, tuple[int, str]]
    reference: Reference | None

    def verify(self, prefix: str = "", *, every_byte: bool = False) -> None:
        """Compare the files under `prefix` with their checksums; big ones by size alone unless
        `every_byte`."""
        _verify(self.folder, self.checksums, prefix, every_byte)


def is_bundle(folder: Path) -> bool:
    return (folder / BUNDLE_CONFIG).exists()


def is_complete_bundle(folder: Path) -> bool:
    """Whether every file that loading needs is there; an interrupted download leaves gaps."""
    try:
        with reading_json(folder / BUNDLE_CONFIG) as config:
            graphs, tables = _graph_names(_buckets(config)), _table_names(config)
    except CheckpointError:
        return False
    return all((folder / name).exists() for name in tables) and all(
        _is_whole(graph_path(folder, name)) for name in graphs
    )


def graph_path(folder: Path, name: str) -> Path:
    compiled = folder / f"{name}{COMPILED}"
    return compiled if compiled.is_dir() else folder / f"{name}{PACKAGE}"


def read_host_parts(folder: Path) -> HostParts:
    """This needs only `BUNDLE_HOST_FILES`."""
    folder = folder.absolute()
    path = folder / BUNDLE_CONFIG
    with reading_json(path) as config:
        ours = config.get(BUNDLE_KEY, {})
        if (version := _version(config)) > FORMAT_VERSION:
            raise CheckpointError(f"{folder} is in bundle format {version}; upgrade d3-apple")
        _require_known_pixels(config, path)
        for name in (TOKENIZER, READOUT_TABLE):
            _verify(folder, _checksums(ours), name, every_byte=False)
        weights = _weights(ours)
        return HostParts(
            name=str(config["model_name"]),
            decision=_decision(config, ours, path),
            readout=np.array(_table(folder / READOUT_TABLE, MAX_OPTIONS, config["hidden_size"])),
            tokenizer_path=require_file(folder / TOKENIZER),
            added_tokens={name: int(id_) for name, id_ in ours.get("added_tokens", {}).items()},
            vocab_size=config["vocab_size"],
            rules=convert(_since_2(config, "rules") or {}, dict[str, dict[str, Any]]),
            quantization="none" if weights.startswith("fp") else weights,
        )


def open_bundle(folder: Path) -> Bundle:
    # Graphs load lazily, by when the working directory may be another.
    folder = folder.absolute()
    parts = read_host_parts(folder)
    with reading_json(folder / BUNDLE_CONFIG) as config:
        ours, buckets = config.get(BUNDLE_KEY, {}), _buckets(config)
        for name in _graph_names(buckets):
            if not graph_path(folder, name).is_dir():
                raise CheckpointError(f"{graph_path(folder, name)} is missing; {REMAKE}")
        checksums = _checksums(ours)
        for name in _table_names(config):
            if name not in BUNDLE_HOST_FILES:
                _verify(folder, checksums, name, every_byte=False)
        if config["pad_token_id"] not in range(parts.vocab_size):
            raise ValueError("pad_token_id is outside the vocabulary")
        return Bundle(
            folder=folder,
            parts=parts,
            weights=_weights(ours),
            buckets=buckets,
            look=_look(config),
            embed=_embeddings(config, folder),
            pad_token_id=int(config["pad_token_id"]),
            rope=convert(config["rope"], Rope, strict=False),
            tower=_tower(config["vision"], folder),
            checksums=checksums,
            reference=_reference(config, buckets) if "reference" in ours else None,
        )


def _weights(ours: Mapping[str, Any]) -> str:
    return str(ours.get("weights", "int8"))


def _checksums(ours: Mapping[str, Any]) -> dict[str, tuple[int, str]]:
    listed = ours.get("checksums", {}).items()
    return {name: (int(entry["bytes"]), str(entry["sha256"])) for name, entry in listed}


def _version(config: Mapping[str, Any]) -> Any:
    return config[BUNDLE_KEY]["format_version"] if BUNDLE_KEY in config else 1


def _since_2(config: Mapping[str, Any], key: str) -> Any:
    """A key of format 2, which is one of the unknown keys to ignore in format 1."""
    return config[BUNDLE_KEY].get(key) if _version(config) > 1 else None


def _look(config: Mapping[str, Any]) -> Look | None:
    given = _since_2(config, "look")
    return None if given is None else convert(given, Look)


def _table_names(config: Mapping[str, Any]) -> tuple[str, ...]:
    embeddings = (INT8_TABLE, SCALE_TABLE) if _version(config) > 1 else (EMBEDDING_TABLE,)
    return TOKENIZER, *embeddings, POSITION_TABLE, READOUT_TABLE


def _embeddings(config: Mapping[str, Any], folder: Path) -> Embeddings:
    rows, width, ids = config["vocab_size"], config["hidden_size"], None
    if _version(config) <= 1:
        return Embeddings(_table(folder / EMBEDDING_TABLE, rows, width))
    if (kept := _since_2(config, "embedding_ids")) is not None:
        if not _are_ids(kept, config) or kept != sorted(set(kept)):
            raise ValueError("embedding_ids are not ascending token ids")
        rows, ids = len(kept), np.array(kept, np.int32)
    table = _table(folder / INT8_TABLE, rows, width)
    return Embeddings(table, _table(folder / SCALE_TABLE, rows, 1), ids)


def _are_ids(ids: Sequence[object], config: Mapping[str, Any], most: float = math.inf) -> bool:
    known = all(type(id_) is int and 0 <= id_ < config["vocab_size"] for id_ in ids)
    return known and 0 < len(ids) <= most


def _buckets(config: Mapping[str, Any]) -> dict[GraphKind, tuple[int, ...]]:
    buckets: dict[GraphKind, tuple[int, ...]] = {}
    if look := _look(config):
        buckets["look"] = (look.tokens,)
    else:
        buckets["text"] = tuple(sorted(config["text_buckets"]))
    buckets["vision"] = tuple(sorted(config["vision_buckets"]))
    for kind, sizes in buckets.items():
        step = MERGE**2 if kind == "vision" else 1
        if not sizes or any(type(size) is not int or size < 1 or size % step for size in sizes):
            raise ValueError(f"{kind}_buckets is {list(sizes)}")
    return buckets


def _graph_names(buckets: Mapping[GraphKind, tuple[int, ...]]) -> list[str]:
    return [graph_name(kind, size) for kind, sizes in buckets.items() for size in sizes]


def _is_whole(graph: Path) -> bool:
    if graph.suffix == COMPILED:
        needed = ["coremldata.bin", "model.mil", "weights/weight.bin"]
    else:
        data = "Data/com.apple.CoreML"
        needed = ["Manifest.json", f"{data}/model.mlmodel", f"{data}/weights/weight.bin"]
    return all((graph / name).exists() for name in needed)


def _require_known_pixels(config: Mapping[str, Any], path: Path) -> None:
    for section, fixed in (("vision", PATCH_GEOMETRY), ("image", PIXEL_SCALING)):
        for key, value in fixed.items():
            given = config.get(section, {}).get(key, value)
            if not np.allclose(given, value):
                raise CheckpointError(
                    f"{path} sets {section}.{key} to {given!r}; only {value!r} is known"
                )


def _decision(config: Mapping[str, Any], ours: Mapping[str, Any], path: Path) -> Decision:
    mode = ours.get("attention_mode", BUNDLE_MODES[0])
    if mode not in BUNDLE_MODES:
        raise CheckpointError(f"{path} sets attention_mode to {mode!r}, which no graph can express")
    given = {key: config[key] for key in ("codes", "temperature") if key in config}
    given |= {"attention_mode": mode, "max_length": ours.get("max_length") or None}
    return convert(given, Decision, strict=False)


def _tower(given: Mapping[str, Any], folder: Path) -> Tower:
    width, heads, places = (
        given[key] for key in ("hidden_size", "num_heads", "num_position_embeddings")
    )
    if heads < 1 or width % heads or math.isqrt(places) ** 2 != places:
        raise ValueError("the sizes under vision do not fit together")
    table = _table(folder / POSITION_TABLE, places, width)
    return Tower(width // heads, float(given.get("rope_theta", 10_000)), table)


def _reference(
    config: Mapping[str, Any], buckets: Mapping[GraphKind, tuple[int, ...]]
) -> Reference:
    given, width = config[BUNDLE_KEY]["reference"], config["hidden_size"]
    rows, columns = map(int, given["vision"]["grid"])
    if look := _look(config):
        ids, suffixes = given["look"]["prefix_ids"], given["look"]["suffix_ids"]
        fits = (
            _are_ids(ids, config, look.prefix_tokens)
            and 0 < len(suffixes) <= look.questions
            and all(_are_ids(suffix, config, look.suffix_tokens) for suffix in suffixes)
        )
    else:
        ids, suffixes = given["text"]["token_ids"], []
        fits = _are_ids(ids, config, buckets["text"][0])
    shapes = {
        "text": (1, width),
        "look": (len(suffixes), width),
        "vision": (1, rows * columns * width),
    }
    outputs = {kind: np.array(given[kind]["output"], np.float32) for kind in buckets}
    if not (
        fits
        and rows > 0
        and 0 < MERGE**2 * rows * columns <= buckets["vision"][0]
        and all(outputs[kind].shape == (math.prod(shapes[kind]),) for kind in buckets)
    ):
        raise ValueError("its reference does not fit its graphs")
    return Reference(
        token_ids=np.array(ids, np.int32),
        suffixes=[np.array(suffix, np.int32) for suffix in suffixes],
        grid=(rows, columns),
        patch_values=np.array(given["vision"]["values"], np.float32),
        expected={
            kind: Expected(outputs[kind].reshape(shapes[kind]), float(given[kind]["tolerance"]))
            for kind in buckets
        },
    )


def _table(path: Path, rows: int, columns: int) -> NDArray[Any]:
    dtype = np.dtype(_TABLE_TYPES[path.suffix])
    found, needed = require_file(path).stat().st_size, rows * columns * dtype.itemsize
    if found != needed:
        raise CheckpointError(f"{path} has {found:,} bytes, not {needed:,}; {REMAKE}")
    return np.asarray(np.memmap(path, dtype, "r", shape=(rows, columns)))


def _verify(
    folder: Path, checksums: Mapping[str, tuple[int, str]], prefix: str, every_byte: bool
) -> None:
    for name, (size, digest) in checksums.items():
        top = Path(name.partition("/")[0])
        stood_in_for = top.suffix == PACKAGE and not (folder / top).exists()
        if stood_in_for or not name.startswith(prefix):
            continue
        path = folder / name
        if not path.exists():
            raise CheckpointError(f"{path} is missing; {REMAKE}")
        resized = require_file(path).stat().st_size != size
        if resized or ((every_byte or size <= _ALWAYS_HASHED) and sha256(path) != digest):
            raise CheckpointError(f"{path} differs from what {BUNDLE_CONFIG} lists; {REMAKE}")
