"""A calibration file, read strictly, reaches each answer once, by whichever way it is asked."""

import asyncio
import json
import math
import warnings
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pytest
from scipy.special import expit, logit, softmax

import d3_apple
from d3_apple import BackendError, D3Warning, Limits, RequestError
from d3_apple._core.calibration import Correction
from d3_apple._core.calibration_file import read_calibration
from d3_apple._core.questions import make_answer, parse_question
from d3_apple._service.config import read_config
from support.serving import close_to, serving

VIDEO = Path(__file__).parents[3] / "examples/eval/visits.mp4"
STATE = "My parcel is late."
NOUL = {"type": "noul", "instructions": "Is there a ball?"}
CHOICE = {"type": "choice", "instructions": "Who?", "criteria": {"a": None, "b": "Bé", "c": None}}
SCORE = {"type": "score", "instructions": "How much?", "criteria": ["low", {"is": "high"}]}
OTHER = {"type": "noul", "instructions": "Is it late?"}
QUESTIONS = {"noul": NOUL, "choice": CHOICE, "score": SCORE, "other": OTHER}
ENTRIES = [
    {"id": "noul1", "question": NOUL, "temperature": 2, "biases": {"true": -1}},
    {"question": CHOICE, "temperature": 4, "biases": {"a": 9, "c": 1}},
    {"question": SCORE, "temperature": 0.5, "biases": {}},
]


@pytest.fixture
def file(written):
    return written(*ENTRIES)


@pytest.fixture
def load(tiny, file):
    return lambda model=None, **options: d3_apple.load(
        model or tiny(), **{"dtype": "float32", "calibration": file, **options}
    )


@pytest.fixture
def wanted(tiny_model):
    """Worked out here from the model's own answers."""
    raw = tiny_model.system_one(STATE, QUESTIONS)["answers"]
    choice = softmax(np.log(list(raw["choice"]["probabilities"].values())) / 4 + [9, 0, 1])
    score = softmax(np.log(list(raw["score"]["probabilities"].values())) * 2)
    answers = {
        "noul": {"type": "noul", "noul": float(expit(logit(raw["noul"]["noul"]) / 2 - 1))},
        "choice": make_answer(parse_question(CHOICE, Limits()), choice.tolist()),
        "score": make_answer(parse_question(SCORE, Limits()), score.tolist()),
        "other": raw["other"],
    }
    assert raw["choice"]["choice"] != answers["choice"]["choice"] == "a"
    return close_to(answers, 1e-4)


def test_every_local_way_of_asking(load, wanted):
    request = {"state": STATE, "questions": QUESTIONS}
    with load() as model:
        prepared = model.prepare(**request)
        responses = [
            model.system_one(**request),
            model.submit(**request).result(),
            asyncio.run(model.system_one_async(**request)),
            *model.system_one_many([request] * 2),
            *model.scheduler.call(lambda: model.runner.run_batch([prepared] * 2)),
            model.scheduler.call(lambda: list(model.runner.run_in_turns(prepared, 1))[-1]),
        ]
    assert [response["answers"] for response in responses] == [wanted] * 8


def test_a_client_calibrates_a_plain_servers_answers(
    tiny_model, file, written, wanted, monkeypatch
):
    with serving(tiny_model) as url:
        with d3_apple.load(url, calibration=file) as model:
            assert model.system_one(STATE, QUESTIONS)["answers"] == wanted
            assert model.submit(STATE, QUESTIONS).result()["answers"] == wanted
            with monkeypatch.context() as restarted:
                restarted.setattr(tiny_model, "info", replace(tiny_model.info, calibration="new"))
                with pytest.raises(BackendError, match="already calibrates"):
                    model.system_one(STATE, QUESTIONS)
        with pytest.warns(D3Warning, match="quantization 4-bit, not none"):
            d3_apple.load(url, calibration=written(quantization="4-bit")).close()


def test_a_server_calibrates_once_and_says_so(load, file, wanted, d3, tmp_path):
    case = {"state": STATE, "questions": {"q": NOUL}, "expected": True}
    (cases := tmp_path / "cases.json").write_text(json.dumps(case))
    with load() as served, serving(served) as url:
        reply = httpx.post(f"{url}/v1/systemone", json={"state": STATE, "questions": QUESTIONS})
        assert reply.json()["answers"] == wanted
        with d3_apple.load(url) as model:
            assert model.system_one(STATE, QUESTIONS)["answers"] == wanted
            assert model.info.calibration == served.info.calibration is not None
        with pytest.raises(BackendError, match="already calibrates"):
            d3_apple.load(url, calibration=file)
        refit = d3("calibrate", cases, "-m", url, "-o", tmp_path / "again.json")
        compared = d3("compare", url, "--requests", cases, "--record", tmp_path / "answers.json")
    assert (refit.status, (tmp_path / "again.json").exists()) == (1, False)
    assert "already calibrates" in refit.err
    assert "calibrates its answers" in compared.err


def test_a_question_is_known_by_what_it_asks(load, tiny_model):
    retyped = {**NOUL, "instructions": " Is there  a ball?\n", "criteria": {}}
    backwards = {**CHOICE, "criteria": {"c": None, "b": "Be\u0301", "a": None}}
    questions = {"noul1": OTHER, "ball": retyped, "who": backwards, "bad": {"type": "noul?"}}
    raw = tiny_model.system_one(STATE, questions)["answers"]
    with load() as model:
        answers = model.system_one(STATE, questions)["answers"]
    assert answers["noul1"] == close_to(raw["noul1"])
    assert answers["bad"] == raw["bad"]
    assert logit(answers["ball"]["noul"]) == pytest.approx(logit(raw["ball"]["noul"]) / 2 - 1, 1e-3)
    given = np.log(list(raw["who"]["probabilities"].values()))
    found = list(answers["who"]["probabilities"].values())
    assert found == pytest.approx(softmax(given / 4 + [1, 0, 9]), 1e-3)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        (OTHER, "matches nothing in this request, such as 'Is it late?'"),
        ({**SCORE, "criteria": SCORE["criteria"][::-1]}, "'How much?' only with other options"),
    ],
)
def test_a_file_that_does_not_match_is_mentioned_once(load, tiny_model, question, words):
    with load() as model, warnings.catch_warnings(record=True, action="always") as caught:
        responses = [model.system_one(STATE, {"q": question}) for _ in range(2)]
    assert [words in str(warning.message) for warning in caught] == [True]
    assert responses == [close_to(tiny_model.system_one(STATE, {"q": question}))] * 2


def test_failed_answers_and_other_types_pass_untouched(file):
    answers = {"box": {"type": "box"}, "failed": {"type": "noul", "error": "max_length_exceeded"}}
    questions = dict.fromkeys(answers, parse_question(NOUL, Limits()))
    assert read_calibration(file).apply(questions, {"answers": answers}) == {"answers": answers}


@pytest.mark.parametrize("certain", [0.0, 1.0])
@pytest.mark.parametrize("temperature", [1e-3, 10, 1e3])
def test_certain_answers(certain, temperature):
    answer = {"type": "noul", "noul": certain}
    found = Correction(temperature).apply(parse_question(NOUL, Limits()), answer)
    assert found["noul"] == pytest.approx(expit((2 * certain - 1) * math.log(1e12) / temperature))


def test_another_model_is_warned_of(load, written, tiny_model, tiny_copy, tmp_path, d3):
    written(**tiny_model._traits)
    load(dtype="bfloat16").close()
    with pytest.warns(D3Warning, match="permutation_average off, not on; .*max_pixels none, not"):
        load(permutation_average=True, max_pixels=65_536).close()
    with pytest.warns(D3Warning, match=r"\(name tiny, not sample; weights \w+, not \w+\)"):
        load("sample").close()
    bundle = tmp_path / "bundle"
    assert d3("convert", "mlx", "sample", "--bits", 8, "--output", bundle).status == 0
    with d3_apple.load("sample") as model:
        written(**model._traits)
    with pytest.warns(D3Warning, match=r"\(quantization none, not 8-bit\)"):
        load(bundle).close()


def test_a_core_ml_bundle_is_the_model_that_it_came_from(written, tiny, tiny_model, coreml_bundle):
    file = written(**tiny_model._traits)
    with warnings.catch_warnings(action="error"):
        d3_apple.load(coreml_bundle(tiny()), "coreml-sim", calibration=file).close()


def test_a_watchs_rules_and_a_sites(d3, file, tmp_path):
    def probabilities(*arguments):
        done = d3("watch", *arguments, "--dtype", "float32", "--looks", "--json")
        assert (done.status, "warning" in done.err) == (0, False)
        events = map(json.loads, done.out.splitlines())
        return [p for event in events for p in event.get("probabilities", {}).values()]

    (site := tmp_path / "site.toml").write_text(
        f'model = "sample"\ncalibration = "{file.name}"\n[cameras.porch]\nsource = "{VIDEO}"\n'
        "step = 8\nskip_still = false\nlooks = true\n"
        'rules.ball.question = "Is there a ball?"\n'
    )
    watch = (VIDEO, "-m", "sample", "--step", 8, "--noul", NOUL["instructions"])
    raw = probabilities(*watch)
    wanted = pytest.approx(expit(logit(raw) / 2 - 1), abs=1e-3)
    assert raw
    assert probabilities(*watch, "--calibration", file) == wanted
    assert probabilities("--config", site) == wanted
    file.unlink()
    with pytest.raises(RequestError, match=r"site\.toml: calibration: cannot read"):
        read_config(site)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_an_editor_saves_it(file, encoding):
    digest, document = read_calibration(file).digest, json.loads(file.read_text())
    file.write_text(json.dumps(document, ensure_ascii=False, indent=1), encoding, newline="\r\n")
    assert read_calibration(file).digest == digest


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2, "new": 1', "version 2 of the format; upgrade"),
        ('"version": 1', '"version": "1"', "$.version"),
        ('"format": "d3-calibration", ', "", "not a calibration"),
        ("}]}", "", "damaged"),
        ('"temperature": 2', '"temperature": NaN', "questions[0].temperature"),
        ('"temperature": 2', '"temperature": 0', "questions[0].temperature"),
        ('"temperature": 2', '"temprature": 2', "unknown field `temprature`"),
        ('"temperature": 2', '"temperature": 2, "temperature": 3', "appears twice"),
        ('"true": -1', '"true": -Infinity', "questions[0].biases"),
        ('"true": -1', '"yes": -1', "bias for 'yes', which is not an option"),
        ('"type": "score"', '"type": "box"', "questions[2]: a question of type 'box'"),
        (json.dumps(SCORE), json.dumps(NOUL), "questions[2]: it asks the same as questions[0]"),
    ],
)
def test_a_bad_file_is_refused_before_the_model_is_looked_for(file, old, new, words):
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(RequestError) as caught:
        d3_apple.load("/no/such/model", calibration=file)
    assert str(caught.value).startswith(f"{file}: ")
    assert words in str(caught.value)
