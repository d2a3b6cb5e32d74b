"""`d3 watch --config` and `d3 events`."""

import csv
import io
import json
import subprocess
import sys
import time

import pytest

from d3_apple._cli.options import ModelFlags
from d3_apple._service.store.history import History
from support.access import Guard
from support.dashboard import with_dashboard
from support.media import write_clip
from support.site import cameras, running
from support.watching import BLUE, RED, RedModel, mjpeg_camera, solid

RULE = 'rules.red.question = "Is it red?"\n'


@pytest.fixture
def loaded(monkeypatch):
    """The flags of each model that was loaded."""
    seen = []
    monkeypatch.setattr(ModelFlags, "load", lambda flags: seen.append(flags) or RedModel())
    return seen


@pytest.fixture
def config(tmp_path):
    frames = [solid(RED if 6 <= index < 14 else BLUE) for index in range(20)]
    write_clip(tmp_path / "red.mp4", frames, 2)

    def write(text):
        (tmp_path / "site.toml").write_text(text)
        return "--config", tmp_path / "site.toml"

    return write


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_files_give_a_plain_watch_s_events_and_d3_events_repeats_them(d3, loaded, config, tmp_path):
    site = config(RULE + 'cameras.a.source = "red.mp4"\ncameras.b.source = "red.mp4"')
    done = d3("watch", *site, "--json")
    assert (done.status, len(loaded)) == (0, 1)
    plain = d3("watch", tmp_path / "red.mp4", "--noul", "Red?", "--skip-still", 60, "--json")
    expected = [(event["event"], event["time"]) for event in lines(plain.out)]
    for name in "ab":
        found = [(one["event"], one["time"]) for one in lines(done.out) if one["camera"] == name]
        assert found == expected != []
    assert d3("events", *site, "--json").out == done.out
    assert len(list(tmp_path.glob("events/media/*"))) == 4


def test_a_missing_file_costs_only_itself_and_the_exit_status(d3, loaded, config):
    done = d3("watch", *config(RULE + 'cameras.a.source = "no.mp4"\ncameras.b.source = "red.mp4"'))
    assert done.status == 1
    assert "offline  a  no.mp4: " in done.out
    assert "start    b  red 90%" in done.out


def test_a_flag_wins_over_the_file(d3, loaded, config):
    site = config('model = "sample"\ndtype = "float32"\ncameras.a.source = "red.mp4"\n' + RULE)
    d3("watch", *site, "--model", ModelFlags.model)
    assert (loaded[0].model, loaded[0].dtype) == (ModelFlags.model, "float32")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "site.toml: cameras.a.windw: unknown key"),
        (["rtsp://a:hunter2@127.0.0.1"], "SOURCE is for one source"),
        (["--step", "1"], "--step is for one source"),
    ],
)
def test_a_mistake_takes_one_line_before_the_model_loads(d3, loaded, config, more, message):
    done = d3("watch", *config("cameras.a.windw = 1"), *more)
    assert done.status and not loaded
    assert message in done.err and done.err.count("\n") == 1 and "hunter2" not in done.err


def test_a_missing_package_is_named_before_the_model_loads(d3, loaded, config, monkeypatch):
    monkeypatch.setitem(sys.modules, "paho", None)
    done = d3("watch", *config('mqtt.url = "mqtt://127.0.0.1:9"' + cameras("a")))
    assert (done.status, loaded) == (1, []) and "d3-apple[service]" in done.err


def test_check_tries_each_camera_and_shows_no_secret(d3, loaded, config, monkeypatch):
    monkeypatch.setenv("WORD", "p@ss/word")
    with mjpeg_camera(guard=Guard("Basic", password="p@ss/word")) as camera:
        site = config(f"""{RULE}
            cameras.right.source = "http://admin:${{WORD}}@{camera.host}"
            cameras.right.timeout = 60
            cameras.wrong.source = "http://admin:hunter2@{camera.host}"
            cameras.file.source = "red.mp4"
        """)
        done = d3("watch", *site, "--check", "--json")
    findings = {line["subject"]: line for line in lines(done.out)}
    assert (done.status, loaded) == (1, [])
    assert [subject for subject in findings if not findings[subject]["ok"]] == ["camera wrong"]
    assert findings["camera right"]["detail"] == f"http://{camera.host}: 96 x 64"
    assert "p@ss" not in done.out + done.err and "hunter2" not in done.out + done.err


def test_check_blames_a_taken_port_unless_the_running_service_has_it(d3, config, tmp_path):
    with with_dashboard(tmp_path, cameras("a")) as site:
        port = site.url.rpartition(":")[2]
        text = f'{RULE}cameras.a.source = "red.mp4"\ndashboard.port = {port}\n'
        assert d3("watch", *config(text), "--check").status == 0
        done = d3("watch", *config(f'{text}store = "other"'), "--check")
    assert done.status == 1 and "FAILED  dashboard  cannot listen" in done.out


def test_announced_events_survive_sigkill_and_the_next_run_ends_the_rule(tmp_path, monkeypatch):
    monkeypatch.setenv("WORD", "hunter2")
    program = (
        "import sys; from d3_apple._cli import main, options; sys.path.append(sys.argv.pop());"
        "from support.watching import RedModel; options.ModelFlags.load = lambda _: RedModel();"
        "main()"
    )
    with mjpeg_camera(guard=Guard("Basic")) as camera:
        source = f'cameras.a.source = "http://admin:${{WORD}}@{camera.host}"'
        quick = "cameras.a.rate = 20\ncameras.a.window = 0.1\ncameras.a.step = 0.05"
        (path := tmp_path / "site.toml").write_text(f"{RULE}{source}\n{quick}")
        arguments = "watch", "--config", path, "--json", __file__.rpartition("/service")[0]
        with subprocess.Popen([sys.executable, "-c", program, *arguments], stdout=-1) as process:
            start = next(one for one in map(json.loads, process.stdout) if "rule" in one)
            process.kill()
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.glob("events/history*"))
    with running(tmp_path, cameras("a")) as site, History(tmp_path / "events") as history:
        assert history.event(start["id"]).event == start
        assert [(one["event"], one["start"]) for one in site.events] == [("end", start["id"])]


@pytest.fixture
def stored(tmp_path):
    with running(tmp_path, cameras('"=cmd|a"', '"é,\\n"')) as site:
        site.visit("=cmd|a")
        site.visit("é,\n")
    return site


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--camera", "=cmd|a"], [0, 1]),
        (["--event", "start", "--rule", "red", "--rule", "x"], [0, 2]),
        (["--rule", "' OR 1 --"], []),
        (["--last", 3], [1, 2, 3]),
        (["--since", "1h", "--until", "2999-01-01 18:30"], [0, 1, 2, 3]),
        (["--until", "1h"], []),
    ],
)
def test_events_are_filtered(d3, stored, flags, expected):
    done = d3("events", "--config", stored.path, "--json", *flags)
    assert lines(done.out) == [stored.events[index] for index in expected]


def test_exported_text_is_never_a_formula(d3, stored, tmp_path):
    assert d3("events", "--config", stored.path, "-o", tmp_path / "a.csv").status == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text("utf-8-sig"))))
    assert [row["camera"] for row in rows] == ["'=cmd|a"] * 2 + ["é,\\n"] * 2
    assert rows[0]["snapshot"].endswith(f"{rows[1]['start']}.jpg")
    assert rows[0]["date"].startswith(
        time.strftime("%Y-%m-%d", time.localtime(float(rows[0]["time"])))
    )
    d3("events", "--config", stored.path, "-o", tmp_path / "a.jsonl")
    assert lines((tmp_path / "a.jsonl").read_text("utf-8")) == stored.events


@pytest.mark.parametrize("flags", [["--since", "1/2/26"], ["--event", "x"], ["-o", "a.xlsx"]])
def test_a_bad_filter_is_named(d3, config, flags):
    done = d3("events", *config(""), *flags)
    assert done.status == 2 and flags[1] in done.err
