import json
import os
import socket
import sys
from pathlib import Path

import pytest
from huggingface_hub import constants, snapshot_download
from huggingface_hub.utils import enable_progress_bars

import d3_apple
from d3_apple import CheckpointError
from d3_apple._checkpoints import manifest
from d3_apple._checkpoints.catalog import CATALOG, find_release
from d3_apple._checkpoints.hub import locate
from support.hub import with_manifest

EDGE = find_release("d3-edge")
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture
def weights(files):
    """The name of a file that later loads check by size alone."""
    name = max(files, key=lambda name: len(files[name]))
    assert name.startswith("model")
    assert len(files[name]) > manifest._ALWAYS_HASHED
    return name


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def the_complaint(finished):
    """The one line of a failure, beside the line that says a download began."""
    [line] = [line for line in finished.err.splitlines() if not line.startswith("d3: downloading")]
    assert (finished.status, finished.out) == (1, "")
    return line


def test_first_use_downloads_the_pinned_commit_and_later_use_asks_nothing(hub, files, tiny_model):
    questions = {"q": {"type": "noul"}}
    with d3_apple.load("d3-edge", dtype="float32") as model:
        answers = model.system_one("hello", questions)["answers"]
    assert answers == tiny_model.system_one("hello", questions)["answers"]
    assert sorted(hub.sent) == sorted(files)
    assert all(EDGE.revision in path for path in hub.requests)
    hub.requests.clear()
    d3_apple.load("d3-edge").close()
    assert hub.requests == []


@pytest.mark.parametrize("release", CATALOG, ids=lambda release: release.name)
def test_every_size_asks_for_its_pin(hub, d3, release):
    hub.refusal = (404,)
    d3("pull", release.name)
    revision = release.revision or "main"
    assert hub.requests == [f"/{release.repo}/resolve/{revision}/decision_config.json"]


def test_pull_prints_the_folder_and_models_then_lists_it(hub, d3):
    assert not any(row["cached"] for row in json.loads(d3("models", "--json").out)["models"])
    assert hub.requests == []
    pulled = d3("pull")
    assert pulled.status == 0
    assert "every byte matches" in pulled.err
    hub.requests.clear()
    assert json.loads(d3("pull", "--model", "d3-edge", "--json").out) == {
        "model": EDGE.repo,
        "revision": EDGE.revision,
        "path": pulled.out.strip(),
        "verified": True,
    }
    rows = json.loads(d3("models", "--json").out)["models"]
    assert {row["name"]: row["path"] for row in rows if row["cached"]} == {
        "d3-edge": pulled.out.strip()
    }
    assert d3("models").out.splitlines()[1].split() == [
        *("d3-edge", "0.59", "B", "1.2", "GB", "18d61df7", "yes")
    ]
    assert hub.requests == []


def test_a_terminal_gets_one_bar_which_is_wiped_at_the_end(d3, monkeypatch):
    enable_progress_bars()  # the PyTorch baseline turns them off for the whole process
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, last = d3("pull").err.removesuffix("\n").split("\n")
    bar, _, message = last.rpartition("\r")
    assert "B/s" in bar
    assert message.startswith(f"d3: {EDGE.repo} is ready")


def test_a_branch_moves_on_pull_and_not_on_load(hub, d3, files):
    hub.publish("someone/tuned", "a" * 40, files)
    assert locate("someone/tuned").name == "a" * 40
    hub.publish("someone/tuned", "b" * 40, files)
    hub.requests.clear()
    assert (locate("someone/tuned").name, hub.requests) == ("a" * 40, [])
    assert json.loads(d3("pull", "someone/tuned", "--json").out)["revision"] == "b" * 40
    assert json.loads(d3("pull", "--revision", "main", "--json").out)["revision"] == "f" * 40


def test_a_dropped_connection_is_mended_without_chatter(hub, d3, files, weights, caplog):
    hub.drops[weights] = 2
    pulled = d3("pull")
    assert Path(pulled.out.strip(), weights).read_bytes() == files[weights]
    assert (len(pulled.err.splitlines()), caplog.records) == (2, [])


@pytest.mark.parametrize("lost", ["weights", "MODEL_MANIFEST.json", "d3_format.py"])
def test_an_interrupted_download_is_never_taken_as_complete(hub, d3, files, weights, lost):
    lost = weights if lost == "weights" else lost
    hub.drops[lost] = 100
    assert "run d3 pull again" in the_complaint(d3("pull"))
    assert not json.loads(d3("models", "--json").out)["models"][0]["cached"]
    fetched = set(hub.sent) - {lost}
    hub.drops.clear()
    hub.sent.clear()
    assert (locate("d3-edge") / lost).read_bytes() == files[lost]
    assert lost in hub.sent
    assert not fetched & set(hub.sent)


def test_a_file_that_failed_its_check_stays_refused_until_fetched_again(hub, d3, files, weights):
    hub.publish(EDGE.repo, EDGE.revision, {**files, weights: flipped(files[weights])})
    assert "d3 pull MODEL --force" in the_complaint(d3("pull"))
    with pytest.raises(CheckpointError, match=f"{weights} differs"):
        d3_apple.load("d3-edge")
    hub.publish(EDGE.repo, EDGE.revision, files)
    assert d3("pull", "--force").status == 0
    d3_apple.load("d3-edge").close()


def test_a_cache_that_was_never_checked_is_checked_on_load(hub, files, weights):
    hub.publish(EDGE.repo, EDGE.revision, {**files, weights: flipped(files[weights])})
    snapshot_download(EDGE.repo, revision=EDGE.revision)
    with pytest.raises(CheckpointError, match=f"{weights} differs"):
        locate("d3-edge")


def test_big_files_are_hashed_once_and_again_only_when_touched(files, weights, monkeypatch):
    path = locate("d3-edge") / weights
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "sha256", pytest.fail)
        locate("d3-edge")
    path.write_bytes(flipped(files[weights]))
    with pytest.raises(CheckpointError, match="differs"):
        locate("d3-edge")


def test_pull_finds_damage_that_left_no_trace(d3, files, weights):
    path = locate("d3-edge") / weights
    before = path.stat()
    path.write_bytes(flipped(files[weights]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "differs" in the_complaint(d3("pull"))
    assert "differs" in the_complaint(d3("pull", path.parent))
    with pytest.raises(CheckpointError, match="differs"):
        locate("d3-edge")
    assert d3("pull", "--force").status == 0
    assert path.read_bytes() == files[weights]


def test_force_mends_a_file_that_is_no_longer_a_link(d3, files):
    folder = locate("d3-edge")
    (folder / "config.json").unlink()
    for name in ("config.json", "notes.txt"):
        (folder / name).write_text("edited")
    assert d3("pull", "--force").status == 0
    assert (folder / "config.json").read_bytes() == files["config.json"]
    assert (folder / "notes.txt").read_text() == "edited"


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(("content", "words"), [(POINTER, "Git LFS pointer"), (b"x", "--force")])
def test_a_pointer_or_a_stump_is_named(hub, d3, files, weights, has_manifest, content, words):
    served = {**files, weights: content}
    if not has_manifest:
        del served[manifest.MANIFEST]
    hub.publish(EDGE.repo, EDGE.revision, served)
    complaint = the_complaint(d3("pull"))
    assert weights in complaint
    assert words in complaint


@pytest.mark.parametrize(
    ("refusal", "remedy"),
    [
        ((404, "RepoNotFound"), "check the name"),
        ((404,), "check the name"),
        ((404, "RevisionNotFound"), "--revision"),
        ((401,), "hf auth login"),
        ((403, "GatedRepo"), "accept its terms"),
        ((429,), "answered 429; run d3 pull again later"),
        ((500,), "answered 500; run d3 pull again later"),
    ],
)
def test_a_refusal_takes_one_request_and_one_line(hub, d3, refusal, remedy):
    hub.refusal = refusal
    finished = d3("ask", "--state", "x", "--noul", "Is it?")
    assert remedy in the_complaint(finished)
    assert len(hub.requests) == len(finished.err.splitlines()) == 1


@pytest.mark.parametrize("listening", [False, True], ids=["unreachable", "silent"])
def test_a_hub_that_does_not_answer(d3, point_at, monkeypatch, listening):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        point_at(f"http://127.0.0.1:{port.getsockname()[1]}")
        assert "the connection to the Hub failed" in the_complaint(d3("pull"))


def test_offline_mode_uses_the_cache_or_says_why_not(hub, d3, monkeypatch):
    d3("pull")
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert d3("pull").status == 0
    assert "HF_HUB_OFFLINE is set" in the_complaint(d3("pull", "d3-lite"))
    assert "HF_HUB_OFFLINE is set" in the_complaint(d3("pull", "--force"))
    assert hub.requests == []


def test_another_kind_of_model_is_refused_before_its_weights_come(hub, d3):
    hub.publish("someone/chat", "a" * 40, with_manifest({"model.safetensors": b"big"}))
    assert "not a d3 model" in the_complaint(d3("pull", "someone/chat"))
    assert hub.sent == []


def test_a_cache_that_cannot_be_written_names_the_setting(d3, tmp_path):
    (tmp_path / "hf").write_text("a file where the folder should be")
    assert "set HF_HOME" in the_complaint(d3("pull"))


def test_a_model_too_big_for_memory_is_not_downloaded(hub, d3, monkeypatch):
    monkeypatch.setattr("d3_apple._backends.memory.physical_memory", lambda: 8 * 10**9)
    assert "GB of memory" in the_complaint(
        d3("ask", "-m", "d3", "--state", "x", "--noul", "Is it?")
    )
    assert hub.requests == []
