"""What a killed process leaves, the next run clears."""

import subprocess
import sys
import tempfile

import huggingface_hub
from huggingface_hub.utils import WeakFileLock

from d3_apple._checkpoints import transfer
from d3_apple._core import scratch
from d3_apple._core.files import replacing, writable_folder

KILLED = """
import os, pathlib, sys
from d3_apple._core import files, scratch
with files.replacing(pathlib.Path(sys.argv[1], "old.png")) as draft, scratch.temporary_folder():
    draft.write_text("half")
    os.kill(os.getpid(), 9)
"""


def test_a_dead_processs_drafts_go_and_a_live_ones_stay(tmp_path, monkeypatch):
    out, temporary = writable_folder(tmp_path / "out"), writable_folder(tmp_path / "tmp")
    (out / ".mine.partial").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with replacing(out / "live") as live, scratch.temporary_folder() as ours:
        live.write_text("whole")
        subprocess.run([sys.executable, "-c", KILLED, out])
        assert (len(list(out.iterdir())), len(list(temporary.iterdir()))) == (3, 2)
        with replacing(out / "new") as draft:
            draft.touch()
        scratch.clear_temporary_folders.cache_clear()
        with scratch.temporary_folder() as later:
            assert set(temporary.iterdir()) == {ours, later}
    assert sorted(path.name for path in out.iterdir()) == [".mine.partial", "live", "new"]


def test_only_this_models_abandoned_downloads_go(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    for repo, name in ("a--b", "dead"), ("a--b", "live"), ("a--c", "other"):
        (writable_folder(tmp_path / f"models--{repo}/blobs") / f"{name}.1234.incomplete").touch()
    locks = writable_folder(tmp_path / ".locks/models--a--b")
    (locks / "dead.lock").touch()
    with WeakFileLock(locks / "live.lock"):
        transfer._clear_abandoned("a/b")
    assert {path.stem for path in tmp_path.rglob("*.incomplete")} == {"live.1234", "other.1234"}
