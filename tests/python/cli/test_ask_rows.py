import itertools
import json
import sys
from concurrent.futures import wait
from pathlib import Path
from types import SimpleNamespace

import pytest

from d3_apple import BackendError
from d3_apple._cli import results
from d3_apple._core.jobs import failed_with
from d3_apple._host.local import LocalModel
from d3_apple._tools.tables.rows import is_csv
from support.serving import close_to

QUESTIONS = {"late": {"type": "noul", "instructions": "Is it late?"}}


def save(*rows):
    lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
    Path("rows.jsonl").write_text("\n".join(lines))
    return "rows.jsonl"


def row(state, **fields):
    return {"state": state, "questions": QUESTIONS, **fields}


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def test_empty_states_get_one_warning(ask):
    done = ask(save(row("Late."), row(" "), row(""), row(None)))
    [warning] = [line for line in done.err.splitlines() if "empty" in line]
    assert (done.status, len(parsed(done.out))) == (0, 4)
    assert "rows.jsonl, line 2: the state is empty" in warning
    assert "the state is empty" in ask("--state", "", "--noul", "Late?").err


@pytest.mark.parametrize(
    "text",
    [
        "Hi,\nit is late, again",
        "Late, again\nSorry, Bob",
        "Paid 1,200\nnot 1,300",
        "a,b",
        "a: b,c\nd: e,f",
    ],
)
def test_prose_and_yaml_are_not_taken_for_csv(text):
    assert not is_csv(text)


def test_bad_rows_keep_their_places_and_lose_no_others(ask, tiny_model):
    finished = ask(
        save(
            row("a", id="first", expected={"late": True}),
            '{"state": ',
            "",
            row("b", id=7, images=["absent.png"]),
            row("c", id=float("nan")),
            {"questions": {"odd": 1, **QUESTIONS}},
            row("d"),
        )
    )
    first, cut, absent, nan, partial, last = parsed(finished.out)
    assert first == {
        "line": 1,
        "id": "first",
        **close_to(tiny_model.system_one("a", QUESTIONS), 1e-5),
    }
    assert cut == {"line": 2, "error": "not JSON: expecting value at column 11"}
    assert (absent["id"], "no such file" in absent["error"]) == (7, True)
    assert nan == {"line": 5, "error": "the id holds nan, which JSON cannot express"}
    assert ["error" in answer for answer in partial["answers"].values()] == [True, False]
    assert last == {"line": 7, **close_to(tiny_model.system_one("d", QUESTIONS), 1e-5)}
    *complaints, _answers, _failures, summary = finished.err.splitlines()
    assert [line.split(": ")[1] for line in complaints] == [
        f"rows.jsonl, line {line}" for line in (2, 4, 5, 6)
    ]
    assert (finished.status, summary) == (1, "d3: 2 of 6 rows answered in full")


@pytest.mark.parametrize(("states", "kept"), [("axxaxxa", "axxaxxa"), ("axxxa", "axx")])
def test_a_backends_failure_spoils_one_row_until_three_come_running(ask, monkeypatch, states, kept):
    submit = LocalModel.submit

    def failing_at_x(model, state, **rest):
        if state == "x":
            return failed_with(BackendError("out of memory"))
        return submit(model, state, **rest)

    monkeypatch.setattr(LocalModel, "submit", failing_at_x)
    finished = ask(save(*map(row, states)))
    errors = [result.get("error") for result in parsed(finished.out)]
    assert errors == ["out of memory" if state == "x" else None for state in kept]
    assert (finished.status, finished.err.count("out of memory\n")) == (1, states.count("x"))


def test_flags_ask_the_same_of_every_row(ask, pipe, tiny_model):
    pipe(b'{"state": "a"}\n{"state": "b"}\n')
    finished = ask("-", "--noul", "Is it late?")
    assert finished.status == 0
    assert [result["answers"]["noul1"] for result in parsed(finished.out)] == [
        tiny_model.system_one(state, QUESTIONS)["answers"]["late"] for state in "ab"
    ]


def test_each_result_is_on_disk_before_the_next_and_ctrl_c_keeps_them(ask, monkeypatch):
    submit, written = LocalModel.submit, []

    def interrupted_at_c(model, state, **rest):
        if state != "a":
            written.append(len(parsed(Path("out.jsonl").read_text())))
        if state == "c":
            raise KeyboardInterrupt
        wait([future := submit(model, state, **rest)])
        return future

    Path("out.jsonl").write_text("an older run\n")
    monkeypatch.setattr(LocalModel, "submit", interrupted_at_c)
    finished = ask(save(*map(row, "abcd")), "--output", "out.jsonl")
    assert (finished.status, written) == (130, [1, 2])
    assert "interrupted after 2" in finished.err
    assert [result["line"] for result in parsed(Path("out.jsonl").read_text())] == [1, 2]


def test_a_log_gets_progress_as_lines(ask, monkeypatch):
    monkeypatch.setattr(results, "_SECONDS_BETWEEN_LINES", 0)
    clock = itertools.count(0, 2)  # which is read twice before the rows, and thrice for each
    monkeypatch.setattr(results, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert ask(save(row("a"), row("b"))).err.splitlines()[:2] == [
        "d3: 1 of 2 rows done, 6.0 s each, 0:00:06 left",
        "d3: 2 of 2 rows done, 6.0 s each, 0:00:00 left",
    ]


def test_a_terminal_gets_a_bar_that_stays_out_of_the_results(ask, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    finished = ask(save(row("a"), row("b")))
    assert "2 of 2" in finished.err and "0:00:00 left" in finished.err
    assert len(parsed(finished.out)) == 2


def test_rows_that_are_all_bad_load_no_model(ask, no_loading):
    finished = ask(save("nonsense", row("a", images=["absent.png"])))
    assert [set(result) for result in parsed(finished.out)] == [{"line", "error"}] * 2


@pytest.mark.parametrize("option", [("--model", "./absent"), ("--dtype", "float8")])
def test_a_model_that_cannot_load_ends_the_run_at_once(ask, option):
    finished = ask(save(row("a"), row("b")), *option)
    assert (finished.status, finished.out, len(finished.err.splitlines())) == (1, "", 1)


def test_a_warning_is_shown_once(ask):
    noted = {"questions": {"late": {"type": "noul", "note": ""}}}
    assert ask(save(noted, noted)).err.count("d3: warning: the field 'note'") == 1
