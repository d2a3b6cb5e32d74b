import re

import pytest

from d3_apple import RequestError, Rule, read_rules

FILE = """\
[rules.door]
question = "Is someone at the café's door?"
on = 0.9
cooldown = 30

[rules."queue length"]
question = '''How long
is the queue?'''
levels = ["empty", "short", "long"]
level = "long"
"""
DOOR = '[rules.door]\nquestion = "Open?"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "rules.toml").write_text(FILE, encoding, newline=newline)
    assert read_rules(tmp_path / "rules.toml") == {
        "door": Rule("Is someone at the café's door?", on=0.9, cooldown=30),
        "queue length": Rule(
            "How long\nis the queue?", levels=["empty", "short", "long"], level="long"
        ),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there are no named rules; write each rule as a line [rules.NAME]"),
        ('[[rules]]\nquestion = "Open?"', "there are no named rules"),
        ('[rules]\nquestion = "Open?"', "rule 'question': write each rule as"),
        ('question = "Open?"', "unknown key 'question'; write each rule as"),
        ('[rule.door]\nquestion = "Open?"', "unknown key 'rule'; did you mean 'rules'?"),
        ("version = 2\n" + DOOR, "version is 2, but this release reads only version = 1"),
        (DOOR + "on = ", "this is not valid TOML"),
        (DOOR + DOOR, "this is not valid TOML: Cannot declare"),
        ("[rules.door]\nquestion = \u201cOpen?\u201d", "use straight quotes"),
        ("[rules.door]", "rule 'door': question is missing"),
        ('[rules.door]\nquestion = " "', "rule 'door': question must be some text"),
        ('[rules.""]\nquestion = "Open?"', "rule '': its name must be some text"),
        (DOOR + "cooldwon = 3", "rule 'door': unknown field 'cooldwon'; did you mean 'cooldown'?"),
        (DOOR + "threshold = 0.9", "unknown field 'threshold'; did you mean 'on'?"),
        (DOOR + "zone = 1", "rule 'door': unknown field 'zone'; use one of question, on, off"),
        (DOOR + "on = 80", "rule 'door': on must be a probability above 0 and up to 1, not 80"),
        (DOOR + "on = true", "rule 'door': on must be"),
        (DOOR + "off = nan", "rule 'door': off must be"),
        (DOOR + "hold = 1.5", "rule 'door': hold must be a whole number"),
        (DOOR + 'cooldown = "30s"', "rule 'door': cooldown must be a number of seconds"),
        (DOOR + 'option = "a"', "rule 'door': options must list 2 to 255"),
        (DOOR + 'options = "a,b"\noption = "a"', "rule 'door': options must list"),
        (DOOR + 'options = ["a", "b"]', "rule 'door': option must say which to watch: one of a, b"),
        (DOOR + 'options = ["car", "van"]\noption = "cars"', "did you mean 'car'?"),
        (DOOR + 'options = ["a", "b"]\noption = [["a"]]', "option ['a'] is not in options"),
        (DOOR + 'options = {a = 1979-05-27, b = ""}\noption = "a"', "rule 'door': options holds"),
        (DOOR + 'levels = ["a", "a"]\nlevel = 1', "rule 'door': levels must list"),
        (DOOR + 'levels = ["a", "b"]\nlevel = true', "rule 'door': level True is not in levels"),
        (DOOR + 'levels = ["a", "b"]\noption = "a"', "options and levels cannot be mixed"),
    ],
)
def test_a_mistake_is_named_by_file_rule_and_field(tmp_path, text, message):
    (tmp_path / "rules.toml").write_text(text, "utf-8")
    with pytest.raises(RequestError, match=rf"rules\.toml: .*{re.escape(message)}"):
        read_rules(tmp_path / "rules.toml")
