import itertools
from types import SimpleNamespace

import pytest

from d3_apple import BackendError
from d3_apple._tools.evaluation import decisions

TEAM = {"type": "choice", "criteria": {"billing": None, "shipping": None}}
QUESTIONS = {"team": TEAM, "late": {"type": "noul"}}
RIGHT = {"team": "billing", "late": True}
SURE = {"team": {"billing": 1}, "late": {"true": 1}}


def case(state=SURE, **fields):
    return {"state": state, "questions": QUESTIONS, "expected": RIGHT, **fields}


def counts(figures):
    return [figures[key] for key in ("decisions", "right", "wrong", "refused", "unreadable")]


def test_rows_without_an_answer_are_listed_and_count_as_wrong(scripted, evaluate):
    done = evaluate(
        [
            case(tags=["a"]),
            case(expected={"team": "shipping", "late": "yes"}, tags="b"),
            case("refuse", id="long", tags=["a"]),
            case({**SURE, "late": "refuse"}),
            "",
            "{broken",
            case(images=["gone.png"]),
            case(expected={"team": "biling", "late": True}),
        ]
    )
    result = done.json
    assert (done.status, result["rows"], result["rows_done"], result["stopped"]) == (1, 7, 7, None)
    assert counts(result) == [13, 5, 1, 3, 4]
    assert (result["accuracy"], result["answered_accuracy"]) == (5 / 13, 5 / 6)
    assert result["brier"] == pytest.approx(2 / 6)
    assert counts(result["questions"]["team"]) == [6, 2, 1, 1, 2]
    assert {tag: group["accuracy"] for tag, group in result["tags"].items()} == {"a": 0.5, "b": 0.5}
    assert [(p["row"], p["id"], p["kind"], p["questions"]) for p in result["problems"]] == [
        (3, "long", "refused", ["team", "late"]),
        (4, None, "refused", ["late"]),
        (6, None, "unreadable", []),
        (7, None, "unreadable", ["team", "late"]),
        (8, None, "unreadable", ["team"]),
    ]
    for problem in result["problems"]:
        assert f"line {problem['row']}: {problem['message']}" in done.err


def test_a_refusal_is_a_result_and_not_a_failure(scripted, evaluate, d3, lines, tmp_path):
    done = evaluate([case("refuse")])
    assert (done.status, done.json["accuracy"], done.json["brier"]) == (0, 0, None)
    shown = d3("eval", lines([case("refuse")]), "--report", tmp_path / "report.html")
    assert shown.status == 0
    assert "without the 2 refused, which count as wrong" in shown.out


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (case(expected=None), 'labels go under "expected"'),
        (case(expected={}), 'labels go under "expected"'),
        (case(expected="billing"), 'labels go under "expected"'),
        (case(gold=RIGHT), "keep one"),
        (case(expected={"teem": "billing"}), "not among the questions; did you mean 'team'?"),
        (case(expected={"team": "sales"}), "'sales' matches no option; use one of billing, ship"),
        (case(questions={"team": {"type": "choice"}}), "question 'team': choice criteria"),
        (case(questions='{"team": '), "questions: not JSON"),
        (case(image="a.png"), "did you mean 'images'?"),
        (case(None, body="Where is it?"), "unknown field 'body'"),
        (case(videos=["gone.mp4"]), "no such file"),
        ({"video": "a.mp4", "spans": []}, "give its rule file with --rules"),
        ("7", "expected an object"),
    ],
)
def test_a_mistake_is_reported_by_row_without_loading_the_model(scripted, evaluate, row, message):
    done = evaluate(["", row])
    assert (done.status, done.out, scripted.loads) == (1, "", 0)
    assert "cases.jsonl, line 2: " in done.err
    assert message in done.err


def test_a_mistake_in_the_last_row_is_reported_before_the_model_loads(evaluate, tmp_path):
    done = evaluate([case(), "{broken"], "--model", tmp_path)
    mistake, no_model = done.err.splitlines()
    assert "line 2: not JSON" in mistake
    assert "cases.jsonl" not in no_model


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--report", "cases.jsonl"], "ending in .html"),
        (["--report", "cases.jsonl/report.html"], "cannot write in"),
        (["--window", "4"], "--window is for clips"),
        (["--rules", "absent.toml"], "cannot read absent.toml"),
    ],
)
def test_a_bad_flag_takes_one_line(scripted, evaluate, monkeypatch, tmp_path, flags, message):
    monkeypatch.chdir(tmp_path)
    done = evaluate([case()], *flags)
    [line] = done.err.splitlines()
    assert message in line
    assert done.status
    assert not scripted.loads


def test_only_labelled_questions_are_asked(scripted, evaluate):
    blanks = [None, "", " ", float("nan"), {"label": None}]
    rows = [case(expected={"team": blank, "late": False}) for blank in blanks]
    done = evaluate([*rows, case(expected={"late": 0}, source="mail")])
    assert (done.status, done.json["decisions"], done.json["unlabelled"]) == (0, 6, 6)
    assert [list(request["questions"]) for request in scripted.requests] == [["late"]] * 6
    assert done.err == "d3: warning: the field 'source' is ignored\n"


def test_tags_that_look_the_same_are_one_group(scripted, evaluate):
    rows = [case(tags=tags) for tags in ("café", [" cafe\u0301", "café"], ["", None])]
    assert {tag: counts(all_)[0] for tag, all_ in evaluate(rows).json["tags"].items()} == {
        "café": 4
    }


def test_flips_are_choices_that_change_when_reversed(scripted, evaluate):
    rows = [case(), case("no preference, so the first option"), case(), case()]
    result = evaluate(rows).json
    assert (result["flips"], result["reversed"], result["flip_rate"]) == (1, 4, 0.25)
    assert result["questions"]["late"]["flip_rate"] is None
    [reversed_] = scripted.requests[1]["questions"].values()
    assert list(reversed_["criteria"]) == ["shipping", "billing"]
    scripted.requests.clear()
    assert evaluate(rows, "--no-flip").json["flip_rate"] is None
    assert len(scripted.requests) == 4


def test_latency_leaves_out_reversed_and_refused_requests(scripted, evaluate, monkeypatch):
    def clock():  # The nth request takes n seconds.
        return sum(range(len(scripted.requests) + 1))

    monkeypatch.setattr(decisions, "time", SimpleNamespace(perf_counter=clock))
    latency = evaluate([case(), case(), case(), case("refuse")]).json["latency_ms"]
    assert latency == {"median": 3000, "p90": 4600, "max": 5000}


@pytest.mark.parametrize(
    ("error", "status", "reason", "outlived"),
    [(KeyboardInterrupt(), 130, "interrupted", 0), (BackendError("gone"), 1, "gone", 2)],
)
@pytest.mark.parametrize("before", [0, 2])
def test_a_run_that_stops_reports_what_was_done(
    scripted, evaluate, d3, tmp_path, error, status, reason, outlived, before
):
    scripted.failures["stop"] = error
    rows = [*itertools.repeat(case(), before), *[case("stop")] * 3, case(), "{broken"]
    done, covered = evaluate(rows, "--report", tmp_path / "report.html"), before + outlived
    assert (done.status, done.json["stopped"], done.json["rows_done"]) == (status, reason, covered)
    assert counts(done.json)[1] == 2 * before
    assert f"This covers {covered} of the rows" in (tmp_path / "report.html").read_text()
    assert f"{covered} of {before + 5} rows" in d3("eval", tmp_path / "cases.jsonl").out


def test_a_row_that_the_model_fails_on_costs_only_itself(scripted, evaluate):
    scripted.failures["fail"] = BackendError("out of memory")
    done = evaluate([case("fail"), case("fail"), case(), case("fail"), case()])
    assert (done.status, done.json["stopped"], done.json["rows_done"]) == (1, None, 5)
    assert [problem["row"] for problem in done.json["problems"]] == [1, 2, 4]
    assert done.err.count("out of memory") == 3


def test_the_view_has_the_figures_and_nothing_that_a_terminal_would_obey(scripted, d3, lines):
    key = "[bold]\x1b[2Jteam"
    rows = [
        {"state": {key: {answer: 1}}, "questions": {key: TEAM}, "expected": "billing"}
        for answer in ("billing", "billing", "billing", "shipping")
    ]
    out = d3("eval", lines(rows)).out
    shown = [" ".join(line.split()) for line in out.splitlines()]
    assert "\x1b" not in out
    assert "Accuracy 75.0% 3 of 4 decisions (95% interval 30.1% to 95.4%)" in shown
    assert r"[bold]\x1b[2Jteam 4 75.0% 0.500 0.250 0.0% 0" in shown
    assert shown[-2:] == ["billing shipping", "billing 3 1"]


def test_many_questions_and_options_stay_readable(scripted, d3, lines, tmp_path):
    wide = {"type": "choice", "criteria": dict.fromkeys(f"option{n}" for n in range(77))}
    rows = [{"questions": {f"q{n}": wide}, "expected": f"option{n // 99}"} for n in range(100)]
    out = d3("eval", lines(rows), "--report", tmp_path / "report.html").out
    assert "and 76 more that did no worse" in out
    assert "q99  commonest mistakes" in out
    assert "least accurate of 100" in (tmp_path / "report.html").read_text()
