import io
import threading

import pytest
from PIL import Image

from d3_apple._service import recorder as recorder_module
from d3_apple._service.recorder import ClipMaker, Recorder, Still, encode_clip
from support.media import encoded
from support.site import cameras, running
from support.watching import BLUE, PATIENCE, RED, solid


def still(time, colour, size):
    return Still(time, encoded(Image.fromarray(solid(colour, size)), "JPEG"))


def test_memory_is_bounded_and_a_clip_is_cut_short_before_it_loses_its_beginning(monkeypatch):
    recorder, clips = Recorder(), []
    recorder.add(0, solid(RED))
    monkeypatch.setattr(recorder_module, "_MOST_BYTES", 4 * len(recorder.newest()))
    recorder.order(2, 50, clips.append)
    for time in range(1, 99):
        recorder.add(time, solid(RED))
    assert [one.time for one in recorder._stills] == [95, 96, 97, 98]
    assert [[one.time for one in clip] for clip in clips] == [[2, 3, 4, 5, 6]]


@pytest.mark.parametrize("count", [1, 3])
def test_a_clip_is_small_and_takes_a_change_of_size(count):
    stills = [still(0, RED, (720, 1280)), still(1, BLUE, (90, 90)), still(2, RED, (90, 90))]
    with Image.open(io.BytesIO(encode_clip(stills[:count]))) as clip:
        assert (clip.format, clip.size, clip.n_frames) == ("WEBP", (640, 360), count)


def test_no_alarm_waits_for_a_clip(tmp_path, monkeypatch):
    let = threading.Event()
    monkeypatch.setattr(recorder_module, "encode_clip", lambda _: b"clip" * let.wait(PATIENCE))
    with running(tmp_path, "history.clip_after = 0\n" + cameras("porch")) as site:
        site.show("porch", *[RED, BLUE] * 3)
        assert (site.kinds(), list(tmp_path.rglob("*.webp"))) == (["start", "end"] * 3, [])
        let.set()
    assert len(list(tmp_path.rglob("*.webp"))) == 3


def test_clips_that_come_too_fast_are_left_out_with_one_word(monkeypatch):
    monkeypatch.setattr(recorder_module, "_MOST_WAITING_BYTES", 1)
    let, saved, messages = threading.Event(), [], []
    maker = ClipMaker(messages.append)
    for _ in range(3):
        maker.submit(lambda _: saved.append(let.wait(PATIENCE)), [still(0, RED, (9, 9))])
    let.set()
    maker.finish()
    maker.close()
    assert (len(saved), len(messages)) == (1, 1)
