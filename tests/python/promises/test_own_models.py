"""A user's `Model`, with only `system_one` and `close`, works with `watch` and `Watcher`."""

from contextlib import closing
from dataclasses import dataclass

import pytest

from d3_apple import Model, Watcher, watch
from support.watching import BLUE, QUICK, RED, RULES, changes, mjpeg_camera, solid, until

from .release import CLIP


def is_it_red(questions, videos):
    (video,) = videos
    red = (video.frames[-1] @ [1, -1, -1] > 60).any()
    return {"answers": {key: {"type": "noul", "noul": 0.9 if red else 0.1} for key in questions}}


class Nameless(Model):
    def __init__(self):
        """It does not call the base's, and sets no `name` or `backend`."""

    def system_one(self, state=None, questions=None, images=None, videos=None):
        return is_it_red(questions, videos)

    def close(self):
        raise AssertionError("a model is its owner's to close")


class OwnArguments(Nameless):
    """The state and questions come by position, the videos by keyword, and the images never."""

    def system_one(self, context, asked, /, *, videos):
        assert context == ""
        return is_it_red(asked, videos)


class OwnAttributes(Nameless):
    def __init__(self):
        self.info, self.submit = "trained in May", True


class OwnMethods(Nameless):
    def info(self):
        raise AssertionError("this is not the base's info")

    def submit(self, *arguments, **keywords):
        raise AssertionError("this is not the base's submit")


@dataclass(frozen=True)
class Frozen(Nameless):
    """No attribute can be set on it, and its list keeps it from being hashed."""

    notes: list


@pytest.fixture(
    params=[Nameless(), OwnArguments(), OwnAttributes(), OwnMethods(), Frozen([])],
    ids=lambda model: type(model).__name__,
)
def model(request):
    return request.param


def test_on_a_file(model):
    events = [(event["event"], event["time"]) for event in watch(model, CLIP, RULES)]
    assert events == [("start", 5.5), ("end", 11.5)]


def test_on_a_live_stream(model):
    with (
        mjpeg_camera() as camera,
        closing(watch(model, f"http://{camera.host}/", RULES, timeout=60, **QUICK)) as events,
    ):
        seen = until(events, "start")
        camera.frame = solid(BLUE)
        seen += until(events, "end")
    assert changes(seen) == ["start", "end"]


def test_on_pushed_frames(model):
    watcher, frames = Watcher(model, RULES), [solid(RED)] * 8 + [solid(BLUE)] * 8
    events = [event for n, frame in enumerate(frames) for event in watcher.push(frame, n / 2)]
    assert [(event["event"], event["time"]) for event in events] == [("start", 2.5), ("end", 5.5)]
