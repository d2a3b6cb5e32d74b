import json
import threading
import time
from contextlib import ExitStack
from datetime import datetime

import pytest
from PIL import Image
from PIL.ImageSequence import Iterator

from d3_apple import MediaError, RequestError
from d3_apple._service import camera as camera_module
from d3_apple._service.service import open_source
from d3_apple._service.store.history import CLIP, SNAPSHOT, History
from d3_apple._watch.sampler import Frame
from d3_apple._watch.settings import WHOLE
from d3_apple._watch.sources import Status
from d3_apple._watch.window import FrameWindow
from support.site import Site, cameras, running, wait_for
from support.watching import BLUE, PATIENCE, RED, RedModel, mjpeg_camera, solid


def test_events_name_their_camera_and_an_end_names_its_start(tmp_path):
    with running(tmp_path, cameras("porch", "yard")) as site:
        site.visit("yard")
        site.visit("porch")
    start, end = site.events[:2]
    assert [event["camera"] for event in site.events] == ["yard", "yard", "porch", "porch"]
    assert (start["event"], end["event"], end["start"]) == ("start", "end", start["id"])
    assert len({event["id"] for event in site.events}) == 4
    with History(tmp_path / "events") as history:
        assert [record.event for record in history.events()] == site.events


def test_any_text_names_a_camera_and_none_reaches_a_file_name(tmp_path):
    name = "../a b/#+\n=é\U0001f98a"
    with running(tmp_path, cameras(json.dumps(name, ensure_ascii=False))) as site:
        site.visit(name)
    assert {event["camera"] for event in site.events} == {name}
    assert {path.stem for path in tmp_path.glob("events/media/*")} == {site.events[0]["id"]}


def test_an_event_and_its_snapshot_are_stored_before_it_is_announced(tmp_path):
    found, site = [], Site(tmp_path, cameras("porch"))

    def listen(event):
        if event["event"] == "start":
            with History(tmp_path / "events") as history:
                found.append(history.media(history.event(event["id"]), SNAPSHOT))

    site.service._listen = listen
    with site.service:
        site.show("porch", solid(RED, (360, 640)))
    with Image.open(found[0]) as snapshot:
        assert snapshot.size == (640, 360)
        assert snapshot.getpixel((0, 0)) == pytest.approx(RED, abs=4)


def test_a_start_keeps_a_clip_and_the_probabilities_around_it(tmp_path):
    with running(tmp_path, "history.clip_before = 2.5\n" + cameras("porch")) as site:
        site.show("porch", *[BLUE] * 5, RED, BLUE)
    with History(tmp_path / "events") as history:
        start = next(history.events())
        around = history.readings("porch", "red", start.at - 1.5, start.at + 1.5)
        assert [probability for _, probability in around] == [0.1, 0.9, 0.1]
        with Image.open(history.media(start, CLIP)) as clip:
            frames = [(one.convert("RGB"), one.info["duration"]) for one in Iterator(clip)]
    shown = [frame.getpixel((9, 9))[0] > 128 for frame, ms in frames for _ in range(ms // 1000)]
    assert shown == [False, False, True, False]


class HeldModel(RedModel):
    """Answers only when it is let."""

    def __init__(self):
        super().__init__()
        self.let, self.asked = threading.Semaphore(0), []

    def system_one(self, state=None, questions=None, images=None, videos=None):
        self.asked.append(videos[0].frames[-1][0, 0].tolist())
        assert self.let.acquire(timeout=PATIENCE)
        return super().system_one(state, questions, images, videos)


def test_a_camera_about_to_change_goes_first(tmp_path):
    text, model = cameras("a", "b") + cameras("urgent").replace("hold = 1", "hold = 2"), HeldModel()
    with running(tmp_path, text, model) as site:
        model.let.release(2)
        site.show("urgent", BLUE, RED)
        for waiting, name in enumerate(["a", "b", "urgent"]):
            site.source(name).news.put(solid((220, 20, waiting)))
            wait_for(
                lambda n=waiting: (len(model.asked), site.service.turns.load().waiting) == (3, n)
            )
        model.let.release(3)
        wait_for(lambda: len(site.events) == 3)
    assert [blue for _, _, blue in model.asked[2:]] == [0, 2, 1]  # a, urgent, b


def test_a_camera_that_waited_asks_about_fresh_frames(tmp_path):
    model = HeldModel()
    with mjpeg_camera() as camera:
        live = f"""
            [cameras.live]
            source = "http://{camera.host}"
            window = 0.05
            step = 0.05
            rate = 20
            timeout = {PATIENCE}
            rules.red = {{ question = "Red?", hold = 1 }}
        """
        site = Site(tmp_path, live, model, find_source=open_source)
        turns = site.service.turns
        with ExitStack() as held:
            held.enter_context(turns.turn("another", False, lambda: False))
            with site.service:
                wait_for(lambda: turns.load().waiting)
                camera.frame = solid(BLUE)
                feed = site.service.cameras["live"]._run.source._feed
                wait_for(
                    lambda: feed._newest and feed._newest.frames[0].fitted(WHOLE)[0, 0, 0] < 99
                )
                held.close()
                model.let.release(1000)
                wait_for(lambda: site.looks)
    assert model.asked[0] == pytest.approx(BLUE, abs=8)
    assert site.looks[0]["skipped"] >= 1


def test_a_visit_that_opened_the_gate_is_asked_about_though_it_left_during_the_wait(tmp_path):
    with running(tmp_path, cameras("porch").replace("skip_still = false", "")) as site:
        site.show("porch", *[BLUE] * 20)
        sampler = site.service.cameras["porch"]._run.sampler
        later = time.monotonic() + 1000
        empty = FrameWindow(
            later, (Frame(solid(BLUE), False, {WHOLE: (64, 96)}),) * sampler.window.length
        )
        site.source("porch").newer = lambda: empty
        site.show("porch", RED)
        assert site.kinds() == ["start"]


def test_a_still_camera_does_not_queue_for_the_model(tmp_path):
    with running(tmp_path, cameras("porch").replace("skip_still = false", "")) as site:
        site.show("porch", *[BLUE] * 20)
        before = site.service.cameras["porch"].tally()["still"]
        with site.service.turns.turn("another", False, lambda: False):
            site.show("porch", BLUE, BLUE)
        assert site.service.cameras["porch"].tally()["still"] == before + 2


@pytest.mark.parametrize("error", [MediaError("the login was refused"), KeyError("hunter2")])
def test_a_source_that_fails_costs_only_itself_and_is_tried_again(tmp_path, monkeypatch, error):
    monkeypatch.setattr(camera_module, "_FIRST_PAUSE", 0.01)
    with running(tmp_path, cameras("bad", "good")) as site:
        site.show("bad", RED, error)
        wait_for(lambda: "offline" in site.kinds())
        site.visit("good")
        site.show("bad", BLUE)
        assert site.service.cameras["bad"].health == "online"
    assert site.kinds("bad") == ["start", "end", "offline", "online"]
    assert site.kinds("good") == ["start", "end"]
    assert site.events[2]["reason"] in ("the login was refused", "KeyError")


@pytest.mark.parametrize("error", [RequestError("the question is too long"), KeyError()])
def test_a_look_that_always_fails_is_told_once_and_not_at_each_try(tmp_path, monkeypatch, error):
    def fail(*request, **keywords):
        raise error

    monkeypatch.setattr(camera_module, "_FIRST_PAUSE", 0.001)
    (model := RedModel()).system_one = fail
    with running(tmp_path, cameras("porch"), model) as site:
        for _ in range(3):
            source = site.source("porch")
            source.news.put(solid(RED))
            wait_for(lambda source=source: source.is_stopped)
        del model.system_one
        site.visit("porch")
    assert site.kinds() == ["offline", "online", "start", "end"]


def test_a_rule_stays_active_through_an_outage(tmp_path):
    with running(tmp_path, cameras("porch")) as site:
        site.show("porch", RED, Status(0, "cannot connect"))
        camera = site.service.cameras["porch"]
        assert (camera.health, camera.reason) == ("offline", "cannot connect")
        assert camera.rules["red"].start == site.events[0]
        site.show("porch", Status(0), RED, BLUE)
    assert site.kinds() == ["start", "offline", "online", "end"]


def test_a_rule_ends_with_its_hours_and_starts_afresh_in_the_next(tmp_path):
    now = [datetime(2026, 3, 4, 5, 59).timestamp()]
    text = cameras("porch").replace("hold = 1", 'hold = 1, hours = "22:00-06:00"')
    text += 'rules.child = { question = "Red?", hold = 1, when = "red" }'
    with running(tmp_path, text, clock=lambda: now[0]) as site:
        site.show("porch", RED, RED)
        now[0] += 60
        site.service.tick()
        assert [event.get("reason") for event in site.events[2:]] == ["its hours ended"] * 2
        site.show("porch", RED, RED)
        assert len(site.model.videos) == 2
        now[0] += 16 * 3600
        site.service.tick()
        site.show("porch", RED, RED)
        assert site.kinds() == ["start", "start", "end", "end", "start", "start"]


def test_a_pause_lets_go_of_the_camera_and_outlasts_a_restart(tmp_path):
    with running(tmp_path, cameras("porch", "yard")) as site:
        site.show("porch", RED)
        site.service.pause("porch")
        site.service.pause("porch")
        assert site.sources["porch"].is_stopped
        assert site.service.cameras["porch"].recorder.newest() is None
    assert site.kinds() == ["start", "end", "paused"]
    with running(tmp_path, cameras("porch", "yard")) as site:
        site.visit("yard")
        assert (site.service.cameras["porch"].health, list(site.sources)) == ("paused", ["yard"])
        site.service.pause("porch", False)
        site.visit("porch")
    assert site.kinds("porch") == ["resumed", "start", "end"]


def test_stopping_ends_the_active_rules(tmp_path):
    with running(tmp_path, cameras("porch")) as site:
        site.show("porch", RED)
    assert site.events[-1]["reason"] == "the service stopped"
    with running(tmp_path, cameras("porch")) as site:
        assert site.events == []


def test_a_secret_is_taken_out_of_a_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    with running(tmp_path, cameras("porch").replace("/live", "/${TOKEN}")) as site:
        site.show("porch", Status(0, "no path /hunter2"))
    assert site.events[0]["reason"] == "no path /***"
