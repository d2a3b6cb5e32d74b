"""`d3 ask --box`, `--track` and `--draw`."""

import csv
import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from d3_apple._media import MediaOptions
from d3_apple._sample import DEMO_VIDEO
from d3_apple._tools.drawing import draw_boxes
from d3_apple._tools.tables.request import Request
from support.media import MEDIA

IMAGE = MEDIA / "e6.jpg"  # stored on its side
BOX = {"top": 0.25, "bottom": 0.5, "left": 0.5, "right": 0.75}
FIRST_COLOUR = (0xE1, 0x1D, 0x48)


@pytest.fixture
def ask(d3, tiny_ultra):
    return functools.partial(d3, "ask", "--model", tiny_ultra, "--max-pixels", 1024)


def test_flags_ask_and_the_terminal_shows(ask):
    flags = ["--box", "ball", "--at", 0, "--at", 2, "--track", "ball", "--rate", 2]
    done = ask("--video", DEMO_VIDEO, *flags, "--noul", "Red?", "--draw", "found.jpg")
    assert (done.status, done.err) == (0, "")
    _, first, second, track = (part.splitlines() for part in done.out.split("\n\n"))
    assert first[0].startswith("box1: ball")
    assert [first[2].split()[0], second[2].split()[0]] == ["0.25", "2.25"]
    assert track[1].split() == ["time", "top", "bottom", "left", "right", "confidence", "visible"]
    assert track[0].endswith(f"of {len(track) - 2} times")
    assert Path("found.jpg").read_bytes().startswith(b"\xff\xd8")


def test_a_request_file_gives_a_moment(ask):
    Path("r.yaml").write_text("questions:\n  q: {type: box, instructions: ball, at: 1.5}\n")
    done = ask("r.yaml", "--video", DEMO_VIDEO, "--json")
    assert (done.err, json.loads(done.out)["answers"]["q"]["time"]) == ("", 1.25)


def test_a_table_has_a_column_for_each_edge(ask):
    assert ask("--image", IMAGE, "--box", "ball", "-o", "out.csv").status == 0
    [row] = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert float(row["box1.left"]) < float(row["box1.right"])
    assert 0 < float(row["box1.confidence"]) < 1


def test_a_box_is_drawn_on_the_upright_image():
    with Image.open(IMAGE) as turned:
        Image.new("RGB", (400, 200), "white").save("a.jpg", exif=turned.getexif())
    answers = {"": {"type": "box", "box": BOX, "confidence": 1}, "n": {"type": "noul", "noul": 1}}
    draw_boxes(Path("out.png"), Request(images=("a.jpg",)), answers, MediaOptions())
    drawn = (np.asarray(Image.open("out.png")) == FIRST_COLOUR).all(axis=2)
    assert drawn.shape == (400, 200)
    rows, columns = np.nonzero(drawn[100:])  # below its label
    assert (rows.max(), columns.min(), columns.max()) == (100, 100, 150)


def test_a_track_makes_a_sheet_with_no_box_where_it_is_out_of_view():
    track = [{"time": n, "box": BOX, "confidence": 1, "visible": n % 2} for n in range(3)]
    request = Request(videos=(str(DEMO_VIDEO),))
    draw_boxes(Path("out.png"), request, {"t": {"type": "track", "track": track}}, MediaOptions())
    drawn = (np.asarray(Image.open("out.png")) == FIRST_COLOUR).all(axis=2)
    quarters = [part for half in np.array_split(drawn, 2) for part in np.array_split(half, 2, 1)]
    assert [quarter.any() for quarter in quarters] == [False, True, False, False]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--noul x --at 1", "--at is the time of a --box"),
        ("--box x --rate 2", "--rate is the rate of a --track"),
        ("--noul x --draw out.png", "nothing to draw"),
        ("--box x --draw out.pdf", "ends in .png"),
        ("--box x --draw a.jpg", "would overwrite a.jpg"),
        ("r.json --box x --draw b.jpg", "would overwrite b.jpg"),
        ("--box x --image b.jpg --draw out.png", "give one image"),
        ("--box x --draw out.png -o out.png", "name the same file"),
        (". --box x --draw out.png", "not for rows"),
    ],
)
def test_a_mistake_is_refused_before_the_model_loads(ask, no_loading, flags, words):
    for name in ("a.jpg", "b.jpg"):
        shutil.copy(IMAGE, name)
    Path("r.json").write_text('{"images": ["b.jpg"]}')
    done = ask(*flags.split(), *([] if "r.json" in flags else ["--image", "a.jpg"]))
    assert (bool(done.status), words in done.err) == (True, True), done.err
    assert Path("a.jpg").read_bytes() == Path("b.jpg").read_bytes() == IMAGE.read_bytes()
