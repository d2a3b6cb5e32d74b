import os
import subprocess
import sys

import pytest

import d3_apple

HEAVY = {
    *("numpy", "mlx", "cv2", "PIL", "huggingface_hub", "tokenizers", "fastapi", "starlette"),
    *("uvicorn", "httpx", "coremltools", "torch", "transformers", "yaml", "rich", "psutil"),
    *("ml_dtypes", "msgspec"),
}


@pytest.mark.parametrize("arguments", [["-c", "import d3_apple"], ["-m", "d3_apple", "--help"]])
def test_importing_and_help_load_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "d3_apple" in imported
    assert not imported & HEAVY


def test_version_and_help(d3):
    assert d3("--version").out == f"d3-apple {d3_apple.__version__}\n"
    assert d3().out == d3("-h").out
    assert {"demo", "ask", "pull", "models"} <= set(d3("--help").out.split())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["aks"], "Did you mean 'ask'? (see d3 --help)"),
        (["--verbose"], "No such option"),
        (["models", "extra\nline"], "(see d3 models --help)"),
        (["pull", "d3-edge", "--model", "d3-lite"], "not both"),
    ],
)
def test_a_usage_error_takes_one_line(d3, arguments, words):
    finished = d3(*arguments)
    [line] = finished.err.splitlines()
    assert (finished.status, finished.out) == (2, "")
    assert words in line


def test_a_reader_that_has_gone_gets_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        command = [sys.executable, "-m", "d3_apple", "--version"]
        assert subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE).stderr == b""
