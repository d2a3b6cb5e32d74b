import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from support.editing import editing_json

VERSION_1 = Path(__file__).parent / "version_1.json"


@pytest.fixture
def recording(d3, tiny, requests, tmp_path):
    path = tmp_path / "recording.json"
    done = d3("compare", f"{tiny()},dtype=float32", "--record", path, *requests, "--json")
    assert (done.status, json.loads(done.out)["answers"]) == (0, 4)
    return path


def test_a_version_1_recording_of_the_built_in_requests_still_serves(compare, tiny):
    """This also holds the built-in requests still. Never record the file again."""
    result = compare(VERSION_1, f"{tiny()},dtype=float32")
    assert result["reference"]["precision"] == "float32"
    assert (result["agree"], result["prompts"]["compared"]) == (True, 40)


def test_a_recording_stands_in_for_its_model(compare, tiny, recording, requests):
    same = compare(recording, f"{tiny()},dtype=float32", *requests)
    assert (same["agree"], same["tolerance"]) == (True, 1e-4)
    other = compare(f"{tiny('causal')},dtype=float32", recording, *requests)
    assert (other["agree"], other["layers"]) == (False, {})
    assert "crushed" not in recording.read_text()


def test_a_tilde_means_the_same_in_record_as_in_a_target(d3, tiny, requests, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert d3("compare", tiny(), "--record=~/kept.json", *requests).status == 0
    assert (tmp_path / "kept.json").exists()


def test_the_reference_can_be_recorded_while_it_is_compared(compare, tiny, requests, tmp_path):
    path = tmp_path / "new" / "both.json"
    live = compare(tiny(), tiny("causal"), "--record", path, *requests)
    assert compare(path, tiny("causal"), *requests)["kinds"] == live["kinds"]


def test_requests_are_known_by_content_and_not_by_place(compare, recording, requests, tmp_path):
    (moved := tmp_path / "moved").mkdir()
    shutil.move(tmp_path / "noise.png", moved)
    (moved / "one.json").write_text(requests[1].read_text().splitlines()[1])
    result = compare(recording, recording, "--requests", moved / "one.json")
    assert (result["agree"], list(result["kinds"])) == (True, ["pictures"])


@pytest.mark.parametrize("change", ["state", "order of options", "picture", "all"])
def test_other_requests_are_refused(refusal, recording, requests, tmp_path, change):
    first, second = map(json.loads, requests[1].read_text().splitlines())
    if change == "state":
        first["state"]["order"] += 1
    elif change == "order of options":
        team = first["questions"]["team"]
        team["criteria"] = dict(reversed(team["criteria"].items()))
    elif change == "picture":
        Image.new("RGB", (256, 256)).save(tmp_path / "noise.png")
    requests[1].write_text(json.dumps([first, second]))
    given = () if change == "all" else requests
    assert "was recorded from other requests" in refusal("sample", recording, *given)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file.update(format_version=2), "format 2; upgrade d3-apple"),
        (lambda file: file.pop("format"), "is not a recording"),
        (lambda file: file.pop("source"), "is damaged"),
        (lambda file: file["requests"][0]["probabilities"].pop("late"), "is damaged"),
        (lambda file: file["requests"][1]["probabilities"]["late"].update(true="1"), "is damaged"),
        (
            lambda file: file["requests"][1]["probabilities"]["late"].update(true=float("nan")),
            "is damaged",
        ),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(refusal, recording, requests, edit, message):
    with editing_json(recording) as document:
        edit(document)
    assert message in refusal(recording, "sample", *requests)


def test_recording_replaces_only_a_recording_that_is_not_in_use(d3, refusal, recording, requests):
    before = requests[1].read_text(), recording.read_text()
    assert "is not a recording" in refusal("sample", "--record", requests[1], *requests)
    assert "one of the targets" in refusal("sample", recording, "--record", recording, *requests)
    assert (requests[1].read_text(), recording.read_text()) == before
    assert d3("compare", "sample", "--record", recording, *requests).status == 0
    assert json.loads(recording.read_text())["source"]["model"] == "sample"


def test_a_recording_with_refusals_is_kept_but_fails(d3, tmp_path, requests):
    path = tmp_path / "short.json"
    done = d3("compare", "sample", "--record", path, "--limit", "prompt_tokens=20", *requests)
    assert (done.status, path.exists()) == (1, True)
    assert "it refused 4 of the questions" in done.err
