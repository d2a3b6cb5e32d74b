"""`MODEL_MANIFEST.json`: the size and digest of each file, as its publisher made it."""

import hashlib
from pathlib import Path

from .._core.errors import CheckpointError
from .documents import REFETCH, reading_json, require_file
from .layouts import INDEX
from .shapes import MLX_PREFIXES

MANIFEST = "MODEL_MANIFEST.json"
SCHEMA = "d3-package-manifest/1"
_ALWAYS_HASHED = 64 * 2**20
_MODEL_SUFFIXES = (".json", ".safetensors", ".py")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describes(folder: Path) -> bool:
    """Whether the folder has a manifest of its own. mlx-vlm copies its source's, and writes an
    index that this cannot list."""
    if not (folder / MANIFEST).exists():
        return False
    if not _is_indexed_by_mlx_vlm(folder):
        return True
    with reading_json(folder / MANIFEST) as manifest:
        return bool(manifest["files_sha256"].get(INDEX) == sha256(folder / INDEX))


def verify(folder: Path, *, every_byte: bool = False) -> None:
    """Compare the model's files with the manifest, if there is one. Big files go by size alone
    unless `every_byte`. Files that are absent are left to whoever needs them."""
    if not describes(folder):
        return
    with reading_json(folder / MANIFEST) as manifest:
        if manifest["schema"] != SCHEMA:
            raise ValueError(f"its schema is {manifest['schema']!r}, not {SCHEMA!r}")
        for name, digest in manifest["files_sha256"].items():
            path = folder / name
            if path.name != name or path.suffix not in _MODEL_SUFFIXES or not path.exists():
                continue
            size = require_file(path).stat().st_size
            resized = size != manifest.get("files_bytes", {}).get(name, size)
            if resized or ((every_byte or size <= _ALWAYS_HASHED) and sha256(path) != digest):
                raise CheckpointError(
                    f"{path} differs from what {MANIFEST} lists; {REFETCH}, "
                    "or delete the manifest if you changed the file on purpose"
                )


def model_name(folder: Path) -> str | None:
    if not (folder / MANIFEST).exists():
        return None
    with reading_json(folder / MANIFEST) as manifest:
        return str(manifest.get("model_name") or "") or None


def _is_indexed_by_mlx_vlm(folder: Path) -> bool:
    """Or by a tool that saves as it does. The index of our own bundles gives no size."""
    if not (folder / INDEX).exists():
        return False
    with reading_json(folder / INDEX) as index:
        prefixes = tuple(MLX_PREFIXES.values())
        renamed = any(name.startswith(prefixes) for name in index["weight_map"])
        return renamed and "total_size" in (index.get("metadata") or ())
