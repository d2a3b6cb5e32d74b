"""What fits a machine: `d3 models`, and the refusals that say what would."""

import json

import pytest

import d3_apple
from d3_apple import BackendError, CheckpointError
from d3_apple._backends import memory
from d3_apple._backends.mlx import device
from d3_apple._backends.mlx.cpu.device import CPU
from d3_apple._checkpoints import hub
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_convert.mlx_bundle import write_bundle


@pytest.fixture
def machine(monkeypatch):
    """A machine that can give so many GB, has nothing cached, and says when it would download."""

    def download(*_, **__):
        raise CheckpointError("it would download")

    def machine(gb, kind=device.Metal):
        monkeypatch.setattr(memory, "physical_memory", lambda: 10**12)
        monkeypatch.setattr(kind, "usable_memory", lambda _: int(gb * 1e9))
        monkeypatch.setattr(device, "current", kind)

    monkeypatch.setattr(hub, "downloaded", lambda *_: None)
    monkeypatch.setattr(hub, "download", download)
    return machine


def refusal(model, **options):
    with pytest.raises(BackendError) as caught:
        d3_apple.load(model, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("gb", "model", "remedy"),
    [
        (
            22.9,
            "d3",
            "vllm-sr/d3-W4A16-AWQ (13.9 GB) or the bundle from d3 convert mlx d3 --bits 6",
        ),
        (17.2, "d3-ultra", "d3-ultra-INT4 (16.2 GB) or the bundle from d3 convert mlx d3-ultra"),
        (15, "d3-ultra-INT4", "; use the bundle from d3 convert mlx d3-ultra --bits 4 (14.7 GB),"),
        (11.5, "d3-flash", "; use the bundle from d3 convert mlx d3-flash --bits 8 (8.3 GB),"),
        (11.5, "d3-turbo", "GB; choose a smaller model"),
    ],
)
def test_a_refusal_names_what_would_fit(machine, gb, model, remedy):
    machine(gb)
    assert remedy in refusal(model)


def test_where_weights_are_expanded_a_refusal_says_how_to_keep_them_packed(machine):
    machine(22.9, CPU)
    assert "; give --dtype bfloat16 (13.9 GB)" in refusal("d3-W4A16-AWQ")
    assert "--bits 6 (20.7 GB), with --dtype bfloat16" in refusal("d3")
    machine(22.9)
    assert "; give --backend mlx (13.9 GB)" in refusal("d3-W4A16-AWQ", backend="mlx-vlm")


@pytest.mark.parametrize(
    "command",
    ["ask --model d3-turbo-INT4 --noul Why? --state Hi", "pull d3", "convert mlx d3 --bits 4"],
)
def test_what_needs_less_memory_than_the_original_is_not_refused(machine, d3, command):
    machine(17.2)
    assert "it would download" in d3(*command.split()).err


def test_a_checkpoint_is_judged_by_its_weights_as_they_will_be_held(machine, tiny, tmp_path):
    source = open_checkpoint(tiny())
    write_bundle(source, tmp_path / "small", bits=4)
    roomy = memory.Capacity(10**9, "bfloat16", keeps_quantized=True)
    needed = memory.require_checkpoint_fits(open_checkpoint(tmp_path / "small"), roomy)
    machine((needed + 2000) / 1e9)
    assert f"d3 convert mlx {tiny()} --bits 4" in refusal(tiny())
    assert "give --dtype bfloat16" in refusal(tmp_path / "small", dtype="float32")
    d3_apple.load(tmp_path / "small").close()


def test_models_says_what_fits_as_published_and_converted(machine, d3):
    machine(22.9)
    listed = json.loads(d3("models", "--json").out)
    rows = {row["name"]: row for row in listed["models"] + listed["quantized"]}
    assert {form: row["fits"] for form, row in rows["d3-ultra"]["memory"].items()} == {
        **{"published": False, "bits_8": False, "bits_6": True, "bits_4": True}
    }
    package = rows["d3-turbo-INT4"]
    assert (package["revision"], package["original"]) == (None, "d3-turbo")
    lines = [" ".join(line.split()) for line in d3("models").out.splitlines()]
    assert "d3 49.6 too big 26.8 too big 20.7 fits 14.7 fits" in lines
    assert "d3-turbo-INT4 26.09 B 16.6 GB unpinned no" in lines
    assert "d3-turbo-INT4 14.7 fits" in lines


def test_models_marks_what_fits_a_cpu_only_in_16_bits(machine, d3):
    machine(12, CPU)
    lines = [" ".join(line.split()) for line in d3("models").out.splitlines()]
    assert "d3-edge 1.4 fits 1.4 fits 1.4 fits 1.4 fits" in lines
    assert "d3-flash 14.8 too big 8.3 fits* 6.5 fits* 4.8 fits*" in lines
    assert "* Only with --dtype bfloat16, which is slow." in lines
