"""Decoding shares one budget of pixels, and stops when its request is abandoned."""

import threading
from contextlib import ExitStack, contextmanager

import pytest

from d3_apple._core.jobs import Job
from d3_apple._media import budget, capture, video_files
from d3_apple._media.budget import PixelBudget
from support.media import MEDIA, animation, noise, read_image, read_video
from support.serving import wait_until


@contextmanager
def running(work):
    """`work` as a job on its own thread, which has ended once the block has."""
    job = Job(work)
    (thread := threading.Thread(target=job.run)).start()
    try:
        yield job
    finally:
        job.cancel()
        thread.join()


def test_a_claim_passes_the_first_in_line_only_if_that_costs_it_nothing():
    pixels, order = PixelBudget(10), []

    def take(amount):
        with pixels.hold(amount):
            order.append(amount)

    with ExitStack() as jobs:
        with pixels.hold(5):
            large = jobs.enter_context(running(lambda: take(8)))
            wait_until(lambda: len(pixels._claims) == 2)
            middling = jobs.enter_context(running(lambda: take(3)))  # It fits, but not beside 8.
            wait_until(lambda: len(pixels._claims) == 3)
            take(2)
            assert order == [2]
        large.result(), middling.result()
    assert order == [2, 8, 3]


@pytest.mark.parametrize(
    "read",
    [
        lambda: read_image(MEDIA / "q.png"),
        lambda: read_image(noise(64, 64, 3)),
        lambda: read_video(noise(2, 64, 64, 3)),
        lambda: read_video(MEDIA / "one.mp4"),
    ],
    ids=["file", "array", "frames", "video"],
)
def test_all_media_wait_for_the_budget_until_they_are_abandoned(read):
    claims = budget._budget._claims
    with budget.decoding(10**12), budget.decoding(50_000_000):
        with running(read) as job:
            wait_until(lambda: len(claims) == 3)
            assert not job.done()
        assert len(claims) == 2
    assert not claims


@pytest.mark.parametrize(
    ("reader", "video"),
    [
        (capture.Reader, MEDIA / "ntsc.mp4"),
        (video_files.Animation, animation("WEBP", ["red", "blue"] * 4, 500)),
    ],
    ids=["mp4", "webp"],
)
def test_an_abandoned_video_is_decoded_no_further(reader, video, monkeypatch):
    job, calls = Job(lambda: read_video(video)), []
    monkeypatch.setattr(reader, "retrieve", lambda _: calls.append(job.cancel()))
    job.run()
    assert calls == [True] and not budget._budget._claims
