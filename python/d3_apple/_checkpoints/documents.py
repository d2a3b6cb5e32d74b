"""Reading a checkpoint's files, with errors that name the file and the remedy."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import MsgspecError

from .._core.errors import CheckpointError

REFETCH = "fetch it again (for a Hub model: d3 pull MODEL --force)"
_LFS_POINTER = b"version https://git-lfs"


def require_file(path: Path) -> Path:
    """`path`, once it is known to hold content and not a pointer to content."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except FileNotFoundError:
        raise CheckpointError(f"{path} is missing; {REFETCH}") from None
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}") from None
    if start == _LFS_POINTER:
        raise CheckpointError(
            f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder"
        )
    return path


def damaged(path: Path, reason: object) -> CheckpointError:
    return CheckpointError(f"{path} is damaged ({reason}); {REFETCH}")


def unrelated(converted: Path, snapshot: Path, parts: str) -> CheckpointError:
    return CheckpointError(
        f"the weights in {converted} were not converted from {snapshot}: their {parts} differ; "
        "use the snapshot that they came from, or convert again with d3 convert mlx"
    )


@contextmanager
def reading_json(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the JSON object in `path`. A missing or ill-typed key in the block names the file."""
    try:
        document = json.loads(require_file(path).read_bytes())
        if not isinstance(document, dict):
            raise TypeError("it holds no JSON object")
        yield document
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from None
    except (
        AttributeError,
        IndexError,
        RecursionError,
        TypeError,
        ValueError,
        MsgspecError,
    ) as error:
        raise damaged(path, error) from None
