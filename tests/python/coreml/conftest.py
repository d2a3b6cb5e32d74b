import itertools
import json
import platform
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

import d3_apple
from d3_apple._backends.coreml.sim.interpreter import Interpreter
from d3_convert.coreml.graph import save_graph
from d3_convert.coreml.rounding import RoundedWeights


@pytest.fixture(scope="session")
def bundle(tiny, coreml_bundle):
    """The tiny model in float32: text buckets of 200 and 384, vision buckets of 64 and 400."""
    return coreml_bundle(tiny())


@pytest.fixture(scope="session")
def simulated(bundle):
    return d3_apple.load(bundle, "coreml-sim")


@pytest.fixture
def bundle_copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "bundle")


@pytest.fixture
def change_config():
    def change(folder, edit):
        config = json.loads((folder / "coreml_config.json").read_text())
        edit(config)
        (folder / "coreml_config.json").write_text(json.dumps(config))

    return change


@pytest.fixture
def small_graph(tmp_path):
    """Save `build(graph, **inputs)` as a package, and return its path."""
    numbers = itertools.count()

    def save(build, inputs, tensors=None, weights="fp16"):
        path = tmp_path / f"graph{next(numbers)}.mlpackage"
        shapes = {name: np.shape(value) for name, value in inputs.items()}
        save_graph(path, RoundedWeights(tensors or {}, weights), shapes, "out", build)
        return path

    return save


@pytest.fixture
def in_float16(small_graph):
    """The result of `build` from a saved float16 package, on the least forgiving hardware."""

    def run(build, tensors=None, **inputs):
        inputs = {name: np.asarray(value, np.float32) for name, value in inputs.items()}
        return Interpreter(small_graph(build, inputs, tensors), harsh=True)(inputs)["out"]

    return run


class Mac:
    """What the stand-in for Core ML has been asked, and what should go wrong in it next."""

    def __init__(self, folder):
        self.folder = folder

    def calls(self, what):
        log = self.folder / "calls"
        every = map(json.loads, log.read_text().splitlines() if log.exists() else [])
        return [call for call in every if call["call"] == what]

    def plant(self, call, fault):
        (self.folder / f"{call}.fault").write_text(fault)


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """Makes the `coreml` backend start its real worker on the stand-in, with an empty cache."""
    monkeypatch.setattr(platform, "mac_ver", lambda: ("15.1", ("", "", ""), "arm64"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "stand_in"))
    monkeypatch.setenv("STAND_IN_FOLDER", str(tmp_path))
    monkeypatch.setenv("D3_CACHE", str(tmp_path / "cache"))
    dumps = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, dumps[1]))
    yield Mac(tmp_path)
    resource.setrlimit(resource.RLIMIT_CORE, dumps)
