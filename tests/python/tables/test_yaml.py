import pytest

from d3_apple import RequestError

WORDS = ["yes", "no", "on", "true", "False", "1", "1.0", "1.50", "010", "null", "~", "2026-12-25"]


@pytest.mark.parametrize("word", [*WORDS, "12:30", "0x1F", ".inf", "1e3", "="])
def test_names_stay_the_words_that_were_typed(request_of, word):
    text = f"""
questions:
  {word}:
    type: choice
    criteria:
      {word}:
      other: described
  level:
    type: score
    criteria:
      - {word}
      - other
"""
    assert request_of(text, "a.yaml").questions == {
        word: {"type": "choice", "criteria": {word: None, "other": "described"}},
        "level": {"type": "score", "criteria": [word, "other"]},
    }


def test_a_noul_describes_true_and_false(request_of):
    text = "state: 1.50\nquestions: {q: {type: noul, criteria: {true: yes, false: 0}}}"
    request = request_of(text, "a.yaml")
    assert request.state == "1.50"
    assert request.questions["q"]["criteria"] == {"true": "yes", "false": "0"}


def test_a_state_has_only_the_types_of_json(rows_of):
    text = """
state: {paid: true, count: 3, share: 0.5, note: null, country: NO, zip: 01234, at: 12:30,
        day: 2026-12-25, quoted: "3", tagged: !!str 3}
"""
    [row] = rows_of(text, "a.yaml")
    assert row.fields["state"] == {
        **{"paid": True, "count": 3, "share": 0.5, "note": None, "country": "NO"},
        **{"zip": "01234", "at": "12:30", "day": "2026-12-25", "quoted": "3", "tagged": "3"},
    }


def test_anchors_and_merges_share_parts_of_questions(request_of):
    text = """
questions:
  a: &base {type: score, instructions: First, criteria: &levels [1, 2]}
  b: {instructions: Second, <<: *base}
  c: {type: score, criteria: *levels}
"""
    questions = request_of(text, "a.yaml").questions
    assert questions["b"] == {"type": "score", "instructions": "Second", "criteria": ["1", "2"]}
    assert questions["c"]["criteria"] == ["1", "2"]


def multiplied(link):
    return "a0: &a0 {k: v}\n" + "".join(
        f"a{n}: &a{n} {link.format(', '.join([f'*a{n - 1}'] * 9))}\n" for n in range(1, 30)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb:\n  yes: 1\n  'yes': 2", "line 4: the key 'yes' appears twice"),
        ("a: 1\nstate: Note: late", "line 2: not YAML.*in quotes"),
        ("a: 1\nstate: \x00", "line 2: .*U\\+0000"),
        ("state: !!binary aGk=", "the tag !!binary is not read"),
        ("state: {{name}}", "a key must be text"),
        ("state: *absent", "undefined alias"),
        ("state: &loop [*loop]", "inside its own anchor"),
        ("state: {<<: text}", "<< takes a mapping"),
        (multiplied("[{}]"), "aliases expand.*--limit body_bytes=N"),
        (multiplied("{{<<: [{}]}}"), "aliases expand"),
        ("state: " + "[" * 100_000, "--limit json_depth=N"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals(rows_of, text, message):
    with pytest.raises(RequestError, match=message):
        rows_of(text, "a.yaml")


def test_aliases_cannot_overflow_the_stack(rows_of):
    links = "".join(f"a{n}: &a{n} {'[' * 90}*a{n - 1}{']' * 90}\n" for n in range(1, 14))
    with pytest.raises(RequestError, match="json_depth"):
        rows_of("a0: &a0 x\n" + links, "a.yaml")


def test_a_bad_item_of_a_list_spoils_only_itself(rows_of):
    first, second = rows_of("- a: 1\n  a: 2\n- a: 3\n", "a.yaml")
    assert (first.line, first.error) == (2, "the key 'a' appears twice; rename or remove one")
    assert second.fields == {"a": 3}
