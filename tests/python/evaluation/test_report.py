import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from d3_apple import _sample
from d3_apple._cli import eval_run
from d3_apple._tools.evaluation.report.exhibits import trace

MARKUP = '"><script>alert(1)</script><img src=x>{{ 7 * 7 }}&amp;'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.elements if tag == wanted]

    def check_is_inert(self):
        assert not [*self.all("script"), *self.all("link"), *self.all("iframe")]
        for _, attributes in self.elements:
            assert attributes.get("src", "data:").startswith("data:")
            assert attributes.get("href", "#").startswith("#")
        assert "url(" not in self.text


@pytest.fixture
def report(evaluate, tmp_path):
    def make(rows, *flags):
        evaluate(rows, *flags, "--report", tmp_path / "new" / "report.html")
        return Page(tmp_path / "new" / "report.html")

    return make


def test_text_in_cases_stays_text(scripted, report):
    def marked(place):
        return f"{place}{MARKUP}"

    criteria = dict.fromkeys([marked("first"), marked("second")])
    question = {"type": "choice", "instructions": marked("instructions"), "criteria": criteria}
    row = {
        "id": marked("id") + "\ud800",
        "tags": [marked("tag")],
        "state": marked("state"),
        "questions": {marked("key"): question},
    }
    page = report([{**row, "expected": marked("second")}, {**row, "expected": "<script>"}])
    page.check_is_inert()
    assert not page.all("img")
    for place in "id", "tag", "state", "key", "instructions", "first", "second":
        assert marked(place) in page.text
    assert "the label '<script>' matches no option" in page.text


def test_text_in_rules_stays_text_and_alarms_are_drawn(scripted, report, examples, tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text(f"[rules.'{MARKUP}']\nquestion = 'instructions{MARKUP}'\non = 0.5\n")
    (tmp_path / "<img>.mp4").symlink_to(examples / "visits.mp4")
    page = report([{"video": "<img>.mp4", "spans": [[20, 30]]}], "--rules", rules)
    page.check_is_inert()
    assert f"instructions{MARKUP}" in page.text
    assert "<img>.mp4" in page.text
    bands = {band["class"]: band["style"] for band in page.all("i") if "style" in band}
    assert bands["miss"] == bands["labelled"] == "left: 50.0%; width: 25.0%"
    assert bands["false-alarm"] == "left: 6.25%; width: 93.75%"


def test_the_plots_have_a_dot_for_each_bin(scripted, report):
    row = {"state": {"q": {"true": 3, "false": 1}}, "questions": {"q": {"type": "noul"}}}
    page = report([{**row, "expected": label} for label in (True, False, False, False)])
    # 75% sure and 25% right, in a square of 200 whose y runs down: overall, then by question.
    assert [(dot["cx"], dot["cy"]) for dot in page.all("circle")] == [("150.0", "150.0")] * 2


def test_mistakes_show_their_images_and_frames(scripted, report, examples):
    row = {"questions": {"q": {"type": "noul"}}, "expected": False}
    media = [{"images": [str(examples / "picture-0.png")]}, {"videos": [str(_sample.DEMO_VIDEO)]}]
    page = report([row | item for item in media])
    page.check_is_inert()
    image, *frames = (
        np.array(Image.open(io.BytesIO(base64.b64decode(image["src"].partition(",")[2]))), int)
        for image in page.all("img")
    )
    assert (image[..., 0] - image[..., 2]).max() > 80  # the red ball
    has_blue_ball = [(frame[..., 2] - frame[..., 0]).max() > 80 for frame in frames]
    assert (len(frames), has_blue_ball[0], has_blue_ball[-1]) == (4, False, True)


def test_a_long_trace_is_thinned_but_keeps_a_spike():
    points = trace([(time, float(time == 5000)) for time in range(20_000)], 20_000).split()
    assert len(points) < 1010
    assert "250,0.0" in points


def test_the_report_outlives_a_closed_pipe(scripted, report, monkeypatch):
    def hang_up(result):
        raise BrokenPipeError

    monkeypatch.setattr(eval_run, "print_json", hang_up)
    assert "1 of 1" in report([{"questions": {"q": {"type": "noul"}}, "expected": True}]).text


def test_rows_may_word_one_question_differently(scripted, report):
    rows = [
        {"state": "", "questions": {"q": {"type": "noul", "instructions": text}}, "expected": True}
        for text in ("Late?", "Delayed?", "Late?", "Overdue?")
    ]
    assert "Late? and 2 other wordings" in report(rows).text
