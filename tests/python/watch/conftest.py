import faulthandler
import threading

import pytest

from d3_apple._sample.scenes import Scene, Visit
from support.media import write_clip
from support.watching import BLUE, PATIENCE, RED, RedModel, solid


@pytest.fixture(autouse=True)
def no_thread_outlives_its_test():
    """Also ends the run if a watch waits for ever, which is how most of these tests would fail."""
    faulthandler.dump_traceback_later(5 * PATIENCE, exit=True, file=2)
    yield
    for thread in threading.enumerate():
        if thread.name.startswith(
            ("d3-source", "d3-relay", "d3-decode", "d3-sample", "d3-look", "d3-sink")
        ):
            thread.join(PATIENCE)
            assert not thread.is_alive()
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def model():
    return RedModel()


@pytest.fixture(scope="session")
def red_clip(tmp_path_factory):
    """Ten seconds at 10 frames a second, red from 3 s to 7 s and otherwise blue."""
    frames = [solid(RED if 30 <= index < 70 else BLUE) for index in range(100)]
    return write_clip(tmp_path_factory.mktemp("red") / "red.mp4", frames, 10)


@pytest.fixture(scope="session")
def visits():
    return [Visit(5, 11), Visit(18.3, 22, "green"), Visit(30, 41.7, "blue"), Visit(49, 54)]


@pytest.fixture(scope="session")
def minute(tmp_path_factory, visits):
    """A drawn minute in which balls come and go."""
    scene = Scene(7, visits, (128, 224))
    frames = [scene.frame(index / 10) for index in range(600)]
    return write_clip(tmp_path_factory.mktemp("minute") / "minute.mp4", frames, 10)
