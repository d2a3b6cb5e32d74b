"""`d3 calibrate`, with the sample model and labels that disagree with it."""

import json
from pathlib import Path

import pytest

from d3_apple import BackendError
from d3_apple._cli.options import ModelFlags
from d3_apple._host.local import LocalModel

REFUND = {"type": "noul", "instructions": "Does the customer want a refund?"}
MODEL = ("--model", "sample", "--dtype", "float32")
MESSAGES = ["I want my money back.", "My package is late."]


@pytest.fixture(autouse=True)
def cases(tmp_path, monkeypatch):
    """The model is sure of every row, and one label in four says otherwise."""
    monkeypatch.chdir(tmp_path)
    rows = [
        {
            "state": f"{MESSAGES[row % 2]} Order {row}.",
            "questions": {"refund": REFUND},
            "expected": (row % 2 == 0) != (row % 8 < 2),
        }
        for row in range(32)
    ]
    (path := Path("cases.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_a_fit_is_reported_written_and_used(d3, cases):
    done = d3("calibrate", cases, "--output", "fit.json", *MODEL, "--json")
    [found] = json.loads(done.out)["questions"]
    assert (done.status, found["kept"], found["labels"]) == (0, "temperature", 32)
    assert found["after"]["log_loss"] < 0.7 < found["before"]["log_loss"]

    plain = json.loads(d3("eval", cases, *MODEL, "--json").out)
    for name in "accuracy", "brier", "calibration_error":
        assert found["before"][name] == pytest.approx(plain[name], abs=1e-4)
    done = d3("eval", cases, *MODEL, "--json", "--calibration", "fit.json")
    assert json.loads(done.out)["brier"] == pytest.approx(found["after"]["brier"], abs=0.03)
    asked = ("--state", MESSAGES[0], "--noul", REFUND["instructions"], "--json")
    done = d3("ask", *asked, *MODEL, "--calibration", "fit.json", "--max-pixels", 65_536)
    assert 0.6 < json.loads(done.out)["answers"]["noul1"]["noul"] < 0.85
    assert "warning" not in done.err

    table = d3("calibrate", cases, "-o", "again.json", *MODEL).out
    assert Path("again.json").read_bytes() == Path("fit.json").read_bytes()
    after = next(line.split() for line in table.splitlines() if "after" in line)
    assert after[:3] == ["after", "75.0%", f"{found['after']['log_loss']:.3f}"]
    assert f"refund: kept a temperature of {found['temperature']:.3g}" in table


def test_a_table_gives_the_same_fit(d3, cases):
    rows = map(json.loads, cases.read_text().splitlines())
    lines = [f"{row['state']};{'Yes' if row['expected'] else 'no'}" for row in rows]
    Path("cases.csv").write_text("\n".join(["Text;Refund", *reversed(lines)]), "utf-8-sig")
    table = ("cases.csv", "--column", "text", "--noul", REFUND["instructions"], "--label", "refund")

    def temperature(*arguments):
        done = d3("calibrate", *arguments, "-o", "fit.json", *MODEL, "--json")
        return json.loads(done.out)["questions"][0]["temperature"]

    assert 2 < temperature(*table) == pytest.approx(temperature(cases), abs=1e-3)


def test_bad_rows_are_listed_and_left_out(d3, cases):
    first, second, *_ = cases.read_text().splitlines()
    rows = [first, second.replace("refund?", "call?"), "{oops", first.replace("false", '"perhaps"')]
    rows.append(first.replace("Order", "Order " * 300))
    cases.write_text("\n".join(rows))
    done = d3("calibrate", cases, "-o", "fit.json", *MODEL, "--limit", "prompt_tokens=250")
    assert done.status == 1
    assert [f"line {line}: " in done.err for line in range(1, 6)] == [False] * 2 + [True] * 3
    assert "refund #2 (Does the customer want a call?): unchanged, since it has fewer" in done.out
    assert "left out: 3 labels" in done.out
    assert json.loads(Path("fit.json").read_text())["questions"] == []


@pytest.mark.parametrize("error", [KeyboardInterrupt, BackendError("out of memory")])
def test_a_run_that_stops_leaves_the_old_file(d3, cases, monkeypatch, error):
    def fail(*_, **__):
        raise error

    for name in "system_one", "submit":
        monkeypatch.setattr(LocalModel, name, fail)
    Path("fit.json").write_text("old")
    assert d3("calibrate", cases, "-o", "fit.json", *MODEL).status != 0
    assert Path("fit.json").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-o", "cases.jsonl"], "would overwrite"),
        (["-o", "link.json"], "would overwrite"),
        (["-o", "."], "takes a file"),
        (["-o", "-"], "takes a file"),
        (["-o", "cases.jsonl/fit.json"], "cannot write"),
        (["-o", "fit.json", "--calibration", "old.json"], "leave out --calibration"),
    ],
)
def test_mistakes_are_found_before_the_model_loads(d3, cases, monkeypatch, arguments, words):
    monkeypatch.setattr(ModelFlags, "load", lambda _: pytest.fail("the model was loaded"))
    Path("link.json").symlink_to(cases)
    before = cases.read_text()
    done = d3("calibrate", cases, *arguments)
    assert (done.status != 0, done.err.count("\n"), cases.read_text()) == (True, 1, before)
    assert words in done.err
