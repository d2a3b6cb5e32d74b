import numpy as np
import pytest

from d3_apple import _sample
from d3_apple._sample import scenes

# Fewer examples of the kinds that cost most.
EXAMPLES = {
    "tickets": 100,
    "images, 256 x 256": 40,
    "images, 640 x 480": 8,
    "images, 1920 x 1080": 2,
    "JPEG images": 20,
    "discs drawn with Pillow": 40,
    "images with an irrelevant state": 20,
    "images with a ticket": 20,
    "2 frames, 96 x 96": 40,
    "4 frames, 416 x 224": 20,
    "4 frames, 352 x 256": 8,
    "16 frames, 160 x 96": 20,
    "16 frames, 640 x 360": 2,
    "crossings, 2 frames, 96 x 96": 40,
    "crossings, 4 frames, 416 x 224": 20,
    "crossings, 8 frames, 320 x 240": 8,
    "MP4 files": 8,
    "blank clips": 11,
}


@pytest.fixture(scope="module")
def measure(script):
    return script("measure")


def test_every_kind_of_input_is_tested(measure):
    assert set(EXAMPLES) == set(measure.SUITES)


@pytest.mark.parametrize("kind", EXAMPLES)
def test_answers_are_right_and_confident(sample_model, measure, kind):
    seeds = range(1003, 1003 + EXAMPLES[kind])
    found = [
        measure.right_probabilities(sample_model, measure.SUITES[kind](seed), reverse=seed % 3 == 0)
        for seed in seeds
    ]
    for key in found[0]:
        assert np.mean([row[key] >= 0.8 for row in found]) >= 0.95, key


def test_the_demo_is_answered_as_labelled(sample_model, measure):
    for case in (
        measure.Case(_sample.DEMO_TEXT_LABELS, _sample.DEMO_TEXT),
        measure.Case(_sample.DEMO_IMAGE_LABELS, image=_sample.DEMO_IMAGE),
        measure.Case(_sample.DEMO_VIDEO_LABELS, video=_sample.DEMO_VIDEO),
    ):
        assert min(measure.right_probabilities(sample_model, case).values()) > 0.9


@pytest.mark.parametrize(("drawn", "seen"), [("red", "blue"), ("blue", "red")])
def test_swapped_channels_give_the_wrong_colour(sample_model, measure, drawn, seen):
    def probabilities(colour):
        cases = [
            measure.Case({"colour": colour}, image=scenes.image(seed, drawn)[..., ::-1])
            for seed in range(6)
        ]
        return [measure.right_probabilities(sample_model, case)["colour"] for case in cases]

    assert max(probabilities(drawn)) < 0.2
    assert np.median(probabilities(seen)) > 0.8


@pytest.mark.parametrize(("drawn", "seen"), [("left", "right"), ("right", "left")])
def test_frames_in_reverse_give_the_opposite_heading(sample_model, measure, drawn, seen):
    case = measure.Case({"heading": seen}, video=scenes.crossing(0, "red", drawn)[::-1])
    assert measure.right_probabilities(sample_model, case)["heading"] > 0.8


def test_a_camera_sees_each_visit_and_nothing_between(sample_model, measure):
    scene = scenes.Scene(7, [scenes.Visit(2, 4, "green"), scenes.Visit(7, 7.5, "blue")])
    colours = ["none", "green", "green", "green", "none", "none", "blue", "blue", "none"]
    for start, colour in enumerate(colours):
        look = [scene.frame(start + index / 2) for index in range(4)]
        case = measure.Case(scenes.labels(colour), video=look)
        assert min(measure.right_probabilities(sample_model, case).values()) > 0.8, start
