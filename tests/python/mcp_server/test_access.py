import base64

import pytest

from d3_apple import Limits, MediaError
from d3_apple._mcp.access import Access
from d3_apple._sample import DEMO_IMAGE, MEDIA_QUESTIONS
from support.watching import RedModel, file_server


@pytest.fixture
def access(home):
    shared = home / "shared"
    (shared / "out").symlink_to(home / "shared-not")
    (home / "shared-not/back").symlink_to(shared)
    for name, target in {
        "in.mp4": "red.mp4",
        "leak.mp4": "../shared-not/red.mp4",
        "a\u202fleak.mp4": "../shared-not/red.mp4",
        "dangling.mp4": "../shared-not/absent.mp4",
        "twin.mp4": "a leak.mp4",
        "loop.mp4": "loop.mp4",
    }.items():
        (shared / name).symlink_to(target)
    return Access(["~/shared"], urls=False, limits=Limits())


def refusal(read, typed):
    with pytest.raises(MediaError) as error:
        read(typed)
    return str(error.value).partition(": ")[2]


@pytest.mark.parametrize(
    "typed",
    [
        "red.mp4",
        "{home}/shared/red.mp4",
        "~/shared/red.mp4",
        "file://{home}/shared/re%64.mp4",
        "../shared/absent/../red.mp4",
        "in.mp4",
        "red\u200b.mp4",
    ],
)
def test_spellings_of_a_file_inside(access, home, typed):
    assert access.item(typed.format(home=home)) == home / "shared/red.mp4"


@pytest.mark.parametrize(
    "typed",
    [
        "{home}/shared-not/red.mp4",
        "{home}/shared-not/absent.mp4",
        "../shared-not/red.mp4",
        "~/shared-not/red.mp4",
        "~",
        "file://{home}/shared/%2e%2e/shared-not/red.mp4",
        "out/red.mp4",
        "out/absent.mp4",
        "out/back/red.mp4",
        "out/*.mp4",
        "*/../../shared-not/*.mp4",
        "{home}/*/red.mp4",
        "{home}/shared\u200b-not/red.mp4",
        "leak.mp4",
        "a leak.mp4",
        "dangling.mp4",
    ],
)
def test_whatever_is_outside_gets_one_answer(access, home, typed):
    for read in access.item, access.videos:
        assert refusal(read, typed.format(home=home)) == (
            "this is outside the folders that may be read; "
            "the user can add a folder by starting d3 mcp with --allow FOLDER"
        )


@pytest.mark.parametrize(
    "typed", ["0", "twin.mp4", "loop.mp4", "data:x", "concat:red.mp4", "~root/a", "a" * 300]
)
def test_other_names_are_only_files_that_are_not_there(access, typed):
    for read in access.item, access.videos:
        assert refusal(read, typed).startswith("there is no such file")


def test_folders_and_globs_leave_out_what_leads_outside(access, home):
    def names(typed):
        return [name.removeprefix(f"{home}/shared/") for name, _ in access.videos(typed)]

    (home / "shared/day [1]/late").mkdir(parents=True)
    (home / "shared/day [1]/late/a.mov").touch()
    assert names(".") == names("**") == ["day [1]/late/a.mov", "in.mp4", "red.mp4"]
    assert names("*.mp4") == names("**/*.mp4") == ["in.mp4", "red.mp4"]
    assert names("day [1]/*/a.*") == names("d*") == ["day [1]/late/a.mov"]
    assert refusal(access.videos, "o*/red.mp4") == refusal(access.videos, "o*/absent.mp4")


def test_a_relative_path_is_looked_for_in_each_folder_even_one_named_by_a_link(home):
    (home / "empty").mkdir()
    (home / "link").symlink_to("shared")
    access = Access(["~/empty", "~/link"], urls=False, limits=Limits())
    assert access.item("red.mp4") == access.item("~/link/red.mp4") == home / "shared/red.mp4"


@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:16\n#EXTINF:16,\n{home}/shared-not/red.mp4\n#EXT-X-ENDLIST",
        "ffconcat version 1.0\nfile out/red.mp4\n",
    ],
)
def test_a_list_of_other_files_is_not_followed(call, access, home, text):
    (home / "shared/list.mp4").write_text(text.format(home=home))
    found = call(model := RedModel(), "find", {"videos": ["list.mp4"], "question": "Red?"})
    assert "playlist" in found.structured_content["problems"][0]["message"] and not model.videos


def test_without_folders_data_urls_work_and_paths_name_the_flag(call, sample_model, monkeypatch):
    monkeypatch.setattr(sample_model, "close", lambda: None)

    def ask(image):
        arguments = {"questions": MEDIA_QUESTIONS, "images": [image]}
        return call(sample_model, "decide", arguments, folders=[])

    url = f"data:image/png;base64,{base64.b64encode(DEMO_IMAGE.read_bytes()).decode()}"
    assert ask(url).structured_content["answers"]["colour"]["choice"] == "red"
    refused = ask("ball.png")
    assert refused.is_error and "--allow FOLDER" in refused.content[0].text


def test_the_web_is_read_only_if_allowed_and_streams_never(access):
    with file_server({"/a.png": b"bytes"}) as server:
        url, web = f"http://{server.host}/a.png", Access([], urls=True, limits=Limits())
        assert web.item(url) == b"bytes"
        assert "--allow-urls" in refusal(access.item, url)
        assert "never read" in refusal(web.videos, f"rtsp://{server.host}/live")


def test_a_folder_that_is_not_there_stops_the_command(d3, home):
    for folder in "absent", "":
        assert (
            d3("mcp", "--allow", folder).err == f"d3: --allow {folder}: there is no such folder\n"
        )
