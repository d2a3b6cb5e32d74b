"""A file is found by a name that looks like its own."""

import json
from pathlib import Path

import pytest

from d3_apple import RequestError
from d3_apple._core.files import as_named
from d3_apple._watch.rules import read_rules
from d3_apple._watch.sources.address import find_source
from support.media import MEDIA


def saved(name, content=b""):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("at 9.41 AM.png", "at 9.41\u202fAM.png"),
        ("at 9.41\u202fAM.png", "at 9.41 AM.png"),
        ("my shots/a.png", "my\u00a0shots/\u200ea.png"),
        ("caf\u00e9.png", "cafe\u0301.png"),
    ],
)
def test_the_only_look_alike_is_found(typed, stored):
    assert as_named(typed) == Path(typed)
    path = saved(stored)
    assert as_named(typed).samefile(path) and as_named(Path(typed).absolute()).samefile(path)


def test_the_exact_name_wins_and_a_tie_is_named():
    saved("a\u202fb"), saved("a\u00a0b")
    with pytest.raises(RequestError, match=r"'a\\xa0b' and 'a\\u202fb' both look like it"):
        as_named("a b")
    assert as_named("ab") == Path("ab")
    saved("a b")
    assert as_named("a b") == Path("a b")


def test_ask_finds_a_request_and_its_media(ask):
    saved("my\u00a0day/9\u202fAM.png", (MEDIA / "q.png").read_bytes())
    saved("my\u00a0day/9\u202fAM.mp4", (MEDIA / "one.mp4").read_bytes())
    questions = {"q": {"type": "noul", "instructions": "Red?"}}
    request = {"questions": questions, "images": ["9 AM.png"], "videos": ["9 AM.mp4"]}
    saved("my\u00a0day/9\u202fAM.json", json.dumps(request).encode())
    result = ask("my day/9 AM.json", "--json", "--max-pixels", 4096)
    assert "noul" in json.loads(result.out)["answers"]["q"]


def test_an_input_found_so_is_not_overwritten(ask, no_loading):
    path = saved("9\u202fAM.txt", b"keep")
    assert "would overwrite" in ask("--state-file", "9 AM.txt", "--noul", "Q", "-o", path).err
    assert path.read_bytes() == b"keep"


def test_watch_finds_its_source_and_rules():
    video = saved("me@9\u202fAM.mp4", (MEDIA / "one.mp4").read_bytes())
    assert find_source("me@9 AM.mp4", 1).path.samefile(video)
    saved("9\u202fAM.toml", b'[rules.red]\nquestion = "Red?"')
    assert list(read_rules("9 AM.toml")) == ["red"]
