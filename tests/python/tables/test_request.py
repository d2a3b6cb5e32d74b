import json
from pathlib import Path

import pytest

from d3_apple import D3Warning, Limits, RequestError
from d3_apple._tools.tables.request import Request, make_request

NOUL = {"q": {"type": "noul"}}


def make(fields, **options):
    return make_request(fields, Path("/data"), Limits(), **options)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("stat", "state"), ("Questions", "questions"), ("image", "images"), ("text", "state")],
)
def test_a_misspelt_field_gets_a_suggestion(typed, meant):
    with pytest.raises(RequestError, match=f"unknown field '{typed}'; did you mean '{meant}'"):
        make({"questions": NOUL, typed: "x"})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[("instruction", "instructions"), ("question", "instructions"), ("tpye", "type")],
        *[("critera", "criteria"), ("options", "criteria"), ("Type", "type")],
    ],
)
def test_so_does_one_inside_a_question(typed, meant):
    with pytest.raises(RequestError, match=f"question 'q': .*'{typed}'; did you mean '{meant}'"):
        make({"questions": {"q": {typed: "x"}}})


def test_a_field_of_a_question_that_resembles_none_is_only_a_warning():
    with pytest.warns(D3Warning, match="'owner' of a question is ignored"):
        assert (
            make({"questions": {"q": {"type": "noul", "owner": "Ada"}}}).question_errors(Limits())
            == {}
        )


def test_labels_are_let_through_and_a_caller_can_name_its_own():
    labels = {"id": 1, "expected": {}, "gold": {}, "tags": [], "model": "any"}
    assert make({"questions": NOUL, **labels}) == Request(questions=NOUL)
    assert make({"questions": NOUL, "split": "a"}, other_fields=["split"]).questions == NOUL
    with pytest.raises(RequestError, match="a request has state, questions, images, videos"):
        make({"questions": NOUL, "split": "a"})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "must map ids to questions"),
        ({"questions": [{"type": "noul"}]}, "must map ids to questions"),
        ({"type": "noul"}, "belongs inside a question"),
        ({"questions": NOUL, "state": float("nan")}, "the state holds nan"),
        ({"questions": NOUL, "videos": ["a.mp4", 3]}, r"videos\[1\] must be a path or a URL"),
        ({"questions": {f"q{n}": {} for n in range(513)}}, "--limit questions=N"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(RequestError, match=message):
        make(fields)


def test_media_paths_are_relative_to_the_file(request_of, tmp_path):
    as_given = ["/photos/b.png", "https://example.org/c.png", "data:image/png;base64,AAAA"]
    fields = {"questions": NOUL, "images": ["in/a.png", "~/d.png", *as_given], "videos": "e.mp4"}
    request = request_of(json.dumps(fields))
    assert request.images == (f"{tmp_path}/in/a.png", f"{Path.home()}/d.png", *as_given)
    assert request.videos == (f"{tmp_path}/e.mp4",)


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_the_depth_limit_is_exact_and_can_be_raised(request_of, name):
    def nested(depth):
        return f'{{"questions": {json.dumps(NOUL)}, "state": {"[" * depth}{"]" * depth}}}'

    assert request_of(nested(100), name).state
    assert request_of(nested(150), name, json_depth=150).state
    with pytest.raises(RequestError, match="--limit json_depth=N"):
        request_of(nested(101), name)
    with pytest.raises(RequestError, match="deeper than Python can read"):
        request_of(nested(50_000), name, json_depth=10**6)
