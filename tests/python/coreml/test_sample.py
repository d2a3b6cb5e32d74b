"""The default int8 bundle of a trained model, on which rounding can be judged."""

import json

import numpy as np
import pytest

import d3_apple
from d3_apple import _sample
from d3_apple._sample import scenes, tickets
from support.cases import probabilities


@pytest.fixture(scope="module")
def int8_bundle(coreml_bundle):
    return coreml_bundle("sample", "int8", (128, 192, 352), (400,))


def decisions(response):
    return [np.argmax(values) for values in probabilities(response).values()]


def test_int8_changes_at_most_one_in_a_hundred_decisions(int8_bundle, sample_model):
    requests = [(tickets.ticket(seed).text, _sample.TEXT_QUESTIONS) for seed in range(80)]
    for seed in range(40):
        colour = scenes.COLOURS[seed % 4]
        requests.append((None, _sample.MEDIA_QUESTIONS, [scenes.image(seed, colour)]))
        requests.append((None, _sample.MEDIA_QUESTIONS, [], [scenes.clip(100 + seed, colour)]))
    ours, exact = (
        np.concatenate([decisions(model.system_one(*request)) for request in requests])
        for model in (d3_apple.load(int8_bundle, "coreml-sim"), sample_model)
    )
    assert len(exact) == 400 and set(exact) == {0, 1, 2, 3}
    assert (ours != exact).sum() <= 4


@pytest.mark.parametrize(
    ("given", "questions"),
    [
        ({"state": _sample.DEMO_TEXT}, _sample.TEXT_QUESTIONS),
        ({"images": [str(_sample.DEMO_IMAGE)]}, _sample.MEDIA_QUESTIONS),
        ({"videos": [str(_sample.DEMO_VIDEO)]}, _sample.MEDIA_QUESTIONS),
    ],
)
def test_d3_ask_decides_as_it_does_on_mlx(d3, int8_bundle, tmp_path, given, questions):
    (request := tmp_path / "request.json").write_text(json.dumps({**given, "questions": questions}))
    ours, on_mlx = (
        json.loads(d3("ask", request, "--json", "--max-pixels", 65_536, *model).out)
        for model in (("-m", int8_bundle, "--backend", "coreml-sim"), ("-m", "sample"))
    )
    assert decisions(ours) == decisions(on_mlx)
    assert (ours["model"], ours["usage"]) == (on_mlx["model"], on_mlx["usage"])
