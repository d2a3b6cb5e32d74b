"""Faults of the kinds that ports really have, planted in one target."""

import shutil

import pytest

from d3_apple import BackendError
from d3_apple._checkpoints.catalog import SAMPLE_FOLDER
from d3_apple._host.local import LocalModel
from support.editing import editing_tensors


def exact(model):
    return f"{model},dtype=float32"


def first_layers(result):
    return {kind: found["first_layer"] for kind, found in result["layers"].items()}


def test_a_model_agrees_with_itself_on_every_kind_of_request(compare, tiny):
    result = compare(exact(tiny()), exact(tiny()))
    assert (result["agree"], result["tolerance"]) == (True, 1e-4)
    assert first_layers(result) == {"text": None, "pictures": None, "video": None}
    counts = {kind: found["questions"] for kind, found in result["kinds"].items()}
    assert counts == {"text": 19, "pictures": 12, "video": 9}
    assert result["prompts"] == {"compared": 40, "unlike": [], "misworded": None}


def test_a_failed_request_costs_only_itself_but_is_no_agreement(
    compare, tiny, requests, monkeypatch
):
    def fail_on_images(model, prepared, run=LocalModel.run):
        if prepared.visuals:
            raise BackendError("out of memory")
        return run(model, prepared)

    monkeypatch.setattr(LocalModel, "run", fail_on_images)
    result = compare(exact(tiny()), exact(tiny()), *requests)
    assert result["faults"] == ["both targets failed on some of the requests"]
    assert (list(result["kinds"]), len(result["refused"])) == (["text"], 1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_causal_mask_shows_at_the_first_attention_layer(compare, tiny, requests, dtype):
    result = compare(exact(tiny()), f"{tiny('causal')},dtype={dtype}", *requests)
    assert first_layers(result) == {"text": 1, "pictures": 1}
    if dtype == "float32":  # in 16 bits, these few answers move by less than the tolerance
        assert not result["agree"]


@pytest.mark.parametrize(
    ("norm", "layer"),
    [("layers.0.input_layernorm", 0), ("layers.3.self_attn.q_norm", 3), ("norm", None)],
)
def test_a_missing_norm_offset_shows_in_its_layer(compare, tiny, tiny_copy, requests, norm, layer):
    with editing_tensors(tiny_copy / "model.safetensors") as tensors:
        tensors[f"language_model.{norm}.weight"] -= 1
    result = compare(exact(tiny()), exact(tiny_copy), *requests)
    assert not result["agree"]
    assert first_layers(result) == {"text": layer, "pictures": layer}
    assert len(result["layers"]["text"]["distances"]) == 5


def test_swapped_colours_change_decisions_about_media_alone(d3, tmp_path):
    swapped = shutil.copytree(SAMPLE_FOLDER, tmp_path / "swapped")
    (swapped / "MODEL_MANIFEST.json").unlink()
    with editing_tensors(swapped / "model.safetensors") as tensors:
        name = "visual.patch_embed.proj.weight"
        tensors[name] = tensors[name].flip(1)
    done = d3("compare", exact("sample"), exact(swapped))
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert done.status == 1
    assert "Candidate swapped on mlx, float32" in lines
    assert "text 19 0 0.0e+00 0.0e+00 0.0e+00" in lines
    for start in (
        "red ball, colour: red -> blue (margin 0.9",
        "arriving blue ball, colour: blue -> red (margin 0.9",
        "pictures: layer 0 is the first to diverge",
        "video: layer 0 is the first to diverge",
        "The targets differ: a probability differs by 0.9",
    ):
        assert any(line.startswith(start) for line in lines), start


def test_an_overflow_is_a_refusal_by_one_target(compare, tiny_copy, requests):
    with editing_tensors(tiny_copy / "model.safetensors") as tensors:
        tensors["language_model.layers.0.mlp.down_proj.weight"] *= 1e5
    result = compare(exact(tiny_copy), f"{tiny_copy},dtype=float16", *requests)
    assert "one target refused 4 of the questions" in result["faults"][-1]
    assert [row["reference"] for row in result["refused"]] == [None] * 4
    assert "not finite" in result["refused"][0]["candidate"]


def test_rounding_passes_in_16_bits_and_is_not_blamed_on_a_layer(compare, tiny, requests):
    targets = exact(tiny()), f"{tiny()},dtype=bfloat16", *requests
    result = compare(*targets)
    assert (result["agree"], result["tolerance"]) == (True, 0.04)
    assert first_layers(result) == {"text": None, "pictures": None}
    assert not compare(*targets, "--tolerance", "0")["agree"]


def test_fewer_pixels_show_in_the_prompts(d3, tiny, requests):
    done = d3("compare", exact(tiny()), f"{exact(tiny())},max-pixels=16384", *requests)
    assert done.status == 1
    assert "float32, at most 16,384 pixels" in done.out
    assert "pictures: the two targets' states have different shapes" in done.out
    assert "Prompts that differ:\n  line 2, late: " in done.out
