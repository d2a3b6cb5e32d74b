"""`d3 watch` and the examples, with the sample model."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from PIL import Image

import d3_apple
from d3_apple._cli.options import ModelFlags
from d3_apple._sample.scenes import Scene
from d3_apple._watch.sinks.plot import Plot
from support.media import write_clip
from support.watching import PATIENCE, changes, mjpeg_camera, receiver

EXAMPLES = Path(__file__).parents[3] / "examples"
BALL = ("--noul", "Is there a ball?", "--model", "sample")


@pytest.fixture
def red(monkeypatch, model):
    monkeypatch.setattr(ModelFlags, "load", lambda _: model)
    return model


def lines(done):
    assert done.status == 0, done.err
    return [json.loads(line) for line in done.out.splitlines()]


def test_every_appearance_gives_one_start_and_one_end(d3, minute, visits):
    rules = EXAMPLES / "watch_rules.toml"
    events = lines(d3("watch", minute, "--rules", rules, "--model", "sample", "--json"))
    for rule, seen in ("ball", visits), ("red", [v for v in visits if v.colour == "red"]):
        found = [event for event in events if event["rule"] == rule]
        assert changes(found) == ["start", "end"] * len(seen)
        moments = [moment for visit in seen for moment in (visit.start, visit.end)]
        for event, moment in zip(found, moments, strict=True):
            assert 0 < event["time"] - moment <= 4  # A window to cross it, and two looks to hold.


def test_a_watch_ends_by_saying_what_it_saved(d3, red, red_clip):
    done = d3("watch", red_clip, "--noul", "Red?", "--json")
    assert [event["event"] for event in lines(done)] == ["start", "end"]
    assert done.err.splitlines()[-1] == (
        f"d3: looks due: 9; made: {len(red.videos)}; questions asked: {len(red.videos)}; "
        f"looks skipped: {9 - len(red.videos)} that could change no rule"
    )


@pytest.mark.parametrize("name", ["gate.png", "gate.mp4"])
def test_what_the_gate_sees_is_drawn(d3, red, red_clip, tmp_path, name):
    flags = "--skip-still", 60, "--mask", "0,0,0.5,1", "--show-gate", tmp_path / "new" / name
    assert d3("watch", red_clip, "--noul", "Red?", *flags).status == 0
    assert [path.name for path in (tmp_path / "new").iterdir()] == [name]
    _, drawn = cv2.VideoCapture(str(tmp_path / "new" / name)).read()
    masked, clear = np.array_split(drawn, 2, axis=1)
    assert np.abs(masked.mean(axis=(0, 1)) - clear.mean(axis=(0, 1))).max() > 20


def test_an_interrupted_watch_keeps_the_gates_video(d3, red, red_clip, tmp_path, monkeypatch):
    monkeypatch.setattr(red, "system_one", Mock(side_effect=KeyboardInterrupt))
    flags = "--skip-still", 60, "--show-gate", tmp_path / "gate.mp4"
    assert d3("watch", red_clip, "--noul", "Red?", *flags).status == 130
    assert cv2.VideoCapture(str(tmp_path / "gate.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) >= 4


def test_looks_webhook_frames_and_plot_together(d3, red, red_clip, tmp_path):
    with receiver() as server:
        done = d3(
            *("watch", red_clip, "--noul", "Red?", "--json", "--looks"),
            *("--webhook", f"http://{server.host}/hook", "--save", tmp_path / "kept"),
            *("--plot", tmp_path / "new" / "plot.png", "--crop", "0,0,0.7,1"),
        )
    events = lines(done)
    assert server.bodies == events
    assert events[0] == {
        "event": "look",
        "time": 1.5,
        "answers": {"noul1": {"type": "noul", "noul": 0.1}},
        "probabilities": {"noul1": 0.1},
        "skipped": 0,
        "still": 0,
    }
    assert [event["saved"] for event in events if "saved" in event] == [
        str(tmp_path / "kept" / "000004.5s-noul1")
    ]
    assert red.videos[0].frames[0].shape == (64, 64, 3)
    with Image.open(tmp_path / "new" / "plot.png") as image:
        assert image.width == 1600


def test_the_plot_shows_the_probabilities_and_when_the_rule_was_active(model, red_clip, tmp_path):
    rules = {"$x^$ 門": d3_apple.Rule("Over $5 \\or under $\x1b9?")}
    plot = Plot(tmp_path / "plot.svg", "$^$.mp4", rules)
    for event in d3_apple.watch(model, red_clip, rules, looks=True):
        plot.send(event)
    (strip,) = plot.figure().axes
    _on, _off, curve, starts, ends = strip.lines
    assert list(curve.get_ydata()) == [0.1] * 2 + [0.9] * 4 + [0.1] * 3
    assert (starts.get_xydata().tolist(), ends.get_xydata().tolist()) == (
        [[4.5, 0.9]],
        [[8.5, 0.1]],
    )
    assert [(band.get_x(), band.get_width()) for band in strip.patches] == [(4.5, 4)]
    with plot:
        pass
    assert "<svg" in (tmp_path / "plot.svg").read_text("utf-8")


def test_frames_have_100352_pixels_unless_told_otherwise(d3, red, tmp_path):
    clip = write_clip(tmp_path / "big.mp4", [Scene(0, (), (720, 1280)).frame(0)], 2)
    for flags in (), ("--max-pixels", 200_704):
        assert d3("watch", clip, "--noul", "Red?", "--looks", *flags).status == 0
    assert [video.frames[0].shape[:2] for video in red.videos] == [(224, 416), (320, 576)]


def test_a_pipe_gets_plain_lines(d3, red, red_clip):
    assert d3("watch", red_clip, "--noul", "[red]Red?\x1b[2J").out.splitlines() == [
        r"00:04.5  start    noul1   90%  [red]Red?\x1b[2J",
        r"00:08.5  end      noul1   10%  [red]Red?\x1b[2J",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rules", "absent.toml"], "cannot read absent.toml"),
        (["--noul", ""], "rule 'noul2': question must be some text"),
        (["--window", "1.2"], "multiple of 0.5 s"),
        (["--step", "nan"], "step must be a number above 0"),
        (["--rate", "30"], "over the model's 32 frames"),
        (["--crop", "100,50,640,480"], "fractions from 0 to 1"),
        (["--crop", "left"], "--crop takes four numbers"),
        (["--skip-still", "0"], "skip_still must be seconds"),
        (["--timeout", "inf"], "--timeout must be seconds"),
        (["--max-pixels", "0"], "max_pixels must be"),
        (["--webhook", "me:secret@host"], "the webhook must be"),
        (["--plot", "plot.txt"], "--plot takes a file ending in .png"),
        (["--save", __file__], "cannot write in"),
        (["--noul", "Two?", "--limit", "questions=1"], "there are 2 rules"),
        (["rtsp://me:secret@127.0.0.1/"], "give one source"),
    ],
)
def test_a_mistake_takes_one_line_before_the_model_loads(d3, red_clip, arguments, message):
    done = d3("watch", red_clip, "--noul", "Red?", "--model", "./absent", *arguments)
    assert (done.status > 0, done.out, done.err.count("\n")) == (True, "", 1)
    assert message in done.err
    assert "secret" not in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["me:secret@127.0.0.1", "--noul", "Red?"], "a stream's URL starts with"),
        (["rtsp://me:secret@127.0.0.1", "--noul", "Red?", "--plot", "a.png"], "draws a file"),
    ],
)
def test_mistakes_about_the_source(d3, arguments, message):
    done = d3("watch", *arguments, "--model", "./absent")
    assert message in done.err
    assert "secret" not in done.err


def test_no_rules_are_refused_before_any_download(d3):
    assert "say what to watch for" in d3("watch", "0").err


def test_a_plot_without_matplotlib_names_the_extra(d3, red_clip, monkeypatch):
    monkeypatch.delitem(sys.modules, "d3_apple._watch.sinks.plot")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    done = d3("watch", red_clip, "--noul", "Red?", "--model", "./absent", "--plot", "a.png")
    assert done.err == "d3: --plot needs the eval extra: pip install 'd3-apple[eval]'\n"


@pytest.mark.parametrize(
    ("stop", "mode", "first"),
    [(signal.SIGINT, "send", "look"), (signal.SIGTERM, "mute", "offline")],
)
def test_signals_end_it_cleanly_and_no_log_tells_the_password(stop, mode, first):
    loud = {"OPENCV_FFMPEG_DEBUG": "1", "OPENCV_FFMPEG_LOGLEVEL": "56", "OPENCV_LOG_LEVEL": "DEBUG"}
    with mjpeg_camera(mode) as camera:
        url = f"http://admin:hunter2@{camera.host}/?token=hunter2"
        arguments = ["watch", url, *BALL, "--json", "--looks", "--window", "1", "--timeout", "1"]
        with subprocess.Popen(
            [sys.executable, "-m", "d3_apple", *arguments],
            env={**os.environ, **loud, "OPENCV_VIDEOIO_DEBUG": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A test run in the background inherits an ignored SIGINT, and would pass it on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                seen = [process.stdout.readline()]
                while json.loads(seen[-1])["event"] != first:
                    seen.append(process.stdout.readline())
                process.send_signal(stop)
                out, err = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
    assert process.returncode == 0
    assert all(json.loads(line) for line in out.splitlines())
    assert "hunter2" not in "".join(seen) + out + err
    assert err.count("\n") == 2  # The sample model's notice, and the count of looks.
