"""A live watch outlives its model's failures, and says that it is blind."""

from contextlib import closing

import pytest

from d3_apple import BackendError, RequestError, watch
from support.watching import BLUE, PATIENCE, QUICK, RULES, RedModel, mjpeg_camera, solid, until


class Failing(RedModel):
    error = None

    def system_one(self, *request, **media):
        if error := self.error:
            raise error
        return super().system_one(*request, **media)


@pytest.mark.parametrize("error", [BackendError("cannot reach it"), RequestError("too long")])
def test_a_failed_look_is_told_once_and_never_reads_as_no(error):
    model = Failing()
    with (
        mjpeg_camera() as camera,
        closing(watch(model, f"http://{camera.host}", RULES, timeout=PATIENCE, **QUICK)) as events,
    ):
        until(events, "start")
        model.error = error
        blind = next(events)
        assert (blind["event"], blind["reason"]) == ("blind", str(error))
        model.error, camera.frame = None, solid(BLUE)
        assert [event["event"] for event in until(events, "end")] == ["sighted", "end"]


def test_rules_that_cannot_be_asked_at_all_stop_the_watch():
    model = Failing()
    model.error = RequestError("too long")
    with mjpeg_camera() as camera, pytest.raises(RequestError):
        next(watch(model, f"http://{camera.host}", RULES, timeout=PATIENCE, **QUICK))


def test_a_file_is_not_watched_with_looks_missing(red_clip):
    model = Failing()
    model.error = BackendError("out of memory")
    with pytest.raises(BackendError):
        list(watch(model, red_clip, RULES))
