"""What a user installs: the wheel, built from the sdist, run far from the checkout."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Python imports this before the command. Only the dependencies may come from the environment.
SITECUSTOMIZE = """
import atexit, json, os, sys

sys.path[:] = [entry for entry in sys.path if entry not in json.loads(os.environ["SOURCES"])]
attempts = []

def refuse_sockets(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append(event)
        raise OSError("sockets are disabled")

@atexit.register
def report():
    ours = [module.__file__ for name, module in sys.modules.items() if name.startswith("d3_")]
    with open("report.json", "w") as file:
        json.dump({"attempts": attempts, "modules": ours}, file)

sys.addaudithook(refuse_sockets)
"""


def run(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return folder


@pytest.fixture(scope="module")
def installed(dist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    [wheel] = dist.glob("*.whl")
    offline = ("--no-deps", "--no-index", "--no-compile", "--disable-pip-version-check")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", folder, wheel)
    return folder


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".DS_Store")
    return {str(path.relative_to(folder)) for path in paths if "__pycache__" not in path.parts}


def test_the_wheel_holds_the_packages_their_types_and_the_sample(installed):
    files = files_in(installed)
    assert {"d3_apple/py.typed", "d3_convert/py.typed", "d3_convert/__init__.py"} <= files
    assert "d3_apple/_sample/model/readout.safetensors" in files
    for package in (ROOT / "python" / "d3_apple", ROOT / "converters" / "d3_convert"):
        assert files_in(installed / package.name) == files_in(package)
    assert not {name for name in files if not name.startswith(("d3_", "bin/"))}


def test_the_sdist_holds_no_environment_or_build_output(dist):
    [sdist] = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        parts = {part for name in archive.getnames() for part in Path(name).parts}
    assert "LICENSE" in parts
    assert not parts & {".venv", ".build", ".git", "__pycache__"}


def test_the_installed_demo_runs_with_no_network(installed, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, (tmp_path, installed))),
        "SOURCES": json.dumps([str(ROOT / "python"), str(ROOT / "converters")]),
    }
    demo = run(installed / "bin" / "d3", "demo", cwd=tmp_path, env=environment)
    report = json.loads((tmp_path / "report.json").read_text())
    assert "answers are right" in demo.stdout
    assert report["attempts"] == []
    assert report["modules"]
    assert all(Path(module).is_relative_to(installed) for module in report["modules"])
