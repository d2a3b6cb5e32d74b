import re

import pytest

from d3_apple import Limits, RequestError
from d3_apple._tools.tables.question_files import read_questions

QUESTIONS = {
    "late": {"type": "noul", "instructions": "Late?"},
    "size": {"type": "choice", "criteria": {"1.50": None, "no": None}},
}


@pytest.mark.parametrize(
    "text",
    [
        "late: Late?\nsize: {type: choice, criteria: [1.50, no]}",
        "state: x\nquestions:\n  late: Late?\n  size: {type: choice, criteria: {1.50: , no: }}",
        '\ufeff{"late": "Late?", "size": {"type": "choice", "criteria": ["1.50", "no"]}}\r\n',
    ],
)
def test_the_forms_of_a_file(tmp_path, text):
    (tmp_path / "q").write_text(text)
    assert read_questions(str(tmp_path / "q"), Limits()) == QUESTIONS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "must map ids to questions"),
        ("a: ''", "question 'a' is empty"),
        ("- Late?", "must map ids to questions"),
        ("type: noul\ninstructions: Late?", "'type' is not a question's id"),
        ("a: One?\na: Two?", "line 2: the key 'a' appears twice"),
        ("a: {type: choice, options: [b, c]}", "did you mean 'criteria'?"),
        ("a: {type: choice, criteria: [b, b]}", "an option twice"),
        ("a: {type: score}", "question 'a': score criteria"),
    ],
)
def test_mistakes(tmp_path, text, words):
    (tmp_path / "q.yaml").write_text(text)
    with pytest.raises(RequestError, match=re.escape(words)):
        read_questions(str(tmp_path / "q.yaml"), Limits())
