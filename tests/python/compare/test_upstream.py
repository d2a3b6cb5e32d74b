"""The checkpoint's own code: its runtime as a target, and its template as a check on ours."""

import json
import sys
from pathlib import Path

import pytest

from d3_apple import _sample
from support.serving import ONE
from support.snapshot import with_prompt_code

TRUST = "--trust-remote-code"
STAND_IN = (Path(__file__).parent / "runtime_stand_in.py").read_text()


@pytest.fixture
def snapshot(tiny, tmp_path):
    folder = with_prompt_code(tiny(), tmp_path / "snapshot")
    with (folder / "d3_runtime.py").open("a") as runtime:
        runtime.write(STAND_IN)
    (folder / "d3_fast.py").write_text("EXTRA_TOKENS = []")
    return folder


def upstream(folder):
    return f"{folder},backend=upstream,dtype=float32"


def test_we_agree_with_the_runtime_on_the_built_in_requests(compare, snapshot):
    files, path = set(snapshot.iterdir()), list(sys.path)
    result = compare(upstream(snapshot), f"{snapshot},dtype=float32", TRUST)
    assert (result["agree"], result["tolerance"], len(result["kinds"])) == (True, 1e-4, 3)
    assert result["prompts"] == {"compared": 40, "unlike": [], "misworded": []}
    assert (result["warnings"], result["reference"]["splits_differently"]) == ([], False)
    assert (set(snapshot.iterdir()), sys.path) == (files, path)
    assert not {"d3_runtime", "d3_format", "d3_fast"} & set(sys.modules)


def test_the_runtime_gives_its_layers_in_its_own_precision(compare, snapshot, tiny, requests):
    result = compare(f"{snapshot},backend=upstream", tiny("causal"), TRUST, *requests)
    assert (result["reference"]["precision"], result["tolerance"]) == ("bfloat16", 0.04)
    assert {found["first_layer"] for found in result["layers"].values()} == {1}


def test_other_tokens_fail_even_when_the_answers_agree(compare, snapshot, tiny, requests, tmp_path):
    (snapshot / "d3_fast.py").write_text("EXTRA_TOKENS = [0]")
    path = tmp_path / "upstream.json"
    live = compare(upstream(snapshot), tiny(), TRUST, "--record", path, *requests)
    assert live["faults"] == ["the prompts are not those of the checkpoint's own code"]
    assert len(live["prompts"]["unlike"]) == 4
    assert compare(path, tiny(), *requests)["faults"] == live["faults"]


def test_a_transformers_that_splits_differently_is_named_now_and_in_its_recording(
    d3, compare, snapshot, tiny, tmp_path, monkeypatch
):
    """Its version stays the pinned one's, so only its behaviour can tell."""
    from transformers import Qwen3_5Tokenizer

    monkeypatch.setattr("support.oracle.Qwen2Tokenizer", Qwen3_5Tokenizer)
    (snapshot / "d3_fast.py").write_text("EXTRA_TOKENS = [0]")  # The tiny vocabulary joins no Thai.
    (requests := tmp_path / "thai.json").write_text(json.dumps({"state": "สวัสดี", "questions": ONE}))
    path, words = tmp_path / "upstream.json", "which splits text such as Thai differently"
    recorded = d3("compare", upstream(snapshot), TRUST, "--record", path, "--requests", requests)
    assert (recorded.status, words in recorded.err) == (0, True)
    assert words in d3("compare", tiny(), path, "--requests", requests).out
    result = compare(path, tiny(), "--requests", requests)
    assert words in result["warnings"][0]
    assert "splits text differently from 5.17.0" in result["faults"][0]

    older = json.loads(path.read_text())
    del older["source"]["transformers"], older["source"]["splits_differently"]
    path.write_text(json.dumps(older))
    (warning,) = compare(path, tiny(), "--requests", requests)["warnings"]
    assert warning.startswith("the recording does not say whether")


def test_what_the_runtime_refuses_is_listed(d3, snapshot, tmp_path):
    path = tmp_path / "clip.yaml"
    path.write_text(f"questions: {{q: {{type: noul}}}}\nvideos: ['{_sample.DEMO_VIDEO}']")
    done = d3("compare", upstream(snapshot), snapshot, TRUST, "--requests", path)
    assert done.status == 1
    assert "line 1, q, by the reference: video inputs are not available" in done.out


def test_another_template_is_shown_but_only_with_trust(compare, tiny, requests, tmp_path):
    folder = with_prompt_code(tiny(), tmp_path / "newer", heading="Context:")
    assert compare(folder, folder, *requests)["prompts"]["misworded"] is None
    result = compare(folder, folder, TRUST, *requests)
    assert (result["agree"], len(result["prompts"]["misworded"])) == (False, 4)
    assert result["prompts"]["misworded"][-1].startswith("line 2, late: 'State:\\n(empty)")
    assert "for the checkpoint's 'Context:" in result["prompts"]["misworded"][-1]


def test_no_code_runs_without_trust(compare, refusal, snapshot, requests, tmp_path):
    (snapshot / "d3_format.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    assert TRUST in refusal(upstream(snapshot), snapshot, *requests)
    assert compare(snapshot, snapshot, *requests)["agree"]
    assert not (tmp_path / "ran").exists()


def test_a_runtime_that_cannot_load_gets_one_line(refusal, tiny, tmp_path):
    assert "needs a published checkpoint" in refusal(upstream(tiny()), "sample", TRUST)
    folder = with_prompt_code(tiny(), tmp_path / "bare")
    assert "runtime failed: AttributeError" in refusal(upstream(folder), "sample", TRUST)
    with (folder / "d3_runtime.py").open("a") as runtime:
        runtime.write("D3.from_pretrained = lambda folder: D3()")
    assert "pip install torch torchvision" in refusal(upstream(folder), "sample", TRUST)
