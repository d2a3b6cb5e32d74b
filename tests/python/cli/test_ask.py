import json
import shutil
from pathlib import Path

import pytest

from d3_apple._sample import DEMO_IMAGE, DEMO_VIDEO

NOUL = {"type": "noul", "instructions": "Is it late?"}
REQUEST = {"state": "The parcel is late.", "questions": {"late": NOUL}}


def save(name, value):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(value))
    return name


def test_flags_spell_out_a_request(ask, tiny_model):
    finished = ask(
        *("--state", "A door.", "--image", DEMO_IMAGE, "--video", DEMO_VIDEO, "--json"),
        *("--score", "How far?", "1,2,3", "--noul", "Open?", "--noul", "Shut?"),
        *("--choice", "Which?", 'yes, "no, never" ,'),
    )
    questions = {
        "noul1": {"type": "noul", "instructions": "Open?"},
        "noul2": {"type": "noul", "instructions": "Shut?"},
        "choice1": {
            "type": "choice",
            "instructions": "Which?",
            "criteria": {"yes": None, "no, never": None},
        },
        "score1": {"type": "score", "instructions": "How far?", "criteria": ["1", "2", "3"]},
    }
    expected = tiny_model.system_one("A door.", questions, [DEMO_IMAGE], [DEMO_VIDEO])
    assert (finished.status, finished.err) == (0, "")
    assert finished.out == json.dumps(expected) + "\n"


@pytest.mark.parametrize("arguments", [["request.json"], ["-"], []])
def test_a_request_comes_from_a_file_or_a_pipe(ask, pipe, tiny_model, arguments):
    save("request.json", REQUEST)
    pipe(json.dumps(REQUEST).encode("utf-16"))
    assert json.loads(ask(*arguments, "--json").out) == tiny_model.system_one(**REQUEST)


@pytest.mark.parametrize("arguments", [["--state-file", "piped"], ["--state-file", "-"], []])
def test_a_state_comes_from_a_file_or_a_pipe(ask, pipe, tiny_model, arguments):
    pipe("Zoë\r\nwaits\r\n".encode("utf-8-sig"))
    response = json.loads(ask(*arguments, "--noul", "Is it late?", "--json").out)
    assert response == tiny_model.system_one("Zoë\nwaits", {"noul1": NOUL})


def test_flags_add_to_a_file_and_each_has_its_own_folder(ask, tiny_model):
    save("in/request.json", {**REQUEST, "images": ["ball.png"]})
    shutil.copy(DEMO_IMAGE, "in/ball.png")
    shutil.copy(DEMO_VIDEO, "ball.mp4")
    flags = ("--state", "Other.", "--video", "ball.mp4", "--noul", "Is it late?")
    finished = ask("in/request.json", *flags, "--output", "out/answer.json")
    assert (finished.status, finished.out) == (0, "")
    assert json.loads(Path("out/answer.json").read_text()) == tiny_model.system_one(
        "Other.", {"late": NOUL, "noul1": NOUL}, [DEMO_IMAGE], [DEMO_VIDEO]
    )


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "give a request file, or a question"),
        (["--nuol", "x"], 2, "--noul"),
        (["--choice", "Which?"], 2, "requires 2 arguments"),
        (["--choice", "a,b", "Which?"], 2, "a question and then options"),
        (["--choice", "Which?", "a,b,a"], 2, "'a' twice"),
        (["--noul", " "], 2, "is empty"),
        (["--noul", "x", "--max-pixels", "many"], 2, "--max-pixels"),
        (["--noul", "x", "--state", "a", "--state-file", "b"], 2, "not both"),
        (["-", "--state-file", "-"], 2, "cannot hold both"),
        (["good.json", "--output", "./good.json"], 2, "would overwrite"),
        (["good.json", "--output", "."], 1, "cannot write"),
        (["good.json", "--image", "absent.png"], 1, "images[0] (absent.png): there is no such"),
        (["good.json", "--video", "good.json"], 1, "videos[0] (good.json)"),
        (["good.json", "--noul", "x", "--limit", "questions=1"], 1, "--limit questions=N"),
        (["--score", "How?", "0,1,2,3,4,5,6,7,8,9,10"], 1, "question 'score1': score criteria"),
        (["door.mp4", "--noul", "x"], 2, "as --video door.mp4"),
        (["absent.json"], 1, "cannot read absent.json"),
        (["bad.json"], 1, "bad.json: unknown field 'sate\\x1b'; did you mean 'state'?"),
    ],
)
def test_a_mistake_takes_one_line_before_the_model_loads(ask, no_loading, arguments, status, words):
    save("good.json", REQUEST)
    save("bad.json", {"sate\x1b": ""})
    finished = ask(*arguments)
    [line] = finished.err.splitlines()
    assert (finished.status, finished.out) == (status, "")
    assert words in line


def test_a_failed_question_is_named_and_the_others_are_answered(ask):
    questions = {"odd": {"type": "maybe"}, "long": {**NOUL, "instructions": "word " * 900}}
    save("request.json", {"questions": {**questions, "late": NOUL}})
    finished = ask("request.json", "--limit", "prompt_tokens=600")
    odd, long = finished.err.splitlines()
    assert finished.status == 1
    assert odd.startswith("d3: question 'odd': unsupported question type")
    assert long.startswith("d3: question 'long': the prompt has")
    assert finished.out.startswith("late: Is it late?")


def test_a_run_that_fails_leaves_the_old_output(d3):
    Path("old.json").write_text("kept")
    for name in ("old.json", "new.json"):
        assert d3("ask", "--noul", "x", "--model", "./absent", "--output", name).status == 1
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"old.json": "kept"}


def test_json_holds_no_character_that_acts_on_a_terminal(ask):
    key = "é\x1b[2J\x9b\u202e\u2028"
    finished = ask(save("request.json", {"questions": {key: NOUL}}), "--json")
    assert finished.out.rstrip("\n").isprintable()
    assert "é" in finished.out
    assert list(json.loads(finished.out)["answers"]) == [key]
