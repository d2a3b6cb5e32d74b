import threading

import pytest

from d3_apple._core import cores
from d3_apple._core.cores import spread


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(cores, "_cores", lambda: 8)


@pytest.mark.parametrize(("count", "threads"), [(0, 2), (1, 4), (5, 0), (1000, 3)])
def test_each_item_is_done_once(count, threads):
    done = []
    spread(done.append, range(count), threads)
    assert sorted(done) == list(range(count))


def test_a_helpers_failure_reaches_the_caller_and_no_thread_is_left():
    together, caller, seen = threading.Barrier(3), threading.current_thread(), set()

    def work(_):
        seen.add(threading.current_thread())
        together.wait(30)
        if threading.current_thread() is not caller:
            raise IndexError("from a helper")

    with pytest.raises(IndexError, match="from a helper"):
        spread(work, range(3), 3)
    assert len(seen) == 3
    assert [thread for thread in seen if thread.is_alive()] == [caller]


def test_the_caller_works_alone_when_no_thread_will_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    done = []
    spread(done.append, range(5), 4)
    assert done == [0, 1, 2, 3, 4]
