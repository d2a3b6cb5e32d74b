import codecs
import json
import os
import sys

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from d3_apple import D3Error, Limits, RequestError
from d3_apple._core.files import read_text
from d3_apple._tools.tables.rows import read_rows

REQUEST = {"state": "Zoë 배송 🙂\u2028", "questions": {"q": {"type": "noul"}}}
LINE = json.dumps(REQUEST, ensure_ascii=False)
TEXTS = {
    "a.json": (json.dumps(REQUEST, ensure_ascii=False, indent=2) + "\n", 1),
    "a.jsonl": (f"{LINE}\n\n  \n{LINE}\n", 2),
    "a.yaml": (yaml.safe_dump(REQUEST, allow_unicode=True), 1),
}
SAVED_AS = {
    "utf-8": str.encode,
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", TEXTS)
def test_a_file_reads_the_same_however_it_was_saved_or_named(rows_of, name, saved_as):
    text, count = TEXTS[name]
    for file in (rows_of(SAVED_AS[saved_as](text), called) for called in (name, "a.txt")):
        assert [row.fields for row in file] == [REQUEST] * count
        assert (file.many, file.total) == (count > 1, count)


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.jsonl", '\n{"a": 1}\n', [2]),
        ("a.json", '{"a": 1}\n{"a": 1}', [1, 2]),
        ("a.jsonl", '\ufeff{"a": 1}\n\ufeff{"a": 1}\n', [1, 2]),
        ("a.json", '[\n {"a":\n 1},\n\n {"a": 1}\n]', [2, 5]),
        ("a.jsonl", '{\n "a": 1\n}\n{\n "a": 1\n}\n', [1, 4]),
        ("a.yaml", "# two\n- a: 1\n\n- a: 1\n", [2, 4]),
        ("a.yml", "---\na: 1\n---\na: 1\n---\n", [2, 4]),
    ],
)
def test_rows_know_their_lines(rows_of, name, text, lines):
    file = rows_of(text, name)
    assert file.many
    assert [(row.line, row.fields) for row in file] == [(line, {"a": 1}) for line in lines]


def test_one_object_over_several_lines_is_not_json_lines(rows_of):
    file = rows_of('{"questions":\n{"q": {}}\n}')
    assert not file.many
    assert [row.fields for row in file] == [{"questions": {"q": {}}}]


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b'{"a": "cut', "not JSON: unterminated string"),
        (b'{"a": 1, "a": 2}', "'a' appears twice"),
        (b'{"a": "caf\xe9"}', "save the file as UTF-8"),
        (b'{"a": ' + b"[" * 100_000 + b"1", "--limit json_depth=N"),
        (b'{"a": ' + b"9" * 5000 + b"}", "too long"),
    ],
    ids=["cut short", "repeated key", "latin-1", "deep", "long integer"],
)
def test_a_bad_row_spoils_only_itself(rows_of, name, bad, reason):
    rows = list(rows_of(b"\n".join([bad, b'{"a": 1}', bad, b"7", b'{"a": 2}']), name))
    assert [row.fields for row in rows] == [{}, {"a": 1}, {}, {}, {"a": 2}]
    assert reason in rows[0].error
    assert rows[2].error == rows[0].error
    assert "expected an object" in rows[3].error


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{\n"a": 1,\n}', "a.json, line [23]: not JSON"),
        ("a.json", '{\n"q": {"red": 1, "red": 2}}', "the key 'red' appears twice"),
        ("a.json", b'{\n"state": "caf\xe9"}', "line 2: .*save the file as UTF-8"),
        ("a.json", "{}".encode("utf-16")[:-1], "save the file as UTF-8"),
        ("a.json", "[" * 100_000, "json_depth"),
        ("a.json", '{"a": [1,\n]}', "last comma|trailing comma"),
        ("a.json", '// note\n{"a": 1}', "no comments"),
        ("a.json", "{\n'a': 1}", "straight double quotes"),
        ("a.json", '{"a": “b”}', "straight double quotes"),
        ("a.json", '{"a": None}', "true, false and null"),
        ("a.json", '```json\n{"a": 1}\n```', "Markdown fence"),
        ("a.yaml", "```yaml\na: 1\n```", "Markdown fence"),
        ("a.yaml", "a:\n\tb: 1", "not tabs"),
        ("a.yaml", "a:\n  b:\xa01\n  c: 2", "no-break space"),
        ("a.json", " \n", "is empty"),
        ("a.json", "[]", "is empty"),
        ("a.jsonl", "", "is empty"),
        ("a.yaml", "# nothing\n", "is empty"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_unreadable_file_is_refused_with_its_line(rows_of, name, content, message):
    with pytest.raises(RequestError, match=message):
        rows_of(content, name)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.json", tmp_path):
        with pytest.raises(RequestError, match=f"cannot read {path}"):
            read_text(path)


def test_rows_from_a_pipe_come_before_it_closes(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w", buffering=1) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        pipe.write('{"n": 1}\n{"n": 2}\n')
        file = read_rows("-", Limits())
        rows = iter(file)
        assert [next(rows).fields["n"] for _ in range(2)] == [1, 2]
        pipe.write('{"n": 3}\n')
        assert next(rows).fields == {"n": 3}
        pipe.close()
        assert list(rows) == []
    assert (file.name, file.total) == ("standard input", None)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(list(TEXTS)),
    st.integers(0, 90),
    st.integers(0, 8),
    st.binary(max_size=3) | st.text("{}[]:,\"'&*!<-#\n\t ", max_size=5).map(str.encode),
)
def test_a_damaged_file_gives_rows_or_one_line(rows_of, name, start, length, damage):
    content = bytearray(TEXTS[name][0].encode())
    content[start : start + length] = damage
    try:
        messages = [row.error or "" for row in rows_of(bytes(content), name)]
    except D3Error as error:
        messages = [str(error)]
    assert not any("\n" in message for message in messages)
