from datetime import datetime

import pytest

from d3_apple import RequestError
from d3_apple._core.urls import read_address
from d3_apple._service.config import read_config, read_store

SOURCE = '[cameras.porch]\nsource = "rtsp://127.0.0.1/live"\n'
RULE = '[cameras.porch.rules.person]\nquestion = "Is someone there?"\n'


@pytest.fixture
def read(tmp_path):
    def config(text):
        (tmp_path / "site.toml").write_text(text, encoding="utf-8")
        return read_config(tmp_path / "site.toml")

    return config


@pytest.mark.parametrize(
    ("line", "seconds"),
    [("", 60), ("true", 60), ("false", None), ("0", None), ("1", 1), ("5.5", 5.5)],
)
def test_the_gate_is_on_unless_turned_off(read, line, seconds):
    config = read(SOURCE + f"skip_still = {line}\n" * bool(line) + RULE)
    assert config.cameras["porch"].look.skip_still == seconds


def test_paths_are_relative_to_the_file(read, tmp_path):
    (tmp_path / "mine").mkdir()
    config = read('model = "mine"\nstore = "a/b"\n[cameras.porch]\nsource = "door.mp4"\n' + RULE)
    assert (config.model, config.store) == ({"model": str(tmp_path / "mine")}, tmp_path / "a/b")
    assert config.cameras["porch"].source == str(tmp_path / "door.mp4")
    assert read("[cameras.porch]\nsource = 0\n" + RULE).cameras["porch"].source == "0"


def test_shared_rules_are_taken_whole_by_name_or_with_changes(read):
    cameras = read("""
        rules.person = { question = "Someone?", on = 0.9 }
        rules.fox = { question = "A fox?" }
        cameras.all = { source = 0 }
        cameras.named = { source = 1, rules = ["fox"] }
        cameras.changed = { source = 2, rules.person.hold = 3, rules.own.question = "Own?" }
    """).cameras
    assert [list(one.rules) for one in cameras.values()] == [
        ["person", "fox"],
        ["fox"],
        ["person", "own"],
    ]
    changed = cameras["changed"].rules["person"]
    assert (changed.question, changed.on, changed.hold) == ("Someone?", 0.9, 3)
    assert cameras["all"].rules["person"].hold == 2


@pytest.mark.parametrize(
    ("hours", "inside", "outside"),
    [
        ('"9:00-17:30"', ["09:00", "17:29"], ["08:59", "17:30"]),
        ('"22:00 - 06:00"', ["22:00", "00:00", "05:59"], ["06:00", "21:59"]),
        ('"00:00-24:00"', ["00:00", "23:59"], []),
        ('["18:00-00:00", "06:00-07:00"]', ["23:59", "06:30"], ["00:00", "12:00"]),
    ],
)
def test_hours_are_local_and_may_pass_midnight(read, hours, inside, outside):
    limit = read(f"{SOURCE}hours = {hours}\n{RULE}").cameras["porch"].hours["person"]
    times = {at: datetime.fromisoformat(f"2026-03-04 {at}").timestamp() for at in inside + outside}
    assert [at for at, time in times.items() if time in limit] == inside


@pytest.mark.parametrize("password", ["hunter2", "p@ss/w#rd?:%41 é", "${OTHER}"])
def test_a_variable_holds_a_password_as_it_is(read, monkeypatch, password):
    monkeypatch.setenv("WORD", password)
    config = read('[cameras.porch]\nsource = "rtsp://me:${WORD}@127.0.0.1/$${a}"\n' + RULE)
    address = read_address(config.cameras["porch"].source)
    assert (address.url, address.login) == ("rtsp://127.0.0.1/${a}", (b"me", password.encode()))
    assert password not in repr(config)
    assert config.secrets.hide(f"oh, {password}!") == "oh, ***!"


def test_a_question_is_never_expanded_since_pages_show_it(read, monkeypatch):
    monkeypatch.setenv("WORD", "hunter2")
    config = read(SOURCE + 'rules.a.question = "${WORD}?"')
    assert config.cameras["porch"].rules["a"].question == "${WORD}?"


def test_the_store_is_found_without_the_passwords(tmp_path):
    (tmp_path / "site.toml").write_text('cameras.a.source = "${NOT_SET}"')
    assert read_store(tmp_path / "site.toml") == tmp_path / "events"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no camera"),
        ("version = 2", "version is 2, but this release reads only version = 1"),
        ("[camera.porch]", "camera: unknown key; did you mean 'cameras'?"),
        ('[cameras]\nsource = "a"', "cameras.source: this belongs in a named table"),
        ('[cameras." "]', 'cameras." ": a name cannot be empty'),
        ('[cameras."a.b é"]', 'cameras."a.b é".source: this is missing'),
        (SOURCE, "cameras.porch.rules: there are none"),
        (SOURCE + 'rules = ["x"]', "cameras.porch.rules: there is no shared rule 'x'"),
        (SOURCE + "skip_stil = 1\n" + RULE, "cameras.porch.skip_stil: unknown key; did you"),
        (SOURCE + "crop = [1, 2]\n" + RULE, "cameras.porch: crop must be"),
        (SOURCE + "skip_still = -1\n" + RULE, "cameras.porch: skip_still must be"),
        (SOURCE + 'trust_certificate = "ab"\n' + RULE, "cameras.porch.trust_certificate: only"),
        (SOURCE + RULE + "on = 80", "cameras.porch.rules.person: on must be"),
        (SOURCE + RULE + 'when = "x"', "cameras.porch: rule 'person': when names no rule 'x'"),
        (SOURCE + RULE + 'hour = "x"', "person: unknown field 'hour'; did you mean 'hours'?"),
        (SOURCE + RULE + 'hours = "9pm-6am"', 'cameras.porch.rules.person.hours: write "22:00'),
        (SOURCE + RULE + 'hours = "25:00-06:00"', "person.hours: '25:00-06:00' needs"),
        (SOURCE + "hours = 3\n" + RULE + 'hours = "1:00-2:00"', "cameras.porch.hours: write"),
        (SOURCE + RULE + "[rules.unused]\non = 1", "rules.unused: question is missing"),
        (SOURCE + RULE + "[history]\ndays = 0", "history.days: this must be a number from"),
        ('cameras.a.source = "${NOT_SET}"', "a.source: the environment variable NOT_SET is not"),
        ('cameras.a.source = "${oh no"', "cameras.a.source: write a variable as ${NAME}"),
        ('[cameras.porch]\nsource = "rtsp://a:hunter2@b:0"\n' + RULE, "porch.source: the URL is"),
        (SOURCE + RULE + '[mqtt]\nurl = "a:hunter2@b"', "mqtt.url: this must be a URL"),
    ],
)
def test_a_mistake_names_its_key(read, text, message):
    with pytest.raises(RequestError, match=r"site\.toml: ") as error:
        read(text)
    assert message in str(error.value)
    assert "hunter2" not in str(error.value)
