"""Real streams on loopback. The tests wait for events and assert nothing about speed."""

import logging
import subprocess
import sys
import threading
import time
from contextlib import closing
from itertools import islice

import httpx
import numpy as np
import pytest
from PIL import Image

from d3_apple import D3Warning, watch
from d3_apple._media.capture import Reader
from d3_apple._watch.sources import devices
from d3_apple._watch.sources.address import find_source
from d3_apple._watch.sources.streams import outruns_the_clock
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
        assert next(events)["reason"] == "the server answered 503 Service Unavailable"
        while len(camera.requests) < 3:
            time.sleep(0.01)
    assert time.monotonic() - began >= 0.25 + 0.5


def test_no_call_to_opencv_returns_while_python_exits():
    program = """if True:
        import os, sys, time, d3_apple
        from d3_apple._watch.sources import devices

        class SlowToExit:
            def __del__(self, write=os.write, sleep=time.sleep):
                write(1, b"exiting\\n")
                sleep(1)

        devices._OPEN_SECONDS = 60
        relayed = d3_apple.watch(None, f"http://{sys.argv[1]}", {"any": "?"}, timeout=0.2)
        devices._OPEN_SECONDS = 0.8
        direct = d3_apple.watch(None, f"tcp://{sys.argv[1]}", {"any": "?"}, timeout=0.2)
        next(relayed), next(direct)
        sys.slow = SlowToExit()
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        mjpeg_camera("mute") as camera,
        subprocess.Popen([sys.executable, "-c", program, camera.host], **pipes) as child,
    ):
        assert child.stdout.readline() == b"exiting\n"
        camera.mode = "send"
        assert (child.communicate(timeout=PATIENCE)[1], child.returncode) == (b"", 0)


def test_a_camera_that_never_answers_does_not_hold_up_another(model, monkeypatch):
    monkeypatch.setattr(devices, "_OPEN_SECONDS", 10 * PATIENCE)
    with (
        mjpeg_camera() as camera,
        rtsp_camera("stall") as dead,
        watching(model, f"rtsp://admin:hunter2@{dead.host}", 0.2) as waiting,
        watching(model, f"http://{camera.host}") as events,
    ):
        assert next(waiting)["event"] == "offline"
        assert next(events)["event"] == "look"


def test_a_camera_is_not_offline_while_its_first_frame_is_awaited(model):
    with (
        rtsp_camera("no frames") as camera,
        watching(model, f"rtsp://admin:hunter2@{camera.host}", 1.5) as events,
    ):
        threading.Timer(2, setattr, [camera, "mode", "send"]).start()
        assert next(events)["event"] == "look"


def test_a_first_grab_that_gives_up_is_repeated(model, monkeypatch):
    stamps, failures = Reader.stamps, [iter(())] * 3
    monkeypatch.setattr(Reader, "stamps", lambda video: (failures or [stamps(video)]).pop())
    with mjpeg_camera() as camera, watching(model, f"http://{camera.host}") as events:
        assert next(events)["event"] == "look"
    assert len(camera.requests) == 1


def test_a_change_of_resolution_is_survived(model):
    with mjpeg_camera() as camera, watching(model, f"http://{camera.host}") as events:
        until(events, "start")
        camera.frame = solid(BLUE, (240, 128))
        assert changes(until(events, "end")) == ["end"]


def test_rtsp_with_a_password(model, capfd):
    with rtsp_camera() as camera, watching(model, f"rtsp://admin:hunter2@{camera.host}") as events:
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


@pytest.mark.parametrize("path", ["/now.jpg", "/chunked.jpg", "/chunked.cgi"])
def test_a_url_of_snapshots_is_polled(model, path):
    jpeg = encoded(Image.fromarray(solid(RED)), "JPEG")
    files = {path: (lambda: [jpeg, b""]) if "chunked" in path else jpeg}
    with file_server(files) as server, watching(model, f"http://{server.host}{path}") as events:
        assert changes(until(events, "start")) == ["start"]


@pytest.mark.parametrize("name", ["stream.ts", "no_count.webm"])
def test_a_recording_without_a_length_is_read_once_in_its_own_time(model, name):
    options = {"looks": True, "timeout": PATIENCE, "window": 0.4, "step": 0.2, "rate": 5}
    with file_server({"/clip": lambda: [(MEDIA / name).read_bytes(), b""]}) as server:
        served = list(islice(watch(model, f"http://{server.host}/clip", RULES, **options), 100))
    assert served == list(watch(model, MEDIA / name, RULES, **options))


def test_a_recording_that_breaks_off_says_so(model):
    data, endings = (MEDIA / "no_count.webm").read_bytes(), [[], [b""]]
    with (
        file_server({"/clip": lambda: [data, *endings.pop()]}) as server,
        pytest.warns(D3Warning, match="the connection broke; only"),
    ):
        list(watch(model, f"http://{server.host}/clip", RULES, timeout=PATIENCE))


@pytest.mark.parametrize(
    ("backlog", "speed", "seconds", "ends", "is_recording"),
    [
        (0, 1, 600, False, False),
        (10, 1, 600, False, False),  # a camera that starts at its last key frame
        (2, 1, 2, False, False),  # and is cut off at once
        (0, 1, 0.3, True, False),
        (0, 100, 6, True, True),
        (0, 3, 600, False, True),  # a long file on a slow line
    ],
)
def test_pace_tells_a_recording_from_a_camera(backlog, speed, seconds, ends, is_recording):
    now = [0.0]

    def stamps():
        for stamp in np.arange(0, seconds, 0.1):
            now[0] = max(stamp - backlog, 0) / speed + 0.001
            yield stamp

    assert outruns_the_clock(stamps(), lambda _: ends, lambda: now[0]) == is_recording
    assert now[0] < 16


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
        ("rtsp://admin:se#cr/et@secret@cam/live", "rtsp://cam"),
        ("rtmp://admin:secret/live", "rtmp://..."),
    ],
)
def test_a_stream_is_named_without_its_secrets(url, name):
    source = find_source(url, 4)
    assert source.name == name
    assert "secret" not in repr(source)
