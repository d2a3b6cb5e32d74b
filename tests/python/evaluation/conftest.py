import json

import pytest

from d3_apple import Model, RequestError
from d3_apple._cli.options import ModelFlags
from d3_apple._core.limits import Limits
from d3_apple._core.questions import make_answer, parse_question


class ScriptedModel(Model):
    """Answers as the state says: `{question: {option key: weight}}`, and evenly where it is silent.

    A state of "refuse" is refused, a question scripted as "refuse" fails alone, and a state that is
    in `failures` raises its error.
    """

    name = backend = "scripted"

    def __init__(self):
        self.requests, self.failures, self.loads = [], {}, 0

    def system_one(self, state=None, questions=None, images=None, videos=None):
        self.requests.append({"state": state, "questions": questions, "images": images})
        if state == "refuse":
            raise RequestError("too much to read")
        if isinstance(state, str) and state in self.failures:
            raise self.failures[state]
        script = state if isinstance(state, dict) else {}
        answers = {key: self._answer(given, script.get(key)) for key, given in questions.items()}
        return {"model": self.name, "answers": answers, "usage": {}}

    def _answer(self, given, weights):
        question = parse_question(given, Limits())
        if weights == "refuse":
            return {"type": question.type, "error": "max_length_exceeded", "message": "too long"}
        return make_answer(question, [weights.get(k, 0) if weights else 1 for k in question.keys])

    def close(self):
        pass


@pytest.fixture
def scripted(monkeypatch):
    model = ScriptedModel()

    def load(flags):
        model.loads += 1
        return model

    monkeypatch.setattr(ModelFlags, "load", load)
    return model


@pytest.fixture
def lines(tmp_path):
    """`lines(rows)` writes JSON Lines. A row that is a string is written as it is."""

    def write(rows, name="cases.jsonl"):
        texts = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        (tmp_path / name).write_text("".join(f"{text}\n" for text in texts))
        return tmp_path / name

    return write


@pytest.fixture
def evaluate(d3, lines):
    """`evaluate(rows or file, *flags)` runs `d3 eval --json`, and adds its output as `json`."""

    def run(rows, *flags):
        done = d3("eval", lines(rows) if isinstance(rows, list) else rows, "--json", *flags)
        done.json = json.loads(done.out) if done.out else None
        return done

    return run


@pytest.fixture(scope="session")
def examples(pytestconfig):
    return pytestconfig.rootpath / "examples" / "eval"
