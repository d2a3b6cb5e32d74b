import json

import pytest
from PIL import Image

from support.cases import QUESTIONS, STATE, noise


@pytest.fixture(autouse=True)
def no_key_from_outside(monkeypatch):
    monkeypatch.delenv("DECISION_API_KEY", raising=False)


@pytest.fixture
def compare(d3):
    """`compare(...)` is the JSON of a comparison, whose exit status must match its verdict."""

    def run(*arguments):
        done = d3("compare", *arguments, "--json")
        assert done.out, done.err
        result = json.loads(done.out)
        assert done.status == (0 if result["agree"] else 1)
        return result

    return run


@pytest.fixture
def refusal(d3):
    """`refusal(...)` is the one line with which a comparison is refused."""

    def run(*arguments):
        done = d3("compare", *arguments)
        assert (done.status != 0, done.out, done.err.count("\n")) == (True, "", 1), done.err
        return done.err

    return run


@pytest.fixture
def requests(tmp_path):
    """The option for a file of two requests: about a text, and about an image beside it."""
    Image.fromarray(noise(1, 256, 256)).save(tmp_path / "noise.png")
    rows = [
        {"state": STATE, "questions": QUESTIONS},
        {"questions": {"late": QUESTIONS["late"]}, "images": ["noise.png"]},
    ]
    path = tmp_path / "requests.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return "--requests", path
