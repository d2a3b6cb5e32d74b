"""The motion gate on drawn scenes. Frames come 2 a second unless a test says otherwise."""

import copy

import numpy as np
import pytest

from d3_apple._sample.scenes import paint_disc
from d3_apple._tools.bench.outdoors import outdoors
from d3_apple._watch.motion import MotionGate

WARM_UP = 13
RED, DARK, CARDBOARD = (200, 40, 40), (30, 30, 30), (170, 130, 90)


@pytest.fixture(scope="module")
def garden():
    return [frame for _, frame in outdoors(seed=11, seconds=150)]


@pytest.fixture(scope="module")
def taught(garden):
    gate = MotionGate()
    opened(gate, garden[:60])
    return gate


@pytest.fixture
def gate(taught):
    """A gate that has seen the garden's first 60 frames."""
    return copy.deepcopy(taught)


def opened(gate, frames, first=0, rate=2):
    return [n for n, frame in enumerate(frames, first) if gate.moved(n / rate, frame)]


def flat(colour=(120, 120, 120), size=(48, 64)):
    return np.full((*size, 3), colour, np.uint8)


def square(frame, top, left, colour=RED, side=10):
    frame = frame.copy()
    frame[top : top + side, left : left + side] = colour
    return frame


def test_wind_noise_and_clouds_are_still_once_learnt(garden):
    found = opened(MotionGate(), garden)
    assert found[:WARM_UP] == list(range(WARM_UP))
    assert len(found) <= WARM_UP + 2


def test_key_frame_pulses_are_learnt():
    rng = np.random.default_rng(0)
    blocks = [rng.integers(-4, 5, (6, 8, 3)).repeat(8, 0).repeat(8, 1) for _ in range(12)]
    frames = [(flat() + blocks[n // 10]).astype(np.uint8) for n in range(120)]
    assert max(opened(MotionGate(), frames)) < 60


def test_a_quick_cloud_under_a_white_sky_is_still():
    frames = [flat(round(200 * 0.99 ** max(0, n - 20))) for n in range(70)]
    for frame in frames:
        frame[:24] = 255
    assert opened(MotionGate(), frames) == list(range(WARM_UP))


@pytest.mark.parametrize("colour", [RED, DARK, CARDBOARD])
def test_a_small_visitor_opens_it_anywhere(taught, garden, colour):
    corners = [(0, 0), (0, 310), (230, 0), (230, 310)]
    for top, left in [*corners, *np.random.default_rng(1).integers((230, 310), size=(40, 2))]:
        assert copy.deepcopy(taught).moved(30, square(garden[60], top, left, colour)), (top, left)


@pytest.mark.parametrize(
    ("size", "side"), [((32, 32), 10), ((241, 323), 10), ((720, 1280), 30), ((2160, 3840), 90)]
)
def test_a_faint_visitor_opens_it_at_any_size_and_alignment(size, side):
    frame, gate = flat(size=size), MotionGate()
    opened(gate, [frame] * WARM_UP)
    assert not gate.moved(7, frame)
    for inset in range(0, side, side // 5):
        visited = square(frame, size[0] - side - inset, size[1] - side - inset, 145, side)
        assert copy.deepcopy(gate).moved(7.5, visited), inset


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)], ids=["RGB", "BGR"])
def test_red_shows_on_green_of_the_same_brightness(order):
    lawn = flat((60, 140, 60))
    frames = [lawn] * 20 + [square(lawn, 20, 20, (140, 60, 60))]
    assert opened(MotionGate(), [frame[..., order] for frame in frames])[WARM_UP:] == [20]


def test_a_parcel_opens_it_as_it_is_left_and_as_it_is_taken(gate, garden):
    frames = [square(frame, 201, 50, CARDBOARD) for frame in garden[60:280]] + garden[280:]
    assert opened(gate, frames, first=60) == [60, 61, 62, 63, 280, 281, 282, 283]


def test_a_visitor_creeping_in_at_half_a_pixel_a_second_opens_it(gate, garden):
    frames = [frame.copy() for frame in garden[60:100]]
    for n, frame in enumerate(frames):
        paint_disc(frame, (205, n / 4 - 5), 5, DARK)
    assert opened(gate, frames, first=60)


def test_ten_minutes_of_pacing_are_not_learnt_as_restlessness():
    pacing = [square(flat(), 20, 10 + 3 * abs(n % 20 - 10), 170) for n in range(1200)]
    assert opened(MotionGate(), [flat()] * 20 + pacing)[WARM_UP:] == list(range(20, 1220))


def test_someone_who_walks_by_during_the_warm_up_is_not_learnt():
    walk = [square(flat(), 20, 4 * n, DARK) for n in range(WARM_UP)]
    found = opened(MotionGate(), [*walk, flat(), square(flat(), 20, 24, 140)])
    assert found[WARM_UP:] == [WARM_UP + 1]


def test_a_wind_that_gets_up_is_learnt(garden):
    calm = [garden[0][40:120, 100:220]] * 40
    found = opened(MotionGate(), calm + [frame[40:120, 100:220] for frame in garden])
    assert found[WARM_UP] < 45
    assert sum(n >= 240 for n in found) <= 5


def test_a_lamp_opens_it_briefly():
    found = opened(MotionGate(), [flat(40)] * 20 + [flat(160)] * 20)
    assert found[WARM_UP:] == [20, 21, 22, 23]


@pytest.mark.parametrize("rate", [0.1, 1, 8, 30])
def test_a_visit_of_one_frame_opens_it_at_any_rate(rate):
    before = [flat()] * max(20, round(8 * rate) + 1)
    found = opened(MotionGate(), [*before, square(flat(), 9, 9), flat()], rate=rate)
    assert [n for n in found if n >= len(before) - 2] == [len(before)]


def test_a_change_during_a_gap_opens_it(gate, garden):
    assert not copy.deepcopy(gate).moved(3600, garden[60])
    assert gate.moved(3600, square(garden[60], 200, 200))


def test_another_size_or_an_earlier_time_is_learnt_anew(gate, garden):
    assert opened(copy.deepcopy(gate), [flat()] * 20, first=60) == list(range(60, 60 + WARM_UP))
    assert opened(gate, [garden[59]] * 20) == list(range(WARM_UP))


@pytest.mark.parametrize(
    ("top", "left", "seen"),
    [(0, 0, False), (0, 54, False), (24, 36, False), (10, 38, True), (38, 20, True)],
)
def test_only_the_crop_less_the_masks_is_watched(top, left, seen):
    gate = MotionGate((0.25, 0, 1, 1), [(0.8, 0, 1, 0.25), (0.55, 0.5, 0.75, 0.75)])
    opened(gate, [flat()] * WARM_UP)
    assert gate.moved(7, square(flat(), top, left)) == seen


def test_a_crop_of_one_pixel_is_watched():
    frames = [flat()] * 20 + [square(flat(), 24, 32, side=1)]
    assert opened(MotionGate((0.5, 0.5, 0.501, 0.501)), frames)[WARM_UP:] == [20]


def test_the_view_shows_movement_restlessness_and_masks(garden):
    gate = MotionGate(masks=[(0, 0.9, 0.25, 1)])
    opened(gate, [*garden[:20], square(garden[20], 210, 200, DARK)])
    grey = flat(size=(240, 320))
    view = gate.view(grey).astype(int)
    assert view[215, 205].tolist() == [214, 36, 36]
    assert view[230, 10].tolist() == [30, 30, 30]
    blueness = view[..., 2] - view[..., 0]
    assert blueness[40:120, 120:200].mean() > 2 * blueness[225:, 100:].mean()
    assert np.array_equal(MotionGate().view(grey), grey)
