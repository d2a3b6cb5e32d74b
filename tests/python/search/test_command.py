import csv
import json
import re
from pathlib import Path

import cv2
import pytest

from d3_apple import BackendError
from d3_apple._cli import results
from d3_apple._cli.options import ModelFlags
from d3_apple._tools.search.clips import Clips
from support.media import MEDIA


def rows(finished):
    return [json.loads(line) for line in finished.out.splitlines()]


def redness(path):
    capture, frames = cv2.VideoCapture(str(path)), []
    while (frame := capture.read()[1]) is not None:
        frames.append(bool(frame[0, 0, 2] > frame[0, 0, 0]))
    return frames


def fail_after(model, monkeypatch, looks, error):
    answer = model.system_one

    def system_one(*arguments, **keywords):
        if len(model.videos) == looks:
            model.videos.append(None)
            raise error
        return answer(*arguments, **keywords)

    monkeypatch.setattr(model, "system_one", system_one)


def test_text_has_clock_times_and_the_summary_tells_of_the_gate(find, film):
    film(30, (12.5, 20), rate=2)
    found = find("clip.mp4")
    assert found.status == 0
    assert found.out == "clip.mp4  0:00:12.5 - 0:00:20.0  noul1   90%  Is it red?\n"
    assert re.match(r"d3: 1 span in 0:00:30.0 of video; \d+% of looks .*--skip-still 0", found.err)
    ungated = find("clip.mp4", "--skip-still", 0)
    assert (ungated.out, ungated.err) == (found.out, "d3: 1 span in 0:00:30.0 of video\n")


def test_folders_and_globs_and_an_unreadable_file_that_costs_only_itself(find, film):
    for name in "day/2.mp4", "day/10.mp4", "night.mp4":
        film(8, (2, 5), name=name)
    Path("day/3.mp4").write_text("not a video")
    Path("day/._2.mp4").write_text("clutter")
    found = find("day", "absent.mp4", "n*.mp4", "--json")
    assert rows(found) == [
        {"file": name, "rule": "noul1", "start": 2, "end": 5, "probability": 0.9}
        for name in ("day/2.mp4", "day/10.mp4", "night.mp4")
    ]
    assert found.status == 1
    assert "d3: day/3.mp4: this is not an MP4" in found.err
    assert "d3: absent.mp4: there is no such file" in found.err
    assert "2 of 5 files failed" in found.err


def test_a_mistyped_name_loads_no_model_and_replaces_no_output(find, film, monkeypatch):
    monkeypatch.setattr(ModelFlags, "load", lambda _: pytest.fail("the model was loaded"))
    Path("spans.csv").write_text("earlier")
    finished = find("porhc.mp4", "-o", "spans.csv")
    assert (finished.status, finished.err) == (1, "d3: porhc.mp4: there is no such file\n")
    assert Path("spans.csv").read_text() == "earlier"


def test_a_file_named_twice_is_searched_once_and_its_clip_is_no_flag(find, film):
    path = film(4, (0, 2), name="-door.mp4")
    (row,) = rows(find(".", str(path), "--clips", "clips", "--json"))
    assert (row["file"], repr(row["start"])) == ("-door.mp4", "0.0")
    assert Path(row["clip"]).name == "door-00h00m00s-noul1.mp4"


def test_progress_counts_all_the_footage(find, film, monkeypatch):
    monkeypatch.setattr(results, "_SECONDS_BETWEEN_LINES", 0)
    found = find(film(4, name="a.mp4"), film(4, name="b.mp4"))
    assert re.search(r"d3: 0:04 of 0:08 searched, [\d,.]+x real time, 0:\d\d:\d\d left", found.err)


def test_a_long_step_does_not_hide_a_short_event(find, film):
    found = find(film(12, (5, 6)), "--step", 2, "--json")
    assert [(row["start"], row["end"]) for row in rows(found)] == [(5, 6)]


def test_rules_that_would_hide_spans_are_told_of(d3, red_model, film):
    Path("rules.toml").write_text('[rules.red]\nquestion = "Red?"\ncooldown = 60')
    found = d3("find", film(16, (2, 5), (10, 13)), "--rules", "rules.toml", "--json")
    assert [(row["rule"], row["start"]) for row in rows(found)] == [("red", 2), ("red", 10)]
    assert "rule 'red': cooldown and every would hide spans" in found.err


def test_the_ending_decides_the_output_and_finding_nothing_replaces_an_old_one(find, film):
    film(8, (2, 5), name="=a.mp4")
    assert find("=a.mp4", "-o", "spans.csv").out == ""
    assert list(csv.reader(Path("spans.csv").read_text().splitlines())) == [
        ["file", "rule", "start", "end", "probability"],
        ["'=a.mp4", "noul1", "2.0", "5.0", "0.9"],
    ]
    found = find("=a.mp4", "-o", "spans.jsonl", "--json")
    assert Path("spans.jsonl").read_text() == found.out != ""
    find(film(3), "-o", "spans.jsonl")
    assert Path("spans.jsonl").read_text() == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "clip.mp4"], "ends in .csv"),
        (["--report", "clip.mp4"], "ending in .html"),
        (["--clips", "clip.mp4"], "cannot write in"),
        (["--skip-still", 0, "--mask", "0,0,1,0.1"], "--mask belongs to the motion gate"),
        (["--skip-still", -1], "skip_still must be seconds"),
        (["--window", 0.3], "make it a multiple"),
        (["*.mov"], "there are no videos in *.mov"),
        (["rtsp://user:secret@camera.invalid/?a"], "d3: d3 find reads files, not URLs"),
    ],
)
def test_mistakes_are_found_before_the_model_loads(find, film, monkeypatch, arguments, message):
    monkeypatch.setattr(ModelFlags, "load", lambda _: pytest.fail("the model was loaded"))
    found = find(film(1), *arguments)
    assert found.status and message in found.err and found.err.count("\n") == 1


def test_clips_show_their_spans_and_replace_no_file(find, film):
    film(20, (0, 3), (12, 16), name="front/cam.mp4")
    film(8, (0, 5), name="back/cam.mp4")
    first = rows(find(".", "--clips", "clips", "--json"))
    assert {Path(row["clip"]).name: redness(row["clip"]) for row in first} == {
        "back_cam-00h00m00s-noul1.mp4": [True] * 50,
        "front_cam-00h00m00s-noul1.mp4": [True] * 30,
        "front_cam-00h00m12s-noul1.mp4": [False] * 5 + [True] * 40,
    }
    Path(first[0]["clip"]).write_text("edited")
    again = rows(find(".", "--clips", "clips", "--json"))
    assert [row["clip"] for row in again] == [row["clip"][:-4] + "-2.mp4" for row in first]
    assert Path(first[0]["clip"]).read_text() == "edited"


@pytest.mark.parametrize(
    "name", ["vfr.mp4", "held_end.mov", "hflip.mov", "stream.ts", "b_frames.avi", "one.mp4"]
)
def test_a_clip_of_an_awkward_file_lasts_as_long_as_its_span(
    find, red_model, monkeypatch, tmp_path, name
):
    yes = {"answers": {"noul1": {"type": "noul", "noul": 1}}}
    monkeypatch.setattr(red_model, "system_one", lambda *_, **__: yes)
    (row,) = rows(find(MEDIA / name, "--clips", tmp_path, "--json"))
    rate = cv2.VideoCapture(row["clip"]).get(cv2.CAP_PROP_FPS)
    assert row["start"] == 0
    assert len(redness(row["clip"])) / rate == pytest.approx(row["end"], abs=1 / rate)


def test_the_page_holds_its_images_and_escapes_text(d3, red_model, film):
    film(16, (2, 5), (10, 13), name="home/<b>.mp4")
    Path("home/bad.mp4").touch()
    d3("find", Path("home").absolute(), "--noul", "<script>?", "--report", "page.html")
    page = Path("page.html").read_text()
    assert "<script" not in page and "<b>.mp4" not in page and "home/" not in page
    assert "&lt;script&gt;?" in page and "&lt;b&gt;.mp4" in page and "the file is empty" in page
    assert page.count("<figure") == 2 and "0:00:10.0 to 0:00:13.0" in page
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )


def test_a_stop_keeps_what_was_found_and_ends_an_open_span(find, film, red_model, monkeypatch):
    fail_after(red_model, monkeypatch, 28, KeyboardInterrupt)
    outputs = "-o", "spans.csv", "--report", "page.html", "--json"
    found = find(film(60, (2, 5), (10, 60), rate=2), "--skip-still", 0, *outputs)
    first, second = rows(found)
    assert (found.status, first["end"], second["start"]) == (130, 5, 10)
    assert 10 < second["end"] < 59 and "stopped at 0:00:" in found.err
    assert len(Path("spans.csv").read_text().splitlines()) == 3
    assert "The search was stopped" in Path("page.html").read_text()


def test_a_stop_while_a_clip_is_cut_keeps_its_span(find, film, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Clips, "cut", interrupt)
    (row,) = rows(find(film(12, (2, 5)), "--clips", "clips", "--json"))
    assert (row["end"], row["clip"]) == (5, None)


def test_a_failure_of_the_model_costs_the_rest_of_one_file(find, film, red_model, monkeypatch):
    fail_after(red_model, monkeypatch, 10, BackendError("out of memory"))
    film(60, (0, 60), name="a.mp4", rate=2)
    film(8, (2, 5), name="b.mp4")
    found = find("a.mp4", "b.mp4", "--skip-still", 0, "--json")
    assert [(row["file"], row["start"]) for row in rows(found)] == [("a.mp4", 0), ("b.mp4", 2)]
    assert found.status == 1 and "d3: a.mp4: out of memory" in found.err
