import functools

import pytest

from d3_apple._cli.options import ModelFlags
from support.media import write_clip
from support.watching import BLUE, RED, RedModel, solid


@pytest.fixture
def film(tmp_path, monkeypatch):
    """`film(seconds, (start, end), ...)` writes a still blue clip that is red in those spans."""
    monkeypatch.chdir(tmp_path)

    def write(seconds, *spans, name="clip.mp4", rate=10):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        is_red = [any(a <= n / rate < b for a, b in spans) for n in range(round(seconds * rate))]
        return write_clip(tmp_path / name, [solid(RED if red else BLUE) for red in is_red], rate)

    return write


@pytest.fixture
def red_model(monkeypatch):
    model = RedModel()
    monkeypatch.setattr(ModelFlags, "load", lambda _: model)
    return model


@pytest.fixture
def find(d3, red_model):
    return functools.partial(d3, "find", "--noul", "Is it red?")
