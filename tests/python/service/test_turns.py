import random
from contextlib import ExitStack

import pytest

from d3_apple._service import turns as turns_module
from d3_apple._service.turns import Turns, _Ticket


def test_no_camera_waits_twice_its_share_however_urgent_the_others_are():
    rng, turns, names = random.Random(0), Turns(), "abcdefgh"
    turns._waiting = [_Ticket(name, False) for name in names]
    waited, worst, jumps = dict.fromkeys(names, 0), 0, 0
    for _ in range(3000):
        first = turns._waiting[0]
        turns._grant()
        served, turns._holder = turns._holder, None
        jumps += served is not first
        worst = max(worst, waited[served.camera])
        waited = {name: 0 if name == served.camera else n + 1 for name, n in waited.items()}
        turns._waiting.append(_Ticket(served.camera, served.camera != "a" and rng.random() < 0.7))
    assert jumps > 300
    assert len(names) - 1 < worst <= 2 * (len(names) - 1)


def test_a_camera_that_gives_up_leaves_the_queue(monkeypatch):
    monkeypatch.setattr(turns_module, "_POLL_SECONDS", 0)
    turns = Turns()
    with ExitStack() as held:
        assert held.enter_context(turns.turn("a", False, lambda: True))
        with turns.turn("b", True, lambda: True) as is_granted:
            assert (is_granted, turns.load().waiting) == (False, 1)
    with turns.turn("c", False, lambda: True) as is_granted:
        assert (is_granted, turns.load().waiting) == (True, 0)


def test_overload_is_a_busy_model_that_drops_looks_and_it_passes():
    now = [0]
    turns = Turns(lambda: now[0])
    for dropped in [0] * 60 + [3] * 10:
        assert turns.load().is_overloaded is (now[0] > 65)
        with turns.turn("a", False, lambda: False):
            now[0] += 1
        turns.note_dropped(dropped)
    assert turns.load().busy == 1
    now[0] += 61
    assert turns.load() == (0, 0, 0, False)


@pytest.mark.parametrize("is_live", [True, False])
def test_a_model_that_hangs_is_too_late_for_every_live_look(is_live):
    now = [0]
    turns = Turns(lambda: now[0])
    with turns.turn("a", False, lambda: False, is_live=is_live):
        now[0] = 59
        assert not turns.load().is_overloaded
        now[0] = 60
        assert turns.load().is_overloaded is is_live
