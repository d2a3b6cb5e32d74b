import numpy as np
import pytest

from d3_apple._sample import TEXT_QUESTIONS, scenes, tickets


@pytest.mark.parametrize("size", [(8, 8), (33, 250), (480, 640)])
@pytest.mark.parametrize(("channel", "colour"), list(enumerate(["red", "green", "blue"])))
def test_an_image_is_its_background_and_a_ball_of_the_colour(size, channel, colour):
    image, empty = scenes.image(3, colour, size), scenes.image(3, "none", size)
    assert (image.shape, image.dtype) == ((*size, 3), np.uint8)
    assert np.median(image[(image != empty).any(-1)], 0).argmax() == channel


def test_a_seed_fixes_the_drawing():
    assert np.array_equal(scenes.clip(1, "red"), scenes.clip(1, "red"))
    assert not np.array_equal(scenes.clip(1, "red"), scenes.clip(2, "red"))


def test_a_clip_shows_its_ball_only_in_the_frames_asked_for():
    frames, empty = scenes.clip(0, "blue", visible=[2]), scenes.clip(0, "none")
    assert (np.array(frames) != empty).any((1, 2, 3)).tolist() == [False, False, True, False]


def test_a_visit_includes_its_start_and_not_its_end():
    scene, empty = scenes.Scene(0, [scenes.Visit(1, 600)]), scenes.Scene(0).frame(0)
    shown = [(scene.frame(time) != empty).any() for time in (0.99, 1, 599.99, 600)]
    assert shown == [False, True, True, False]


def test_tickets_vary_and_cover_every_answer():
    made = [tickets.ticket(seed) for seed in range(300)]
    assert made[5] == tickets.ticket(5)
    assert len({ticket.text for ticket in made}) > 290
    assert not any(set(ticket.text) & set("{|}") for ticket in made)
    for key, question in TEXT_QUESTIONS.items():
        options = question.get("criteria", (False, True))
        assert {ticket.labels[key] for ticket in made} == set(options)
