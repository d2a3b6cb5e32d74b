from pathlib import Path

import pytest

from d3_apple import D3Warning, RequestError
from d3_apple._tools.tables.folders import media_files

MEDIA = ["a/1.mov", "a b/1.png", "IMG_2.JPG", "img_10.heic"]
CLUTTER = [
    *(".DS_Store", "._IMG_2.JPG", "__MACOSX/a/1.png", "Icon\r", ".Trashes/501/1.png"),
    *(".Spotlight-V100/x", ".hidden.png", "IMG_2.AAE", "Photos Library.photoslibrary/1.jpg"),
]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in MEDIA + CLUTTER:
        (path := Path("p [1]", name)).parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize("names", [["p [1]"], ["p [1]/"], ["p [1]/*"], ["p [1]/**"], ["*", "p*"]])
def test_media_come_once_in_natural_order_without_clutter(names):
    assert media_files(names) == [f"p [1]/{name}" for name in MEDIA]


def test_kinds_and_named_files():
    assert media_files(["z.bin", "p [1]"], ["video"]) == ["z.bin", "p [1]/a/1.mov"]
    assert media_files(["**/*.png"]) == ["p [1]/a b/1.png"]


def test_what_is_left_out_is_said():
    Path("p [1]/notes.txt").touch()
    Path("p [1]/.IMG_3.JPG.icloud").touch()
    with pytest.warns(D3Warning, match=r"(?=.*1 with \.txt).*1 with \.icloud"):
        media_files(["p [1]"])
    with pytest.raises(RequestError, match=r"no images or videos in \*\.gif"):
        media_files(["*.gif"])
