"""Falling behind and going offline, on a clock that the test turns."""

from itertools import islice

import pytest

from d3_apple._watch.rules import as_rules
from d3_apple._watch.sampler import Sampler
from d3_apple._watch.settings import TIMEOUT, WHOLE, Settings
from d3_apple._watch.sources.feed import Feed, Status
from d3_apple._watch.sources.live import pauses
from support.watching import RULES, RedModel, solid


class Rig:
    """A source of ten frames a second, each of which shows its number."""

    def __init__(self):
        self.tenths = 0
        self.feed = Feed(
            Sampler(RedModel(), as_rules(RULES), Settings()), TIMEOUT, lambda: self.tenths / 10
        )

    def send(self, frames):
        for _ in range(frames):
            self.feed.offer(lambda: solid(self.tenths % 256))
            self.tenths += 1

    def take(self):
        span = self.feed.take()
        return [frame.fitted(WHOLE)[0, 0, 0] for frame in span.frames], span.skipped


@pytest.fixture
def rig():
    return Rig()


def test_a_slow_model_gets_the_newest_window_and_the_count_that_it_missed(rig):
    rig.send(16)
    assert rig.take() == ([0, 5, 10, 15], 0)
    rig.send(37)
    assert rig.take() == ([30, 35, 40, 45], 2)


@pytest.mark.parametrize("look", [11, 17, 25, 60])
def test_a_window_is_never_a_step_old_when_its_look_begins(rig, look):
    rig.send(16)
    for _ in range(20):
        assert (rig.tenths - 1) / 10 - rig.feed.take().time < 1
        rig.send(look)


@pytest.mark.parametrize("frames", [0, 30])
def test_silence_is_offline_within_five_seconds_and_leaves_no_window(rig, frames):
    rig.send(frames)
    rig.tenths += 40
    assert rig.feed.take() == Status(max(0, frames - 1) / 10 + 4, "no picture for 4 s")
    rig.feed.lose("said only once")
    rig.feed.end()
    assert rig.feed.take() is None


def test_a_stall_during_a_long_look_is_still_reported_with_its_own_times(rig):
    rig.send(12)
    rig.tenths = 103
    rig.send(16)
    assert [rig.feed.take() for _ in range(2)] == [Status(5.1, "no picture for 4 s"), Status(10.3)]
    assert rig.take() == ([103, 108, 113, 118], 0)


def test_frames_that_cannot_be_decoded_are_silence(rig):
    for rig.tenths in range(45):
        rig.feed.offer(lambda: None)
    assert rig.feed.take() == Status(4, "no picture for 4 s")


def test_a_fault_on_the_source_thread_reaches_the_caller(rig):
    rig.feed.end(MemoryError())
    with pytest.raises(MemoryError):
        rig.feed.take()


def test_pauses_double_up_to_a_ceiling():
    assert list(islice(pauses(), 7)) == [0.25, 0.5, 1, 2, 4, 4, 4]
