"""Compiled graphs, kept at lasting paths: Core ML ties its own device cache to the path."""

import fcntl
import hashlib
import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

from ..._checkpoints.coreml_bundle import COMPILED
from ..._core.files import cache_folder


def compiled_once(graph: Path, compile_model: Callable[[str, str], object]) -> Path:
    """A `.mlmodelc` for `graph` that holds no symbolic link, made only if the graph is new."""
    files = sorted(path for path in graph.rglob("*") if path.is_file())
    linked = graph.is_symlink() or any(path.is_symlink() for path in files)
    if graph.suffix == COMPILED and not linked:
        return graph
    stamps = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    home = cache_folder() / "coreml" / f"{graph.stem}-{_digest(graph)}"
    target = home / f"{_digest((stamps, platform.mac_ver()[0]))}{COMPILED}"
    if target.exists():
        return target
    home.mkdir(parents=True, exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another process may be compiling the same graph
        if not target.exists():
            _empty(home)  # of earlier versions, and of whatever a crash left
            try:
                source = _without_links(graph, home / graph.name) if linked else graph
                if graph.suffix != COMPILED:
                    compile_model(str(source), str(draft := home / f"draft{COMPILED}"))
                    source = draft
                source.rename(target)
            finally:
                _empty(home, but=target)
    return target


def _without_links(graph: Path, copy: Path) -> Path:
    # The Hub's cache is made of symbolic links, which Core ML is reported not to follow.
    def place(source: str, destination: str) -> None:
        try:
            os.link(os.path.realpath(source), destination)
        except OSError:  # another volume
            shutil.copyfile(source, destination)

    return Path(shutil.copytree(graph, copy, copy_function=place))


def _empty(folder: Path, but: Path | None = None) -> None:
    for entry in folder.iterdir():
        if entry != but:
            shutil.rmtree(entry, ignore_errors=True)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
