import functools
import sys

import pytest

from d3_apple._cli.options import ModelFlags
from support.echo import EchoModel


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def ask(d3, tiny):
    return functools.partial(d3, "ask", "--model", tiny(), "--dtype", "float32")


@pytest.fixture
def no_loading(monkeypatch):
    monkeypatch.setattr(ModelFlags, "load", lambda _: pytest.fail("the model was loaded"))


@pytest.fixture
def pipe(tmp_path, monkeypatch):
    """`pipe(data)` makes those bytes standard input."""
    path = tmp_path / "piped"
    path.touch()
    with path.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        yield path.write_bytes


@pytest.fixture
def echo(monkeypatch):
    model = EchoModel()
    monkeypatch.setattr(ModelFlags, "load", lambda _: model)
    return model
