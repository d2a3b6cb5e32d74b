"""The format: its specification, published bundles, and damaged ones."""

import json
import re
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants

import d3_apple
from d3_apple._backends.coreml.sim.package import Package
from d3_apple._checkpoints.coreml_bundle import open_bundle
from d3_apple._checkpoints.manifest import sha256
from support.cases import QUESTIONS, REQUESTS, STATE
from support.hub import Hub

SPECIFICATION = (Path(__file__).parents[3] / "mlpackages" / "README.md").read_text()
TEXT = {"state": STATE, "questions": {"late": QUESTIONS["late"]}}


def table(heading):
    """The rows of the first table under a heading of the specification."""
    lines = re.search(r"\|---.*?\n(.*?)\n\n", SPECIFICATION.split(heading)[1], re.DOTALL)[1]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines.splitlines()]


def outline(value):
    """The keys and types of a config, but not the entries of its two open maps."""
    if isinstance(value, list):
        return [outline(value[0])]
    if not isinstance(value, dict):
        return type(value)
    return {
        key: outline([*item.values()]) if key in ("added_tokens", "checksums") else outline(item)
        for key, item in value.items()
    }


@pytest.fixture(scope="module")
def config(bundle):
    return json.loads((bundle / "coreml_config.json").read_text())


@pytest.fixture(scope="module")
def shape(config):
    vision = config["vision"]
    symbols = {
        "L": 200,
        "N": 64,
        "N/4": 16,
        "T": config["vocab_size"],
        "H": config["hidden_size"],
        "R": config["rope"]["rotary_dim"],
        "V": vision["hidden_size"],
        "D": vision["hidden_size"] // vision["num_heads"],
        "P": vision["num_position_embeddings"],
    }
    return lambda text: tuple(symbols.get(s) or int(s) for s in text.strip("[]").split(", "))


def test_the_files_are_as_specified(bundle, config, shape):
    expected = set()
    for name, dimensions, _ in table("## Files"):
        sizes = config["text_buckets" if "{L}" in name else "vision_buckets"]
        expected |= {name.format(L=size, N=size) for size in sizes}
        if dimensions:
            assert (bundle / name).stat().st_size == np.prod(shape(dimensions)) * int(name[-2:]) / 8
    assert {path.name for path in bundle.iterdir()} == expected


@pytest.mark.parametrize(("kind", "name"), [("text", "d3_E200"), ("vision", "vision_P64")])
def test_the_graphs_are_as_specified(bundle, shape, kind, name):
    package = Package(bundle / f"{name}.mlpackage")
    outputs = [out for op in package.ops for out in op.outputs if out.name in package.outputs]
    specified = {row[1]: shape(row[2]) for row in table("## Graphs") if row[0] == kind}
    assert {value.name: value.shape for value in (*package.inputs, *outputs)} == specified


def test_the_config_is_as_specified(config):
    example = json.loads(re.search(r"```json\n(.*?)```", SPECIFICATION, re.DOTALL)[1])
    example["d3_apple"]["source_revision"] = None
    assert outline(config) == outline(example)
    assert [row[0] for row in table("| Key of `d3_apple`")] == list(config["d3_apple"])
    assert config["image"]["max_pixels"] == 400 * 256


def test_every_file_has_its_checksum(bundle, config):
    files = [path for path in bundle.rglob("*") if path.is_file() and "coreml_c" not in path.name]
    assert config["d3_apple"]["checksums"] == {
        str(path.relative_to(bundle)): {"bytes": path.stat().st_size, "sha256": sha256(path)}
        for path in files
    }


def test_the_graphs_meet_the_reference_that_was_computed_without_them(simulated):
    for kind, buckets in simulated.engine.bundle.buckets.items():
        assert all(0 < simulated.engine.check(kind, bucket) < 1e-5 for bucket in buckets)


def test_the_embeddings_are_mapped(bundle):
    assert isinstance(open_bundle(bundle).embed.table.base, np.memmap)


@pytest.mark.parametrize(
    ("edit", "graph"),
    [
        (lambda config: config["rope"].update(theta=2), "d3_E200"),
        (lambda config: config["d3_apple"]["reference"]["text"]["token_ids"].pop(), "d3_E200"),
        (lambda config: config["d3_apple"]["reference"]["vision"]["values"].pop(), "vision_P64"),
    ],
)
def test_a_graph_that_misses_the_reference_never_answers(bundle_copy, change_config, edit, graph):
    change_config(bundle_copy, edit)
    model = d3_apple.load(bundle_copy, "coreml-sim")
    for _ in range(2):
        with pytest.raises(d3_apple.BackendError, match=f"{graph}.mlpackage misses its recorded"):
            model.system_one(**REQUESTS["video"])


def test_the_graph_of_another_attention_mode_misses_the_reference(
    bundle_copy, change_config, tiny, coreml_bundle
):
    name = "d3_E200.mlpackage"
    shutil.copytree(coreml_bundle(tiny("causal")) / name, bundle_copy / name, dirs_exist_ok=True)
    change_config(bundle_copy, lambda config: config["d3_apple"].pop("checksums"))
    with pytest.raises(d3_apple.BackendError, match="misses its recorded reference"):
        d3_apple.load(bundle_copy, "coreml-sim").system_one(**TEXT)


@pytest.mark.parametrize("name", ["readout.f32", "embeddings.f16", "d3_E200*/**/weight.bin"])
def test_one_changed_byte_is_found(bundle_copy, name):
    [path] = bundle_copy.glob(name)
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    with pytest.raises(d3_apple.CheckpointError, match=f"{path.name} differs from what coreml_"):
        d3_apple.load(bundle_copy, "coreml-sim").system_one(**TEXT)


@pytest.mark.parametrize("name", ["vision_P400.mlpackage", "pos_embed.f32", "tokenizer.json"])
def test_a_missing_file_is_named_on_loading(bundle_copy, name):
    (bundle_copy / name).rename(bundle_copy / "elsewhere")
    with pytest.raises(d3_apple.CheckpointError, match=f"{name} is missing"):
        d3_apple.load(bundle_copy, "coreml-sim")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c["d3_apple"].update(format_version=3), "bundle format 3; upgrade d3-apple"),
        (lambda c: c["d3_apple"].update(attention_mode="prefix_bidir"), "to 'prefix_bidir'"),
        (lambda c: c["d3_apple"]["reference"]["text"].update(token_ids=[-1]), "its reference"),
        (lambda c: c["d3_apple"]["reference"]["vision"].update(grid=[-2, -2]), "its reference"),
        (lambda c: c["d3_apple"]["checksums"].update({"../x": {}}), "is damaged"),
        (lambda c: c["image"].update(mean=[0.48, 0.46, 0.41]), r"sets image\.mean to \[0\.48"),
        (lambda c: c["vision"].update(patch_size=14), r"sets vision\.patch_size to 14"),
        (lambda c: c["vision"].update(num_heads=0), "sizes under vision"),
        (lambda c: c.update(hidden_size=32), r"readout\.f32 has 65,280 bytes, not 32,640"),
        (lambda c: c.update(text_buckets=[]), r"text_buckets is \[\]"),
        (lambda c: c.update(vision_buckets=["64"]), "is damaged"),
        (lambda c: c.update(pad_token_id=10**6), "outside the vocabulary"),
        (lambda c: c.update(temperature=0), "> 0.0 .*temperature"),
        (lambda c: c.update(codes=["A"]), "255 distinct codes"),
        (lambda c: c.update(d3_apple=None), "is damaged"),
        (lambda c: c.pop("rope"), "it lacks 'rope'"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(bundle_copy, change_config, edit, message):
    change_config(bundle_copy, edit)
    with pytest.raises(d3_apple.CheckpointError, match=message):
        d3_apple.load(bundle_copy, "coreml-sim")


def test_the_checkpoints_length_limit_holds(bundle_copy, change_config):
    change_config(bundle_copy, lambda config: config["d3_apple"].update(max_length=50, new=True))
    answer = d3_apple.load(bundle_copy, "coreml-sim").system_one(**TEXT)["answers"]["late"]
    assert "max_length of 50" in answer["message"]


@pytest.fixture
def published(bundle_copy, change_config):
    """The bundle with only what every published one has."""

    def strip(config):
        del config["d3_apple"], config["temperature"], config["vision"]["rope_theta"]
        config.update(image={}, text_buckets=[384, 200], unknown="ignored")

    change_config(bundle_copy, strip)
    (bundle_copy / "config.json").unlink()
    return bundle_copy


def test_a_published_bundle_opens_from_a_folder(published, simulated, monkeypatch):
    monkeypatch.chdir(published.parent)
    model = d3_apple.load(".", "coreml-sim", subfolder=published.name)
    monkeypatch.chdir(published)
    assert model.system_one(**REQUESTS["mixed"]) == simulated.system_one(**REQUESTS["mixed"])
    assert model.engine.check("text", 200) is None


@pytest.mark.parametrize("subfolder", ["", "..", "/etc", "absent"])
def test_a_subfolder_must_be_within_the_model(bundle, subfolder):
    with pytest.raises(d3_apple.CheckpointError, match=f"folder '{subfolder}'"):
        d3_apple.load(bundle, "coreml-sim", subfolder=subfolder)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub()
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HOME": str(tmp_path / "hf"),
        "HF_HUB_CACHE": str(tmp_path / "hf" / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    huggingface_hub.close_session()
    yield server
    huggingface_hub.close_session()
    server.stop()


def test_a_published_bundle_opens_from_the_hubs_cache_of_links(mac, hub, published, simulated):
    files = {
        f"lite/{path.relative_to(published)}": path.read_bytes()
        for path in published.rglob("*")
        if path.is_file()
    }
    hub.publish("someone/d3-coreml", "a" * 40, files | {"mini/embeddings.f16": b"unwanted"})
    expected = simulated.system_one(**TEXT)
    with d3_apple.load("someone/d3-coreml/lite") as model:
        assert model.system_one(**TEXT) == expected
        weights = next(model.engine.bundle.folder.glob("vision_P64*/**/weight.bin"))
    assert weights.is_symlink() and all(name.startswith("lite/") for name in hub.sent)

    hub.requests.clear()
    with d3_apple.load("someone/d3-coreml", subfolder="lite") as model:
        assert model.system_one(**TEXT) == expected
    assert (hub.requests, len(mac.calls("compile"))) == ([], 1)

    weights.unlink()  # as an interrupted download leaves it
    d3_apple.load("someone/d3-coreml/lite", "coreml-sim")
    assert weights.exists()
