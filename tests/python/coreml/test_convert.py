"""`d3 convert coreml`: its flags, its refusals, and what it leaves behind."""

import json
import os
import shutil
import signal
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest

import d3_apple
from d3_apple._backends.coreml.sim.package import Package
from d3_apple._backends.coreml.tools import import_coremltools
from d3_apple._checkpoints.catalog import SAMPLE_FOLDER
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_apple._checkpoints.weights import Weights
from d3_apple._cli.convert import folder_name
from d3_convert import coreml
from d3_convert.coreml import Plan, write_bundle

SMALL = ("--text-buckets", "32", "--vision-buckets", "16")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_command_replaces_a_bundle_and_reports_sizes(d3, bundle, tmp_path, monkeypatch):
    output = shutil.copytree(bundle, tmp_path / "mlpackages" / "sample")
    monkeypatch.chdir(tmp_path)
    done = d3("convert", "coreml", "sample", "--preset", "camera", "--text-buckets", "48, 48")
    assert done.status == 0
    assert "d3: [3/5] writing d3_E48.mlpackage\n" in done.err
    assert list(output.parent.iterdir()) == [output]
    *files, total = (line.split() for line in done.out.splitlines())
    assert [name for _, _, name in files] == sorted(path.name for path in output.iterdir())
    size = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    assert total == [f"{size / 1e6:.2f}", "MB", "mlpackages/sample"]
    graphs = sorted(output.glob("*.mlpackage"))
    assert [path.stem for path in graphs] == ["d3_E48", "vision_P400"]
    text, vision = ({c.dtype.name for c in Package(path).constants.values()} for path in graphs)
    assert {"int8", "float16"} <= text and "float32" not in text
    assert "float32" in vision and not {"int8", "float16"} & vision


def test_json_and_what_is_carried_over_from_a_snapshot(d3, tiny, tmp_path):
    snapshot = shutil.copytree(tiny(), tmp_path / "models--me--mine" / "snapshots" / ("c" * 40))
    decision = json.loads((snapshot / "decision_config.json").read_text())
    decision |= {"temperature": 2.5, "max_length": 9000}
    (snapshot / "decision_config.json").write_text(json.dumps(decision))
    added = {"added_tokens_decoder": {"7": {"content": "<|extra|>"}}}
    (snapshot / "tokenizer_config.json").write_text(json.dumps(added))
    (output := tmp_path / "empty").mkdir()
    report = json.loads(d3("convert", "coreml", snapshot, "-o", output, "--json", *SMALL).out)
    assert (report["model"], report["path"]) == ("mine", str(output))
    assert report["bytes"]["readout.f32"] == 255 * 64 * 4
    parts = d3_apple.load(output, "coreml-sim").parts
    assert (parts.decision.temperature, parts.decision.max_length) == (2.5, 9000)
    assert parts.added_tokens["<|extra|>"] == 7
    config = json.loads((output / "coreml_config.json").read_text())
    assert config["d3_apple"]["source_revision"] == "c" * 40


@pytest.mark.parametrize(
    ("flags", "plan"),
    [
        ((), Plan((256, 640, 1536, 4096), (320, 1536, 3072), "int8")),
        (("--preset", "camera", "--weights", "fp16"), Plan((352,), (400,), "fp16")),
        (("--vision-buckets", "800,64"), Plan(vision_buckets=(64, 800))),
    ],
)
def test_flags_make_the_plan(d3, bundle, monkeypatch, flags, plan):
    plans = []
    monkeypatch.setattr(coreml, "write_bundle", lambda *given: plans.append(given[2]) or bundle)
    assert d3("convert", "coreml", "sample", *flags).status == 0
    assert plans == [plan]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--weights", "int4"), "no weights 'int4'; choose from int8, fp16, fp32"),
        (("--preset", "watch"), "choose from default, camera, phone"),
        (("--text-buckets", "256;640"), "whole numbers with commas between"),
        (("--text-buckets", ""), "whole numbers with commas between"),
        (("--text-buckets", "1,536"), "--text-buckets takes sizes from 16 to 32,768"),
        (("--vision-buckets", "100352"), "--vision-buckets takes sizes from 16 to 16,384"),
        (("--vision-buckets", "365"), "four to a token; use 368, not 365"),
    ],
)
def test_bad_flags_are_refused_before_any_download(d3, flags, message):
    done = d3("convert", "coreml", "d3-edge", *flags)
    assert (done.status != 0, done.out, done.err.count("\n")) == (True, "", 1)
    assert message in done.err


@pytest.mark.parametrize(("typed", "meant"), [("~/out", "/home/out"), ("~no-one/x", "~no-one/x")])
def test_a_tilde_is_a_home_if_there_is_one(d3, bundle, monkeypatch, typed, meant):
    folders = []
    monkeypatch.setenv("HOME", "/home")
    monkeypatch.setattr(coreml, "write_bundle", lambda *given: folders.append(given[1]) or bundle)
    assert d3("convert", "coreml", "sample", f"--output={typed}").status == 0
    assert list(map(str, folders)) == [meant]


def test_what_cannot_be_converted_is_refused_by_name(d3, tiny, bundle, tmp_path):
    for model, message in [
        (tiny("prefix_bidir"), "attention mode 'prefix_bidir', which a Core ML bundle cannot"),
        (bundle, "is a Core ML bundle already"),
    ]:
        done = d3("convert", "coreml", model, "--output", tmp_path / "out")
        assert done.status == 1 and message in done.err
    assert not list(tmp_path.iterdir())


def test_nothing_but_a_bundle_is_overwritten(d3, tiny_copy, bundle_copy, tmp_path):
    (bundle_copy / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    for output, message in [
        (tiny_copy, "exists and is not a Core ML bundle"),
        (tiny_copy / "config.json", "exists and is not a Core ML bundle"),
        (tiny_copy / "config.json" / "inside", "cannot write"),
        (bundle_copy, "would delete notes.txt"),
    ]:
        done = d3("convert", "coreml", tiny_copy, "--output", output, *SMALL)
        assert done.status == 1 and message in done.err and "writing" not in done.err
    assert contents(tmp_path) == before


def test_a_folder_that_appears_meanwhile_is_not_overwritten(tmp_path):
    def appear(step):
        (tmp_path / "out" / "work").mkdir(parents=True, exist_ok=True)

    checkpoint = open_checkpoint(SAMPLE_FOLDER)
    with pytest.raises(d3_apple.D3Error, match="is not a Core ML bundle"):
        write_bundle(checkpoint, tmp_path / "out", Plan((16,), (16,)), appear)
    assert list(contents(tmp_path)) == [tmp_path / "out", tmp_path / "out" / "work"]


@pytest.mark.parametrize(
    ("tensor", "factor", "message"),
    [
        (
            "layers.1.mlp.up_proj",
            1e5,
            r"no bundle was written, because d3_E16.mlpackage: language_model_layers_1_mlp_up_proj_"
            r"linear_\d+ \(linear\) overflows float16, .* --weights fp32",
        ),
        ("layers.1.mlp.up_proj", 1e6, "up_proj.weight holds .*, which float16 cannot; convert"),
        ("layers.0.mlp.up_proj", np.nan, "holds nan, .* the checkpoint is damaged"),
        ("layers.0.input_layernorm", np.nan, "give no usable output"),
    ],
)
def test_weights_that_do_not_fit_fail_by_name_and_harm_no_bundle(
    tiny, bundle_copy, monkeypatch, tensor, factor, message
):
    read, before = Weights.__getitem__, contents(bundle_copy.parent)
    monkeypatch.setattr(
        Weights, "__getitem__", lambda self, name: read(self, name) * (tensor not in name or factor)
    )
    with pytest.raises(d3_apple.D3Error, match=message):
        write_bundle(open_checkpoint(tiny()), bundle_copy, Plan((16,), (16,)))
    assert contents(bundle_copy.parent) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_nothing_half_made(tiny, bundle_copy, tmp_path, number):
    (scratch := tmp_path / "scratch").mkdir()
    before = contents(tmp_path)
    with subprocess.Popen(
        [sys.executable, "-m", "d3_apple", "convert", "coreml", tiny(), "--output", bundle_copy],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a background job ignores SIGINT
    ) as child:
        while "d3_E256" not in (line := child.stderr.readline()):
            assert line
        assert contents(tmp_path) != before
        assert [path.suffix for path in scratch.iterdir()] == [".partial"]
        child.send_signal(number)
        assert "Traceback" not in child.stderr.read()
    assert child.returncode == 130
    assert contents(tmp_path) == before


def test_too_little_disk_or_memory_is_found_first(d3, tiny, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    done = d3("convert", "coreml", tiny(), "--output", tmp_path / "out")
    assert "GB free; make room, or choose another --output" in done.err and "[1/" not in done.err
    monkeypatch.setattr(coreml.bundle, "physical_memory", lambda: 10**5)
    done = d3("convert", "coreml", tiny(), "--output", tmp_path / "out")
    assert "GB of memory" in done.err and "[1/" not in done.err


def test_a_missing_or_partial_coremltools_gets_its_remedy(d3, bundle, monkeypatch):
    monkeypatch.delattr(import_coremltools(), "libmodelpackage")
    assert "without its native parts" in d3("convert", "coreml", "sample").err

    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", absent)
    assert "pip install 'd3-apple[coreml]'" in d3("convert", "coreml", "sample").err
    with pytest.raises(d3_apple.BackendError, match=r"pip install 'd3-apple\[coreml\]'"):
        d3_apple.load(bundle, "coreml-sim")


@pytest.mark.parametrize(
    ("name", "folder"), [("d3-edge", "d3-edge"), ("../../x y", "x-y"), ("..", "model")]
)
def test_a_models_name_cannot_lead_out_of_the_output_folder(name, folder):
    assert folder_name(name) == folder
