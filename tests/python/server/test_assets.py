"""Assets reach the prompt as the makers' server words them, and none is refused that fits."""

import json

import pytest

from d3_apple._sample import scenes
from support.serving import ONE, b64, close_to, data_url, inline, limited, png

RED, BLUE = (png(scenes.image(1, colour, (48, 64))) for colour in ("red", "blue"))
MADE = f"<image:{'0123456789abcdef' * 2}>"
ASSETS = {"<red>": inline(RED), "<blue>": {"data_base64": b64(BLUE)}}


def ask(client, **fields):
    """The response, and apart from it the warnings as one text."""
    response = client.post("/v1/systemone", json={"questions": ONE, **fields}).json()
    return response, "\n".join(response.pop("x_warnings", ()))


@pytest.mark.parametrize(
    ("state", "worded", "images"),
    [
        ("<blue> or <red>", "[image 1] or [image 2]", [BLUE, RED]),
        (["<red>", "<blue><red>"], ["[image 1]", "[image 2][image 3]"], [RED, BLUE, RED]),
        (
            {"<blue>": "image:<red>", "b": {"<red>": "<blue>"}},
            {"<blue>": "image:[image 1]", "b": {"<red>": "[image 2]"}},
            [RED, BLUE],
        ),
    ],
    ids=["in reading order", "used twice", "keys"],
)
def test_in_the_state(client, tiny_model, state, worded, images):
    expected = tiny_model.system_one(worded, ONE, images)
    assert ask(client, state=state, assets=ASSETS) == (expected, "")


def test_they_are_numbered_after_images_and_a_chats_parts_keep_their_names(client, tiny_model):
    def chat(*parts):
        return [{"role": "user", "content": list(parts)}]

    state = chat(MADE, {"type": "image_url", "image_url": {"url": data_url(RED)}})
    worded = chat("[image 3]", {"type": "text", "text": "image 2"})
    served = ask(client, state=state, images=[b64(RED)], assets={MADE: inline(BLUE)})
    assert served == (tiny_model.system_one(worded, ONE, [RED, RED, BLUE]), "")


def test_the_longest_placeholder_wins_even_inside_a_word(client, tiny_model):
    assets = {"cat": {"type": "image", "part": "a"}, "cat 2": {"type": "image", "part": "b"}}
    request = {"state": "image:cat 2, category", "questions": ONE, "assets": assets}
    parts = {"request": (None, json.dumps(request), "application/json"), "a": RED, "b": BLUE}
    response = client.post("/v1/systemone", files=parts).json()
    (warning,) = response.pop("x_warnings")
    assert warning.startswith("assets['cat']: its placeholder was also replaced inside a word")
    assert response == tiny_model.system_one("image:[image 1], [image 2]egory", ONE, [BLUE, RED])


def test_an_unused_one_comes_last_with_a_warning(client, tiny_model):
    response, warnings = ask(client, state={"<red>": "<blue>"}, assets=ASSETS)
    assert response == tiny_model.system_one({"<red>": "[image 1]"}, ONE, [BLUE, RED])
    assert warnings.startswith("assets['<red>']: no text uses it")
    assert ask(client, assets=ASSETS)[0] == tiny_model.system_one(None, ONE, [RED, BLUE])


def test_in_a_question_it_is_shown_once_and_levels_come_back_as_given(client, tiny_model):
    def questions(red, blue):
        return {
            "pick": {"type": "choice", "criteria": {"no": blue, "<red>": f"as in {red}"}},
            "rate": {"type": "score", "criteria": ["unlike", f"like {red}"]},
        }

    served, warnings = ask(
        client, state="<blue>", questions=questions("<red>", "<blue>"), assets=ASSETS
    )
    expected = tiny_model.system_one("[image 1]", questions("[image 2]", "[image 1]"), [BLUE, RED])
    assert served == close_to(json.loads(json.dumps(expected).replace("[image 2]", "<red>")))
    assert warnings.count("this model shows it to every question") == 2


def test_too_many_uses_are_one_image(client, tiny_model):
    response, warnings = ask(client, state="<red>" * 65, assets={"<red>": inline(RED)})
    assert response == tiny_model.system_one("[image 1]" * 65, ONE, [RED])
    assert warnings.startswith("each asset is shown once, not at each use")


def test_a_request_that_fits_only_in_the_shortest_wording(tiny, tiny_model):
    expected = tiny_model.system_one({"image 1": "image 1 image 1"}, ONE, [RED])
    state, assets = {MADE: f"{MADE} {MADE}"}, {MADE: inline(RED)}
    with limited(tiny(), prompt_tokens=expected["usage"]["input_tokens"]) as client:
        response, warnings = ask(client, state=state, assets=assets)
        too_long, _ = ask(client, state=[state, "and more"], assets=assets)
    assert response == close_to(expected, 1e-5)
    assert "named 'image 1'" in warnings
    assert "--limit prompt_tokens=N" in too_long["error"]
