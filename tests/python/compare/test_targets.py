"""Naming a target, and the targets that are not a plain checkpoint."""

import platform

import pytest

from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_apple._media import MediaOptions
from d3_apple._tools.compare import comparison
from d3_apple._tools.compare.targets import Target
from d3_convert.mlx_bundle import write_bundle
from support.serving import serving


def parse(typed):
    return Target.parse(str(typed), MediaOptions(), trusted=False)


def test_settings_follow_the_model_unless_they_are_part_of_its_name(tmp_path):
    target = parse("a,b/c, backend=coreml,compute_units=ALL,max-pixels=4096")
    assert (target.model, target.media.max_pixels) == ("a,b/c", 4096)
    assert (target.settings["backend"], target.settings["compute-units"]) == ("coreml", "ALL")
    (folder := tmp_path / "run,lr=3").mkdir()
    assert parse(f"{folder},dtype=float16").model == str(folder)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a second target, or --record"),
        (["sample,dtpye=float16"], "no setting 'dtpye'"),
        (["sample,dtype="], "with a value"),
        (["sample,dtype=float16,dtype=float32"], "dtype once"),
        (["sample,dtype=float8"], "no dtype 'float8'"),
        (["sample,max-pixels=many"], "a whole number"),
        (["sample,backend=torch"], "no backend 'torch'"),
        (["sample,api-key=secret"], "api-key cannot be set for a local model"),
        (["sample,backend=coreml-sim"], "needs a Core ML bundle"),
        (["sample", "--record", f"{__file__}/answers.json"], "cannot write in"),
        (["sampel"], "did you mean 'sample'"),
        (["absent.json"], "no recording 'absent.json'"),
        (["sample,backend=upstream"], "add --trust-remote-code"),
        (["sample,backend=upstream,dtype=float16", "--trust-remote-code"], "has the dtypes"),
        (["sample,backend=upstream", "--trust-remote-code", "--max-pixels", 4096], "other target"),
        (["sample", "--tolerance", "nan"], "from 0 to 1"),
        (["sample", "--requests", "absent.jsonl"], "cannot read absent.jsonl"),
    ],
)
def test_mistakes_are_found_before_any_model_runs(refusal, monkeypatch, arguments, message):
    monkeypatch.setattr(comparison, "run_target", None)
    assert message in refusal("sample", *arguments)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("{oops", "not JSON"),
        ('{"questions": {"q": {"type": "maybe"}}}', "question 'q': unsupported"),
        ('{"questions": {"q": {"type": "noul"}}, "images": ["gone.png"]}', "no such file"),
    ],
)
def test_a_bad_row_is_named(refusal, requests, row, message):
    requests[1].write_text(f"{requests[1].read_text()}{row}\n")
    said = refusal("sample", "sample", *requests)
    assert "line 3: " in said
    assert message in said


def test_a_server_is_a_target_and_its_key_is_not_shown(d3, refusal, tiny, tiny_model, tmp_path):
    path = tmp_path / "served.json"
    with serving(tiny_model, api_key="sesame") as url:
        assert "dtype cannot be set for a server" in refusal(tiny(), f"{url},dtype=float32")
        targets = f"{url},api-key=sesame", f"{tiny()},dtype=float32"
        done = d3("compare", *targets, "--record", path, "--tolerance", 1e-4)
    assert (done.status, f"Reference  tiny on {url}" in done.out) == (0, True), done.out
    assert "sesame" not in done.out + done.err + path.read_text()


def test_a_core_ml_bundle_is_a_target(compare, tiny, coreml_bundle, requests):
    bundle = f"{coreml_bundle(tiny())},backend=coreml-sim"
    result = compare(f"{tiny()},dtype=float32", bundle, *requests)
    assert (result["agree"], result["tolerance"]) == (True, 1e-4)
    wrong = compare(f"{tiny('causal')},dtype=float32", bundle, *requests)
    assert (wrong["agree"], wrong["layers"]) == (False, {})


def test_a_bundle_that_cannot_run_is_refused_first_in_a_targets_own_words(
    refusal, monkeypatch, tiny, coreml_bundle
):
    monkeypatch.setattr(comparison, "run_target", None)
    monkeypatch.setattr(platform, "mac_ver", lambda: ("", ("", "", ""), ""))
    assert "MODEL,backend=coreml-sim runs the same" in refusal("sample", coreml_bundle(tiny()))


def test_quantised_weights_are_not_held_to_float32(compare, tiny, requests, tmp_path):
    write_bundle(open_checkpoint(tiny()), tmp_path / "small", bits=8)
    result = compare(f"{tiny()},dtype=float32", f"{tmp_path / 'small'},dtype=float32", *requests)
    assert result["candidate"]["precision"] == "float32 with 8-bit weights"
    assert (result["agree"], result["tolerance"]) == (True, 0.04)


def test_a_question_id_cannot_act_in_the_terminal(d3, tiny, tmp_path):
    path = tmp_path / "request.json"
    path.write_text('{"questions": {"\\u001b[2J[red]": {"type": "noul"}}}')
    done = d3("compare", tiny(), tiny("causal"), "--requests", path, "--tolerance", 0)
    assert "\x1b" not in done.out
    assert "\\x1b[2J[red]" in done.out.splitlines()[-1]
