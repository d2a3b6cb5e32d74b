import threading

import pytest

from support.watching import PATIENCE


@pytest.fixture(autouse=True)
def no_thread_outlives_its_service():
    yield
    for thread in threading.enumerate():
        if thread.name in ("d3-camera", "d3-clip", "d3-output", "d3-source"):
            thread.join(PATIENCE)
            assert not thread.is_alive()
