"""What we write for later use has the modes that the umask asks for, whoever made the files."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from d3_apple._backends.coreml.native import compiled_once

SMALL = {"coreml": ("--text-buckets", "32", "--vision-buckets", "16"), "mlx": ()}


@pytest.fixture(params=[0o002, 0o077], ids=oct)
def usual_modes(request):
    """Sets the umask, and is what `modes` should then find."""
    before = os.umask(request.param)
    yield {("folder", 0o777 & ~request.param), ("file", 0o666 & ~request.param)}
    os.umask(before)


def modes(folder):
    return {
        ("folder" if path.is_dir() else "file", stat.S_IMODE(path.stat().st_mode))
        for path in (folder, *folder.rglob("*"))
    }


def with_odd_modes(folder):
    (folder / "weights").mkdir(parents=True)
    (folder / "weights" / "weight.bin").touch()
    (folder / "weights" / "weight.bin").chmod(0o604)
    (folder / "weights").chmod(0o705)
    return folder


@pytest.mark.parametrize("kind", SMALL)
def test_bundles(d3, tiny_copy, tmp_path, usual_modes, kind):
    (tiny_copy / "tokenizer.json").chmod(0o404)
    assert d3("convert", kind, tiny_copy, "-o", tmp_path / "bundle", *SMALL[kind]).status == 0
    assert modes(tmp_path / "bundle") == usual_modes


def test_compiled_graphs(tmp_path, monkeypatch, usual_modes):
    monkeypatch.setenv("D3_CACHE", str(tmp_path / "cache"))
    compiled_once(with_odd_modes(tmp_path / "graph.mlpackage"), shutil.copytree)
    assert modes(tmp_path / "cache") == usual_modes


def test_a_file_that_the_cache_only_links_to_keeps_its_mode(tmp_path, monkeypatch):
    monkeypatch.setenv("D3_CACHE", str(tmp_path / "cache"))
    graph = with_odd_modes(tmp_path / "graph.mlmodelc")
    blob = (graph / "weights" / "weight.bin").rename(tmp_path / "blob")
    (graph / "weights" / "weight.bin").symlink_to(blob)
    assert (compiled_once(graph, None) / "weights" / "weight.bin").samefile(blob)
    assert stat.S_IMODE(blob.stat().st_mode) == 0o604


def test_a_disk_without_modes_still_takes_a_bundle(d3, tiny, tmp_path, monkeypatch):
    def refuse(path, mode):
        raise PermissionError(path)

    monkeypatch.setattr(Path, "chmod", refuse)
    assert d3("convert", "mlx", tiny(), "-o", tmp_path / "bundle").status == 0
