import datetime
import json
import sys

import pyarrow
import pyarrow.parquet
import pytest

STATE = {"late": {"false": 0.8, "true": 0.2}, "mood": {"0": 0.1, "1": 0.9}}
QUESTIONS = {"late": {"type": "noul"}, "mood": {"type": "score", "criteria": ["calm", "cross"]}}
GOLD = {
    "late": {"type": "noul", "label": "false", "probabilities": {"false": 0.6, "true": 0.4}},
    "mood": {"type": "score", "label": "1", "probabilities": {"0": 0.5, "1": 0.5}, "confidence": 0},
}
TYPED_DECISION = {
    "id": "a-1",
    "workflow": "customer_service",
    "split": "test",
    "n_questions": 2,
    "state": json.dumps(STATE),
    "questions": json.dumps(QUESTIONS),
    "gold": json.dumps(GOLD),
    "factors": '{"secret": true}',
    "label_agreement": "{}",
    "late__label": "false",
}


@pytest.fixture
def parquet(tmp_path):
    def write(rows):
        table = pyarrow.Table.from_struct_array(pyarrow.array(rows))
        pyarrow.parquet.write_table(table, tmp_path / "cases.parquet")
        return tmp_path / "cases.parquet"

    return write


@pytest.mark.parametrize("as_parquet", [True, False])
def test_the_typed_decisions_layout(scripted, evaluate, parquet, as_parquet):
    done = evaluate(parquet([TYPED_DECISION]) if as_parquet else [TYPED_DECISION])
    assert (done.status, done.err) == (0, "")
    assert scripted.requests == [{"state": STATE, "questions": QUESTIONS, "images": ()}]
    assert done.json["tags"]["customer_service"]["right"] == 2
    assert done.json["soft_brier"] == pytest.approx((2 * 0.2**2 + 2 * 0.4**2) / 2)


def test_a_state_is_decoded_only_if_it_is_json_beside_encoded_questions(scripted, evaluate):
    texts = ["[urgent] call me", "42"]
    rows = [{**TYPED_DECISION, "state": text} for text in texts]
    evaluate([*rows, {**TYPED_DECISION, "questions": QUESTIONS}])
    assert [request["state"] for request in scripted.requests] == [*texts, json.dumps(STATE)]


def test_struct_columns_lose_their_padding(scripted, evaluate, parquet):
    rows = [
        {"state": "hi", "questions": {key: QUESTIONS[key]}, "expected": {key: label}}
        | {"id": datetime.date(2026, 1, day)}
        for day, key, label in [(1, "late", "yes"), (2, "mood", "calm"), (3, "mood", "livid")]
    ]
    done = evaluate(parquet(rows))
    asked = [request["questions"] for request in scripted.requests]
    assert asked == [row["questions"] for row in rows[:2]]
    assert (done.json["right"], done.json["problems"][0]["id"]) == (2, "2026-01-03")
    assert "questions is a struct column" in done.err
    assert "cases.parquet, row 3: question 'mood'" in done.err


def test_images_beside_the_file_or_inside_it(evaluate, parquet, examples, tmp_path):
    red = (examples / "picture-0.png").read_bytes()
    (tmp_path / "beside.png").write_bytes(red)
    *_, example, _, _, _ = map(json.loads, (examples / "cases.jsonl").read_text().splitlines())
    row = {"questions": json.dumps(example["questions"]), "expected": {"colour": "red"}}
    images = [{"bytes": red, "path": "absent.png"}, {"bytes": None, "path": "beside.png"}]
    done = evaluate(parquet([{**row, "images": one} for one in images]), "-m", "sample")
    assert (done.status, done.json["right"]) == (0, 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.parquet", b"PAR1 cut short", "is damaged, or is not Parquet"),
        ("a.parquet", b"", "is damaged, or is not Parquet"),
        ("a.parquet", None, "No such file"),
        ("a.jsonl", None, "No such file"),
        ("a.jsonl", b"\n", "is empty"),
        ("a.csv", b"state,label\n", "a table needs a question"),
    ],
)
def test_an_unreadable_file_takes_one_line(scripted, evaluate, tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    done = evaluate(tmp_path / name)
    [line] = done.err.splitlines()
    assert (done.status, scripted.loads) == (1, 0)
    assert name in line
    assert message in line


def test_parquet_names_its_extra(evaluate, parquet, monkeypatch):
    file = parquet([TYPED_DECISION])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "d3-apple[tables]" in evaluate(file).err
