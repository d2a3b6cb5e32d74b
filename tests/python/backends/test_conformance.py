"""One suite for every backend, so that none silently lacks a feature."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import d3_apple
from d3_apple._backends.base import Prompts
from d3_apple._checkpoints.config import ATTENTION_MODES
from d3_apple._checkpoints.coreml_bundle import BUNDLE_MODES
from d3_apple._core.jobs import Job
from support.cases import QUESTIONS, REQUESTS, STATE, largest_gap, noise, probabilities
from support.oracle import oracle_for

NONCAUSAL = "noncausal_full_attention"
MLX_BACKENDS = ("mlx", "mlx-vlm")
MODES = dict.fromkeys(MLX_BACKENDS, ATTENTION_MODES) | {"coreml-sim": BUNDLE_MODES}
SAME = 1e-4

every_backend = pytest.mark.parametrize("backend", MODES)
every_mode = pytest.mark.parametrize(
    ("backend", "mode"), [(backend, mode) for backend, modes in MODES.items() for mode in modes]
)


@pytest.fixture(scope="module")
def load(tiny, coreml_bundle):
    def load(backend, mode=NONCAUSAL):
        if backend not in MLX_BACKENDS:
            return d3_apple.load(coreml_bundle(tiny(mode)), backend)
        return d3_apple.load(tiny(mode), backend, dtype="float32")

    return load


@pytest.fixture(scope="module")
def model(load):
    return functools.cache(load)


@pytest.fixture(scope="module")
def reference(tiny):
    return functools.cache(
        lambda mode, kind: oracle_for(tiny(mode)).probabilities(**REQUESTS[kind])
    )


@every_mode
@pytest.mark.parametrize("kind", REQUESTS)
def test_probabilities_match_transformers(model, reference, backend, mode, kind):
    response = model(backend, mode).system_one(**REQUESTS[kind])
    assert largest_gap(probabilities(response), reference(mode, kind)) < SAME


def test_the_reference_tells_the_modes_and_the_media_apart(reference):
    results = [reference(mode, kind) for mode in ATTENTION_MODES for kind in REQUESTS]
    gaps = [largest_gap(a, b) for n, a in enumerate(results) for b in results[:n]]
    assert min(gaps) > 20 * SAME


@every_mode
def test_an_answer_does_not_depend_on_the_other_questions(model, reference, backend, mode):
    for key, question in QUESTIONS.items():
        alone = model(backend, mode).system_one(
            **REQUESTS["video"] | {"questions": {key: question}}
        )
        assert largest_gap(probabilities(alone), {key: reference(mode, "video")[key]}) < SAME


@every_mode
def test_hidden_states_match_transformers_or_are_refused(model, tiny, backend, mode):
    if backend not in MLX_BACKENDS:
        with pytest.raises(d3_apple.BackendError, match=f"{backend} backend cannot report"):
            model(backend, mode).hidden_states(**REQUESTS["video"])
        return
    every = model(backend, mode).hidden_states(**REQUESTS["video"])
    chosen = model(backend, mode).hidden_states(**REQUESTS["video"], layers=[2, 0])
    for key, question in QUESTIONS.items():
        videos = REQUESTS["video"]["videos"]
        _, expected = oracle_for(tiny(mode)).forward(STATE, question, videos=videos)
        assert (list(every[key]), list(chosen[key])) == ([0, 1, 2, 3, 4], [2, 0])
        for layer, states in [*every[key].items(), *chosen[key].items()]:
            np.testing.assert_allclose(states, expected[layer], atol=1e-3)


@every_backend
def test_boxes_match_transformers_or_are_refused(model, tiny_ultra, backend):
    media = REQUESTS["picture"] | REQUESTS["video"]
    box, track = ({"type": kind, "instructions": "the parcel"} for kind in ("box", "track"))
    request = media | {"questions": {"box": box, "late": QUESTIONS["late"], "track": track}}
    if backend not in MLX_BACKENDS:
        bundled = model(backend, NONCAUSAL)
        answers = bundled.system_one(**request)["answers"]
        assert "does not answer box questions" in answers["box"]["message"]
        assert "noul" in answers["late"]
        ids = np.zeros(2, np.int32)
        with pytest.raises(d3_apple.BackendError, match="only a prompt's last token"):
            bundled.engine.forward(Prompts(ids, [ids], ids, ids[:0], (), tail=2))
        return
    answers = d3_apple.load(tiny_ultra, backend, dtype="float32").system_one(**request)["answers"]
    oracle, seen = oracle_for(tiny_ultra), (media["images"], media["videos"])
    assert answers["box"]["box"] == pytest.approx(oracle.located(STATE, box, *seen), abs=SAME)
    [late] = oracle.probabilities(STATE, {"late": QUESTIONS["late"]}, *seen).values()
    assert answers["late"]["noul"] == pytest.approx(late[1], abs=SAME)
    for point, moment in zip(answers["track"]["track"], (0.25, 1.25), strict=True):
        expected = oracle.located(STATE, track, *seen, moment)
        assert point["box"] | {"visible": point["visible"]} == pytest.approx(expected, abs=SAME)


@every_backend
def test_an_image_inside_a_question_matches_transformers(model, tiny, tiny_ultra, backend):
    if backend in MLX_BACKENDS:
        folder, loaded = tiny_ultra, d3_apple.load(tiny_ultra, backend, dtype="float32")
    else:
        folder, loaded = tiny(), model(backend, NONCAUSAL)
    shared, own = noise(8, 2, 256, 256)
    question = {"type": "noul", "instructions": "Is IMAGE the same?"}
    prepared = loaded.prepare(STATE, {"q": question}, [shared, own], marks=["IMAGE"])
    expected = {"q": oracle_for(folder).illustrated(STATE, question, [shared], [own])}
    assert largest_gap(probabilities(loaded.run(prepared)), expected) < SAME


@every_backend
def test_a_moving_window_encodes_only_its_new_pair(load, model, backend, monkeypatch):
    frames, warm = noise(7, 6, 64, 96), load(backend)
    warm.system_one(STATE, QUESTIONS, videos=[frames[:4]])
    expected = model(backend).system_one(STATE, QUESTIONS, videos=[frames[2:]])
    encoded, encode = [], warm.runner.pair_cache._encode
    monkeypatch.setattr(
        warm.runner.pair_cache, "_encode", lambda new: encoded.extend(new) or encode(new)
    )
    moved = warm.system_one(STATE, QUESTIONS, videos=[frames[2:]])
    assert [pair.first.tobytes() for pair in encoded] == [frames[4].tobytes()]
    assert largest_gap(probabilities(moved), probabilities(expected)) < SAME


@every_backend
def test_any_thread_may_load_and_call(load, reference, backend):
    with ThreadPoolExecutor(1) as loader:
        model = loader.submit(load, backend).result()
    kinds = ["text", "video"] * 2
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(lambda kind: model.system_one(**REQUESTS[kind]), kinds)
    for kind, response in zip(kinds, responses, strict=True):
        assert largest_gap(probabilities(response), reference(NONCAUSAL, kind)) < SAME


@every_backend
def test_work_that_is_no_longer_wanted_unwinds(model, backend):
    loaded, ends = model(backend, NONCAUSAL), []
    prepared = loaded.prepare(STATE, QUESTIONS)

    def run():
        job.cancel()
        with pytest.raises(d3_apple.BackendError, match="abandoned"):
            loaded.runner.run(prepared)
        ends.append("unwound")

    (job := Job(run)).run()
    assert ends == ["unwound"]


@every_backend
def test_a_closed_model_says_so(load, backend):
    with load(backend) as model:
        assert model.backend == backend
    with pytest.raises(d3_apple.BackendError, match="has been closed"):
        model.system_one(STATE, QUESTIONS)
    model.close()
