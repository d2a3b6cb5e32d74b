import json

import pytest

from d3_apple import BackendError, RequestError
from d3_apple._cli.options import ModelFlags
from d3_apple._tools.evaluation.clips import read_clip
from d3_apple._tools.tables.rows import Row
from support.media import write_clip
from support.watching import BLUE, RED, RedModel, solid

CLIP = {"video": "porch.mp4", "spans": {"red": [[4, 8], [12, 16]]}}


@pytest.fixture(autouse=True)
def porch(tmp_path):
    """Twenty seconds, red from 4 to 8 and from 12 to 16."""
    frames = [solid(RED if index // 8 in (1, 3) else BLUE) for index in range(40)]
    write_clip(tmp_path / "porch.mp4", frames, 2)


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "rules.toml").write_text('[rules.red]\nquestion = "Is it red?"\n')
    return "--rules", tmp_path / "rules.toml"


@pytest.fixture
def red(monkeypatch):
    model = RedModel()
    monkeypatch.setattr(ModelFlags, "load", lambda flags: model)
    return model


@pytest.mark.parametrize(
    "spans",
    [
        {"red": [[4, 8.5]]},
        {"red": [4, 8.5]},
        [[4, 8.5]],
        {"red": [["0:04", "00:00:08.5"]]},
        {"red": [{"start": "4", "end": "8.5"}]},
        {"red": [[6, 8.5], [4, 7], [5, 6]]},
    ],
)
def test_spans_as_people_write_them(tmp_path, spans):
    clip = read_clip(Row(1, {**CLIP, "spans": spans}), tmp_path, ["red"])
    assert (clip.problems, clip.spans) == ((), {"red": [(4, 8.5)]})


def test_hours_and_minutes(tmp_path):
    clip = read_clip(Row(1, {**CLIP, "spans": [["75:30", "2:03:04"]]}), tmp_path, ["red"])
    assert clip.spans == {"red": [(4530, 7384)]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spans": None}, '"spans" must map rules to times'),
        ({"spans": {}}, "with [] for never"),
        ({"spans": {"redd": []}}, "there is no rule 'redd'; did you mean 'red'?"),
        ({"spans": [[8, 4]]}, "ends before it starts"),
        ({"spans": [[4]]}, "a start and an end"),
        ({"spans": [[-1, 4]]}, "not -1"),
        ({"spans": [[True, 4]]}, "not True"),
        ({"spans": [["0:75", 90]]}, "not '0:75'"),
        ({"spans": [["1.2.3", 4]]}, "not '1.2.3'"),
        ({"spans": [["1,5", 4]]}, "not '1,5'"),
        ({"spans": [[4000, 8000]]}, "starts at 4000 s, but porch.mp4 lasts 20.0 s"),
        ({"video": "0"}, "no such file"),
        ({"video": "rtsp://127.0.0.1:9/live"}, "path of one video file"),
        ({"video": "rules.toml"}, "is not an MP4"),
        ({"spans": None, "questions": {}}, "leave out --rules"),
    ],
)
def test_a_mistake_is_reported_without_loading_the_model(
    scripted, evaluate, rules, change, message
):
    done = evaluate([{**CLIP, **change}], *rules)
    assert (done.status, scripted.loads) == (1, 0)
    assert "line 1: " in done.err
    assert message in done.err


@pytest.mark.parametrize("flags", [[], ["--window", 1, "--step", 0.5, "--crop", "0,0,0.5,1"]])
def test_the_alarms_are_those_of_d3_watch(red, d3, evaluate, rules, tmp_path, flags):
    watched = d3("watch", tmp_path / "porch.mp4", *rules, *flags, "--json", "--looks").out
    watched = [line for line in watched.splitlines() if '"look"' not in line]
    seen = [(len(video.frames), video.frames[0].shape) for video in red.videos]
    red.videos.clear()
    figures = evaluate([{**CLIP, "spans": []}], *rules, *flags).json["rules"]["red"]
    times = [time for alarm in figures["mistakes"] for time in (alarm["start"], alarm["end"])]
    assert times == [json.loads(line)["time"] for line in watched]
    assert (figures["false_alarms"], figures["false_alarms_per_hour"]) == (2, 360)
    assert [(len(video.frames), video.frames[0].shape) for video in red.videos] == seen


def test_conditions_are_replayed_as_d3_watch_applies_them(red, d3, evaluate, rules, tmp_path):
    child = '[rules.child]\nquestion = "?"\nwhen = "red"\nhold = 1\nevery = 2\n'
    rules[1].write_text(rules[1].read_text() + child)
    events = map(json.loads, d3("watch", tmp_path / "porch.mp4", *rules, "--json").out.splitlines())
    found = evaluate([{**CLIP, "spans": {"child": []}}], *rules).json["rules"]["child"]["mistakes"]
    times = [time for alarm in found for time in (alarm["start"], alarm["end"])]
    assert times == [event["time"] for event in events if event["rule"] == "child"] != []


@pytest.mark.parametrize(("mask", "missed"), [([], []), (["--mask", "0,0,1,1"], [61.5])])
def test_the_gate_is_replayed_and_what_it_would_miss_is_listed(
    red, evaluate, rules, tmp_path, mask, missed
):
    frames = [solid(RED if 120 <= index < 130 else BLUE) for index in range(160)]
    write_clip(tmp_path / "porch.mp4", frames, 2)
    page = tmp_path / "report.html"
    flags = "--skip-still", 600, *mask, "--report", page
    done = evaluate([{**CLIP, "spans": {"red": [[60, 65]]}}], *rules, *flags)
    gate = done.json["gate"]
    assert (done.json["rules"]["red"]["caught"], len(red.videos), gate["looks"]) == (1, 79, 79)
    assert [(one["kind"], one["start"]) for one in gate["mistakes"]] == [
        ("missed", t) for t in missed
    ]
    assert gate["still"] > 40
    assert gate["questions"] < gate["questions_without"] / 2
    assert f"Starts missed: {len(missed)}; added: 0" in page.read_text()


def test_the_search_asks_the_model_nothing_more(red, evaluate, rules):
    rules[1].write_text(rules[1].read_text() + "on = 0.95\n")
    figures = evaluate([CLIP], *rules).json["rules"]["red"]
    assert (figures["misses"], figures["suggested"]["misses"], len(red.videos)) == (2, 0, 19)


def test_a_rule_is_scored_only_where_it_is_labelled(red, evaluate, rules):
    rules[1].write_text(rules[1].read_text() + '[rules.other]\nquestion = "?"\n')
    done = evaluate([CLIP, {**CLIP, "spans": {"red": [], "other": []}}], *rules)
    assert [rule["seconds"] for rule in done.json["rules"].values()] == [40, 20]
    assert "rule 'other' is not scored on clips that leave it out" in done.err


def test_spans_that_were_never_watched_are_misses(red, evaluate, rules, monkeypatch, tmp_path):
    def refuse(*request, **media):
        raise RequestError("too many pixels")

    monkeypatch.setattr(red, "system_one", refuse)
    done = evaluate([CLIP, {**CLIP, "video": "gone.mp4"}], *rules, "--report", tmp_path / "r.html")
    figures = done.json["rules"]["red"]
    assert (done.status, figures["misses"], figures["false_alarms_per_hour"]) == (1, 4, None)
    assert [problem["kind"] for problem in done.json["problems"]] == ["refused", "unreadable"]
    assert "too many pixels" in (tmp_path / "r.html").read_text()


def test_a_clip_that_the_model_fails_on_costs_only_itself(red, evaluate, rules):
    def fail_once(*request, **media):
        del red.system_one
        raise BackendError("out of memory")

    red.system_one = fail_once
    done = evaluate([CLIP, CLIP], *rules)
    assert (done.status, done.json["rows_done"], done.json["stopped"]) == (1, 2, None)
    assert [problem["row"] for problem in done.json["problems"]] == [1]


def test_ctrl_c_keeps_the_looks_so_far(red, evaluate, rules, monkeypatch):
    def answer(*request, **media):
        if len(red.videos) == 9:
            raise KeyboardInterrupt
        return RedModel.system_one(red, *request, **media)

    monkeypatch.setattr(red, "system_one", answer)
    done = evaluate([CLIP, CLIP], *rules)
    figures = done.json["rules"]["red"]
    assert (done.status, figures["seconds"], figures["caught"], figures["misses"]) == (
        130,
        10,
        1,
        0,
    )


def test_resume_continues_within_a_clip(red, evaluate, rules, monkeypatch):
    def answer(*request, **media):
        if len(red.videos) == looks + looks // 2 + 4:
            raise KeyboardInterrupt
        return RedModel.system_one(red, *request, **media)

    arguments = [CLIP, CLIP], *rules, "--skip-still", "60"
    whole, looks = evaluate(*arguments).json, len(red.videos)
    monkeypatch.setattr(red, "system_one", answer)
    assert evaluate(*arguments).json["rows_done"] == 1
    monkeypatch.undo()
    monkeypatch.setattr(ModelFlags, "load", lambda flags: red)
    assert "the options changed" in evaluate(*arguments, "--resume", "--step", "2").err
    for _ in "resumed", "finished already":
        assert (evaluate(*arguments, "--resume").json, len(red.videos)) == (whole, 2 * looks)
