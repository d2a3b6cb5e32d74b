import functools
import json
import shutil

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import d3_apple
from d3_apple import BackendError, CheckpointError, D3Error
from d3_apple._backends import memory
from d3_apple._backends.mlx import device
from d3_apple._checkpoints import hub
from support.cases import REQUESTS
from support.editing import editing_json, editing_tensors

NORM = "language_model.norm.weight"
FILES = (
    *("config.json", "decision_config.json", "tokenizer.json"),
    *("model.safetensors", "readout.safetensors"),
)


def answers(folder):
    return d3_apple.load(folder, dtype="float32").system_one(**REQUESTS["video"])["answers"]


def refusal(folder, kind=CheckpointError, **options):
    with pytest.raises(kind) as caught:
        d3_apple.load(folder, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def shard(folder):
    tensors = load_file(folder / "model.safetensors")
    homes = {name: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, name in enumerate(tensors)}
    for file in set(homes.values()):
        save_file({name: tensors[name] for name in homes if homes[name] == file}, folder / file)
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


def test_shards_load_as_one_file_does(tiny, tiny_copy):
    shard(tiny_copy)
    assert answers(tiny_copy) == answers(tiny())
    (tiny_copy / "model-00002-of-00002.safetensors").unlink()
    assert "model-00002-of-00002.safetensors is missing" in refusal(tiny_copy)


def test_a_loaded_model_outlives_its_folder(tiny, tiny_copy):
    model = d3_apple.load(tiny_copy, dtype="float32")
    shutil.rmtree(tiny_copy)
    assert model.system_one(**REQUESTS["video"])["answers"] == answers(tiny())


def test_a_model_prefix_and_other_precisions_are_accepted(tiny, tiny_copy):
    with editing_tensors(tiny_copy / "model.safetensors") as tensors:
        for name in list(tensors):
            tensors[f"model.{name}"] = tensors.pop(name).float()
    assert answers(tiny_copy) == answers(tiny())


@pytest.mark.parametrize("backend", ["mlx", "mlx-vlm"])
def test_missing_extra_and_misshapen_tensors_are_named(tiny_copy, backend):
    with editing_tensors(tiny_copy / "model.safetensors") as tensors:
        del tensors["visual.merger.norm.bias"]
        tensors["lm_head.weight"] = torch.zeros(2, 2)
        tensors[NORM] = torch.zeros(3)
    assert refusal(tiny_copy, backend=backend).endswith(
        "missing visual.merger.norm.bias; unexpected lm_head.weight; "
        f"misshapen {NORM} ([3], not [64])"
    )


def test_a_misshapen_readout_is_named(tiny_copy):
    save_file({"weight": torch.zeros(26, 64)}, tiny_copy / "readout.safetensors")
    assert "[26, 64]" in refusal(tiny_copy)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "lfs pull"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "fetch it again"),
        (lambda path: path.write_text("<html>Not found</html>"), "fetch it again"),
        (lambda path: path.write_text(""), "fetch it again"),
        (lambda path: path.unlink(), ""),
    ],
    ids=["pointer", "cut", "page", "empty", "absent"],
)
def test_a_bad_file_is_named_with_its_remedy(tiny_copy, name, spoil, remedy):
    spoil(tiny_copy / name)
    message = refusal(tiny_copy)
    assert name in message
    assert remedy in message


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=st.sampled_from(FILES), place=st.integers(0, 1500), byte=st.sampled_from(b'09-"[x\xff'))
def test_any_damage_gives_an_answer_or_our_error(tiny, tiny_copy, name, place, byte):
    content = bytearray((tiny() / name).read_bytes())
    content[place % len(content)] = byte
    (tiny_copy / name).write_bytes(content)
    try:
        assert list(answers(tiny_copy)) == list(REQUESTS["video"]["questions"])
    except D3Error:
        pass
    finally:
        (tiny_copy / name).write_bytes((tiny() / name).read_bytes())


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention_mode", "sliding"),
        ("prompt_layout", "header-v2"),
        ("format_version", 2),
        ("prompt", "d2"),
        ("pooling", "mean"),
        ("readout_dtype", "int8"),
        ("temperature", 0.0),
    ],
)
def test_a_setting_we_lack_is_refused_by_name(tiny_copy, key, value):
    with editing_json(tiny_copy / "decision_config.json") as decision:
        decision[key] = value
    message = refusal(tiny_copy)
    assert key in message
    assert repr(value) in message


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("config.json", "text_config.layer_types", None),
        ("config.json", "text_config.head_dim", 0),
        ("config.json", "text_config.rope_parameters.mrope_section", [1, 2]),
        ("config.json", "text_config.rope_parameters.partial_rotary_factor", None),
        ("config.json", "vision_config.depth", True),
        ("config.json", "vision_config", []),
        ("decision_config.json", "codes", None),
        ("decision_config.json", "token_ids", [1]),
        ("decision_config.json", "temperature", float("nan")),
        ("decision_config.json", "temperature", float("inf")),
        ("decision_config.json", "max_length", "long"),
    ],
)
def test_a_bad_field_is_named(tiny_copy, name, field, value):
    *sections, key = field.split(".")
    with editing_json(tiny_copy / name) as document:
        functools.reduce(dict.get, sections, document)[key] = value
    assert key in refusal(tiny_copy).partition(f"{name} is damaged")[2]


def test_no_attention_mode_means_causal(tiny, tiny_copy):
    with editing_json(tiny_copy / "decision_config.json") as decision:
        del decision["attention_mode"]
    assert answers(tiny_copy) == answers(tiny("causal"))


def test_layers_come_from_layer_types_alone(tiny, tiny_copy):
    with editing_json(tiny_copy / "config.json") as config:
        config["text_config"]["full_attention_interval"] = 4
    assert answers(tiny_copy) == answers(tiny())


def test_an_architecture_we_lack_is_refused(tiny_copy):
    with editing_json(tiny_copy / "config.json") as config:
        config["vision_config"]["deepstack_visual_indexes"] = [1]
    assert "deepstack_visual_indexes" in refusal(tiny_copy)


def test_the_codes_must_agree_with_the_tokenizer(tiny_copy):
    with editing_json(tiny_copy / "decision_config.json") as decision:
        decision["token_ids"][30] += 1
    assert "answer code AE" in refusal(tiny_copy)


def test_a_revision_is_not_ignored_for_a_folder(tiny):
    assert "a revision applies to a model on the Hub" in refusal(tiny(), revision="main")


def test_a_password_typed_as_a_model_is_not_repeated():
    assert "hunter2" not in refusal("me:hunter2@camera")


def test_a_model_too_big_for_memory_is_refused(tiny, monkeypatch):
    monkeypatch.setattr(type(device.current()), "usable_memory", lambda _: 1000)
    assert "choose a smaller model" in refusal(tiny(), BackendError)


def test_a_release_too_big_for_memory_is_not_downloaded(monkeypatch):
    monkeypatch.setattr(memory, "physical_memory", lambda: 16 * 10**9)
    monkeypatch.setattr(hub, "cached", lambda *_: None)
    monkeypatch.setattr(hub, "download", lambda *_: pytest.fail("downloaded"))
    assert "d3 needs at least" in refusal("d3", BackendError)


@pytest.mark.parametrize("option", ["backend", "dtype", "compute_units"])
def test_an_unknown_option_is_refused(tiny, option):
    message = refusal(tiny(), BackendError, **{option: "tpu"})
    assert "tpu" in message or option in message
