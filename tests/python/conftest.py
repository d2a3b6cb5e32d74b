import os

# Set before the libraries that read them are imported. The models here are tiny, so more threads
# only fight each other, and nothing may reach the real Hub.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["MLX_ENABLE_TF32"] = "0"
if not os.environ.get("D3_TEST_REAL_WEIGHTS"):
    os.environ["HF_ENDPOINT"] = "http://127.0.0.1:9"

import functools
import json
import runpy
import shutil
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest

import d3_apple
import d3_apple._backends.mlx  # loads the fast BLAS before any test imports MLX
from d3_apple._cli import run
from d3_apple._tools.architectures import TINY
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint
from support import cases, vocabulary

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--like-a-mac", action="store_true", help="use Metal's defaults, and pretend to be macOS"
    )


def pytest_configure(config):
    if config.getoption("like_a_mac") and sys.platform != "darwin":
        folder = Path(__file__).parent / "support" / "like_a_mac"
        runpy.run_path(str(folder / "sitecustomize.py"))
        search = [str(folder), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("D3_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("STAND_IN_FOLDER", str(tmp_path_factory.mktemp("core-ml-calls")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_reverse_lookup():
    """Each `HTTPServer` looks up its own name, which can take 30 s on GitHub's Macs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getfqdn", lambda name="": "localhost")
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(mode)` is the folder of a small checkpoint with random weights. Do not change it."""

    @functools.cache
    def make(mode="noncausal_full_attention"):
        folder = tmp_path_factory.mktemp(mode) / "tiny"
        tokenizer = train_tokenizer(cases.CORPUS)
        return write_random_checkpoint(folder, TINY.config(), mode, tokenizer=tokenizer)

    return make


@pytest.fixture(scope="session")
def tiny_ultra(tiny, tmp_path_factory):
    """The folder of a tiny checkpoint with the settings of the largest models."""
    folder = shutil.copytree(tiny("prefix_bidir"), tmp_path_factory.mktemp("ultra") / "tiny-ultra")
    path = folder / "decision_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | cases.ULTRA))
    return folder


@pytest.fixture(scope="session")
def ultra_model(tiny_ultra):
    return d3_apple.load(tiny_ultra, dtype="float32")


@pytest.fixture
def tiny_copy(tiny, tmp_path):
    """A copy of the tiny checkpoint, to change."""
    return shutil.copytree(tiny(), tmp_path / "copy")


@pytest.fixture(scope="session")
def tiny_model(tiny):
    return d3_apple.load(tiny(), dtype="float32")


@pytest.fixture(scope="session")
def sample_model():
    return d3_apple.load("sample", dtype="float32")


@pytest.fixture(autouse=True)
def cold_shared_models(request):
    """Features that an earlier test encoded in another batch differ in their last digits."""
    for name in {"tiny_model", "ultra_model", "sample_model"} & set(request.fixturenames):
        request.getfixturevalue(name).clear_caches()


@pytest.fixture(scope="session")
def coreml_bundle(tmp_path_factory):
    """`coreml_bundle(model)` is a float32 Core ML bundle of a folder or "sample". Do not change it.

    Each distinct call converts once, which takes a second or two.
    """

    @functools.cache
    def make(model, weights="fp32", text=(200, 384), vision=(64, 400), compact=False, rules=None):
        from d3_apple._checkpoints import checkpoint, hub
        from d3_convert.coreml import Plan, write_bundle

        source = checkpoint.open_checkpoint(hub.locate(model))
        folder = tmp_path_factory.mktemp("coreml") / source.parts.name
        named = d3_apple.read_rules(rules) if rules else {}
        return write_bundle(source, folder, Plan(text, vision, weights, compact, named))

    return make


@pytest.fixture(scope="session")
def real_tokenizer(pytestconfig):
    """A folder with the published vocabulary's `tokenizer.json` and `tokenizer_config.json`."""
    return vocabulary.rebuild(pytestconfig.cache.mkdir("vocabulary"))


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def d3(capsys):
    """`d3("ask", ...)` runs the command in this process."""

    def command(*arguments):
        status = run([str(argument) for argument in arguments])
        return Finished(status, *capsys.readouterr())

    return command
