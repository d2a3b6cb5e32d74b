"""The examples, on the sample model: in this process, and through a server."""

import json
import threading

import pytest

from d3_apple._server.listener import listen, url_of
from d3_apple._server.running import warm_server
from d3_apple._server.settings import Settings


@pytest.fixture
def server(sample_model):
    listener = listen("127.0.0.1", 0, beyond_loopback=False)
    with listener, warm_server(sample_model, Settings()) as server:
        thread = threading.Thread(target=server.run, args=[[listener]])
        url = url_of(listener)
        thread.start()
        yield url
        server.should_exit = True
        thread.join()


def test_the_example_cases(evaluate, examples, tmp_path):
    done = evaluate(examples / "cases.jsonl", "--model", "sample", "--report", tmp_path / "r.html")
    assert "The sample model is a toy" in (tmp_path / "r.html").read_text()
    assert (done.status, done.json["decisions"], done.json["reversed"]) == (0, 56, 20)
    assert done.json["accuracy"] > 0.95


def test_the_example_clip(d3, examples):
    done = d3("eval", examples / "clips.jsonl", "-m", "sample", "--rules", examples / "rules.toml")
    shown = [" ".join(line.split()) for line in done.out.splitlines()]
    assert done.status == 0
    assert {"Caught 2 of 3 3 of 3", "False alarms 0 0", "row 1, 0:16 to 0:17: miss"} <= set(shown)


def test_a_server_gives_the_figures_of_a_local_model(evaluate, examples, server):
    ticket, *_, image = map(json.loads, (examples / "cases.jsonl").read_text().splitlines())
    image |= {"images": [str(examples / "picture-0.png")]}  # which its labels do not describe
    rows = [ticket, image, {**ticket, "state": "why? " * 40_000}]
    local = evaluate(rows, "--model", "sample", "--dtype", "float32").json
    remote = evaluate(rows, "--model", server).json
    assert (remote["backend"], remote["wrong"], remote["refused"]) == ("remote", 2, 3)
    for figure in "accuracy", "brier", "calibration_error", "flip_rate", "reversed":
        assert remote[figure] == pytest.approx(local[figure], abs=1e-4)
