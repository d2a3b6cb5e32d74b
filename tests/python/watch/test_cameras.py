"""Webcams, through a stand-in that holds us to what OpenCV's AVFoundation backend allows."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import cv2
import pytest

from d3_apple import D3Warning, MediaError, watch
from d3_apple._watch.sources import devices
from support.watching import BLUE, PATIENCE, QUICK, RED, RULES, changes, solid, until


class Capture:
    """Any method of `cv2.VideoCapture` that is missing here is one that we must not call."""

    def __init__(self, camera):
        self._camera, self._thread, self._grabbed = camera, None, None
        self._grabs, self._is_spoilt = 0, False

    def open(self, index):
        assert type(index) is int
        camera = self._camera
        if camera.access != "granted":
            # The prompt needs the main thread, and OpenCV fails without waiting for the answer.
            if camera.access == "unasked" and threading.current_thread() is threading.main_thread():
                camera.access = "granted"
            return False
        if index != 0 or not camera.plugged:
            return False
        assert not camera.in_use, "opened twice"
        camera.openings += 1
        camera.in_use, self._thread = True, threading.current_thread()
        return True

    def grab(self):
        assert self._thread is threading.current_thread()
        time.sleep(0.01)
        self._camera.flowing.wait(PATIENCE)
        self._grabs += 1
        assert not self._is_spoilt, "a grab that timed out after a frame leaves a freed buffer"
        if self._grabs <= self._camera.slow_grabs:
            return False
        self._is_spoilt = not self._camera.plugged
        self._grabbed = self._camera.frame if self._camera.plugged else None
        return self._grabbed is not None

    def retrieve(self):
        assert self._thread is threading.current_thread()
        return True, self._grabbed[:, :, ::-1].copy()

    def get(self, what):
        # A webcam gives 0 for what it does not know.
        unknown = (cv2.CAP_PROP_SAR_NUM, cv2.CAP_PROP_SAR_DEN, cv2.CAP_PROP_CODEC_PIXEL_FORMAT)
        assert what in (cv2.CAP_PROP_POS_MSEC, *unknown)
        return 0.0

    def release(self):
        if self._thread:
            assert self._thread is threading.current_thread(), "released under a reader"
            self._camera.in_use, self._thread = False, None


@pytest.fixture
def camera(monkeypatch):
    camera = SimpleNamespace(access="granted", plugged=True, in_use=False, frame=solid(RED))
    camera.openings, camera.flowing = 0, threading.Event()
    camera.slow_grabs = 0
    camera.flowing.set()
    monkeypatch.setattr(cv2, "VideoCapture", lambda: Capture(camera))
    return camera


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(devices, "_PROMPT_WAITS", (0, 0))


def watching(model, source=0, timeout=PATIENCE):
    return closing(watch(model, source, RULES, timeout=timeout, looks=True, **QUICK))


@pytest.mark.parametrize("source", [0, "0", "/dev/video0"])
def test_red_is_red_and_the_camera_is_let_go(model, camera, source):
    with watching(model, source) as events:
        assert changes(until(events, "start")) == ["start"]
        assert camera.in_use
    assert tuple(model.videos[0].frames[0][0, 0]) == RED
    deadline = time.monotonic() + PATIENCE
    while camera.in_use:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_camera_that_is_slow_to_wake_is_waited_for_and_not_reopened(model, camera):
    camera.slow_grabs = 3
    with watching(model) as events:
        assert changes(until(events, "start")) == ["start"]
    assert camera.openings == 2  # once to check it, and once to read it


def test_unplugging_is_offline_and_ends_no_rule(model, camera):
    with watching(model) as events:
        until(events, "start")
        camera.plugged = False
        *looks, offline = until(events, "offline")
        assert (changes(looks), offline["source"]) == ([], "camera 0")
        camera.frame, camera.plugged = solid(BLUE, (128, 64)), True
        assert [event["event"] for event in until(events, "end")] == [
            *("online", "look", "look", "end")
        ]


def test_a_read_that_hangs_is_offline_and_its_stale_frame_is_not_a_return(model, camera):
    with watching(model, timeout=0.5) as events:
        until(events, "start")
        camera.flowing.clear()
        until(events, "offline")
        time.sleep(0.1)
        openings = camera.openings
        camera.flowing.set()
        assert next(events)["event"] == "online"
        assert camera.openings > openings


def test_the_first_run_on_macos_waits_for_the_prompt(model, camera, macos):
    camera.access = "unasked"
    with pytest.warns(D3Warning, match="choose Allow"), watching(model) as events:
        until(events, "start")


def test_a_denied_camera_says_how_to_grant_access_before_the_model_loads(d3, camera, macos):
    camera.access = "denied"
    done = d3("watch", "0", "--noul", "Red?", "--model", "./absent")
    assert (done.status, done.out) == (1, "")
    assert "System Settings > Privacy & Security > Camera" in done.err.splitlines()[-1]


def test_off_the_main_thread_macos_cannot_ask(model, camera, macos):
    camera.access = "unasked"
    with ThreadPoolExecutor() as pool, pytest.raises(MediaError, match="on the main thread"):
        pool.submit(watch, model, 0, RULES).result()


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has its own advice")
def test_an_absent_camera(model, camera):
    with pytest.raises(MediaError, match=r"cannot open camera 3: .*/dev/video3"):
        watch(model, 3, RULES)
