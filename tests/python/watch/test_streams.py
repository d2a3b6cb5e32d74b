"""Real streams on loopback. The tests wait for events and assert nothing about speed."""

import logging
import subprocess
import sys
import threading
import time
from contextlib import closing

import httpx
import numpy as np
import pytest
from PIL import Image

from d3_apple import watch
from d3_apple._watch.sources.address import find_source
from support.media import MEDIA, encoded
from support.watching import (
    BLUE,
    PATIENCE,
    QUICK,
    RED,
    RULES,
    changes,
    file_server,
    mjpeg_camera,
    rtsp_camera,
    solid,
    until,
)


def watching(model, url, timeout=PATIENCE):
    return closing(watch(model, url, RULES, timeout=timeout, looks=True, **QUICK))


def test_a_stream_that_stalls_closes_and_returns(model, capfd):
    with (
        mjpeg_camera() as camera,
        watching(model, f"http://admin:hunter2@{camera.host}/?token=hunter2", 1) as events,
    ):
        seen = until(events, "start")
        camera.mode = "stall"
        seen += until(events, "offline")
        camera.mode, attempts = "close", len(camera.requests)
        while len(camera.requests) == attempts:  # Until it has been refused once.
            time.sleep(0.01)
        camera.frame, camera.mode = solid(BLUE), "send"
        seen += until(events, "end")
    # A starved machine may add a real outage of its own, so the last one is examined.
    assert changes(seen)[-3:] == ["offline", "online", "end"]
    assert [kind for kind in changes(seen) if kind in ("start", "end")] == ["start", "end"]
    assert seen[-1]["time"] == pytest.approx(time.time(), abs=PATIENCE)
    assert {event.get("source") for event in seen} == {None, f"http://{camera.host}"}
    for video in model.videos:  # No window mixes frames from before and after.
        assert np.ptp([frame[0, 0, 0] for frame in video.frames]) < 20
    assert "hunter2" not in str(seen)
    assert capfd.readouterr() == ("", "")


def test_a_long_look_does_not_hold_back_an_outage(model, monkeypatch):
    released, answer = threading.Event(), model.system_one

    def stall_the_camera_and_think(*request, **media):
        if not released.is_set():
            camera.mode = "stall"
            assert released.wait(PATIENCE)
        return answer(*request, **media)

    monkeypatch.setattr(model, "system_one", stall_the_camera_and_think)
    with mjpeg_camera() as camera, watching(model, f"http://{camera.host}", 1) as events:
        seen = until(events, "offline")
        assert not model.videos
        released.set()
        camera.mode = "send"
        seen += until(events, "look")
    assert [event["event"] for event in seen[-3:]] == ["offline", "online", "look"]


def test_a_server_that_never_answers_is_offline_and_gives_no_look(model):
    with mjpeg_camera("mute") as camera, watching(model, f"http://{camera.host}", 0.2) as events:
        assert next(events)["reason"] == "no picture for 0.2 s"
        assert not model.videos
        camera.mode = "send"
        assert next(events)["event"] == "online"


def test_a_refusing_server_is_not_hammered(model):
    began = time.monotonic()
    with mjpeg_camera("close") as camera, watching(model, f"http://{camera.host}") as events:
        assert next(events)["reason"] == "cannot connect"
        while len(camera.requests) < 3:
            time.sleep(0.01)
    assert time.monotonic() - began >= 0.25 + 0.5


def test_a_read_that_times_out_as_python_exits_does_not_abort_it():
    program = """if True:
        import sys, time, d3_apple
        from d3_apple._watch.sources import devices, live

        class SlowToExit:
            def __del__(self, sleep=time.sleep):
                sleep(1)

        devices._OPEN_SECONDS, live._PARTING_SECONDS, live._SHUTDOWN_SECONDS = 0.6, 0, 60
        events = d3_apple.watch(None, sys.argv[1], {"any": "?"}, timeout=0.2)
        next(events)
        sys.slow = SlowToExit()
    """
    with mjpeg_camera("mute") as camera:
        command = [sys.executable, "-c", program, f"http://{camera.host}"]
        done = subprocess.run(command, capture_output=True, timeout=2 * PATIENCE)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_change_of_resolution_is_survived(model):
    with mjpeg_camera() as camera, watching(model, f"http://{camera.host}") as events:
        until(events, "start")
        camera.frame = solid(BLUE, (240, 128))
        assert changes(until(events, "end")) == ["end"]


def test_rtsp_with_a_password(model, capfd):
    with rtsp_camera() as camera:
        with watching(model, f"rtsp://admin:wrong@{camera.host}/live") as events:
            assert next(events)["reason"] == "cannot connect"
        with watching(model, f"rtsp://admin:hunter2@{camera.host}/live") as events:
            look = next(events)
    assert look["event"] == "look"
    assert look["age"] >= 0
    assert model.videos[0].frames[0].std() > 20
    assert capfd.readouterr() == ("", "")


def test_a_file_on_a_server_keeps_its_password_out_of_pythons_log(model, red_clip, caplog):
    caplog.set_level(logging.DEBUG)
    with file_server({"/red.mp4?token=hunter2": red_clip.read_bytes()}) as server:
        url = f"http://admin:hunter2@{server.host}/red.mp4?token=hunter2"
        assert changes(watch(model, url, RULES)) == ["start", "end"]
        assert "hunter2" not in caplog.text
        httpx.get(f"http://{server.host}/the-callers-own")
    assert "the-callers-own" in caplog.text


def test_a_url_of_snapshots_is_polled(model):
    with (
        file_server({"/now.jpg": encoded(Image.fromarray(solid(RED)), "JPEG")}) as server,
        watching(model, f"http://{server.host}/now.jpg") as events,
    ):
        assert changes(until(events, "start")) == ["start"]


def test_live_hls_is_played_at_its_own_pace(model):
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n" + "#EXTINF:1,\nstream.ts\n" * 3
    files = {"/live.m3u8": playlist.encode(), "/stream.ts": (MEDIA / "stream.ts").read_bytes()}
    with file_server(files) as server, watching(model, f"http://{server.host}/live.m3u8") as events:
        # Read in one burst, the segments would be over before they had filled ten windows.
        assert [next(events)["event"] for _ in range(10)] == ["look"] * 10


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://admin:secret@cam.local:554/live", "rtsp://cam.local:554"),
        (" RTSP://admin:se@cret@[::1]:554\n", "rtsp://[::1]:554"),
        ("http://cam/video?user=admin&pwd=secret", "http://cam"),
        ("rtsp://cam/user=admin&password=secret&channel=1", "rtsp://cam"),
        ("rtsps://cam:7441/secret?enableSrtp", "rtsps://cam:7441"),
        ("rtsp://admin:123/secret@cam/live", "rtsp://..."),
        ("http://cam/video?pwd=my@secret", "http://..."),
        ("rtsp://admin:secret/live", "rtsp://..."),
    ],
)
def test_a_stream_is_named_without_its_secrets(url, name):
    source = find_source(url, 4)
    assert source.name == name
    assert "secret" not in repr(source)
