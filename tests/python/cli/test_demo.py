import json
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import httpx
import pytest

from d3_apple import _sample
from d3_apple._sample import places

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_demo_answers_rightly_and_says_what_to_try(d3):
    finished = d3("demo")
    assert (finished.status, finished.err) == (0, f"d3: {_sample.NOTICE}\n")
    for words in ("this?  billing", "ball?  red", "ball?  blue", "All 7 answers", "d3 ask"):
        assert words in finished.out


def test_the_demo_fails_when_an_answer_is_wrong(d3, monkeypatch):
    monkeypatch.setitem(_sample.DEMO_VIDEO_LABELS, "colour", "green")
    finished = d3("demo", "--json")
    assert finished.status == 1
    assert "(video: colour is green, not blue)" in finished.err
    assert list(json.loads(finished.out)) == ["text", "picture", "video"]


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("ticket.json", ["billing"]),
        ("picture.yaml", ["red"]),
        ("tickets.jsonl", ["billing", "shipping", "technical"]),
    ],
)
def test_the_example_requests(d3, name, choices):
    finished = d3("ask", EXAMPLES / "requests" / name, "--model", "sample", "--json")
    answers = [
        a for line in finished.out.splitlines() for a in json.loads(line)["answers"].values()
    ]
    assert finished.status == 0
    assert finished.err.count(_sample.NOTICE) == 1
    assert [answer["choice"] for answer in answers if "choice" in answer] == choices


def test_the_drawn_cameras_raise_an_alarm_on_the_dashboard():
    command = [sys.executable, "-m", "d3_apple", "demo", "--cameras", "--json"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as demo:
        try:
            url = next(line for line in demo.stderr if "dashboard is at" in line).split()[-1]
            start = json.loads(demo.stdout.readline())
            site = httpx.get(f"{url}/api/site", trust_env=False, timeout=60).json()
        finally:
            demo.terminate()
        demo.communicate()
    assert (demo.returncode, start["event"]) == (0, "start")
    assert start["camera"] in [camera["name"] for camera in site["cameras"]]
    assert site["alarms_in_a_day"] >= 1


@pytest.mark.parametrize("view", [places.porch, places.driveway, places.garden, places.shed])
def test_the_sample_model_sees_no_ball_in_a_drawn_view(sample_model, view):
    answers = sample_model.system_one(None, _sample.MEDIA_QUESTIONS, images=[view()])["answers"]
    assert answers["present"]["noul"] < 0.2
