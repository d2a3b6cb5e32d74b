import io
import re

import pytest
from rich.cells import cell_len
from rich.console import Console

from d3_apple import Limits
from d3_apple._cli.bars import show_answers
from d3_apple._core.questions import make_answer, parse_question


def shown(question, weights, key="q", encoding="utf-8", **options):
    answer = make_answer(parse_question(question, Limits()), weights)
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, **{"width": 80, "color_system": None, **options})
    show_answers(console, {"answers": {key: answer}}, {key: question})
    file.flush()
    return file.buffer.getvalue().decode().splitlines()


def choice(*names):
    return {"type": "choice", "instructions": "Which?", "criteria": dict.fromkeys(names)}


def test_a_pipe_gets_plain_figures():
    assert shown({"type": "noul", "instructions": "Is it\nlate?"}, [1, 3]) == [
        *("q: Is it late?  yes", "   75.0%  yes", "   25.0%  no")
    ]
    assert shown({"type": "score", "criteria": ["low", "mid", "high"]}, [0, 1, 4]) == [
        *("q: high (score 1.80 of 2)", "    0.0%  low", "   20.0%  mid", "   80.0%  high")
    ]


def test_a_terminal_gets_bars_in_proportion():
    assert shown(choice("red", "green"), [1, 3], force_terminal=True) == [
        "q: Which?  green",
        f"  red    {'━' * 8}{'─' * 24}   25.0%",
        f"  green  {'━' * 24}{'─' * 8}   75.0%",
    ]
    [_, line] = shown(choice("red"), [1], encoding="ascii", force_terminal=True)
    assert line == f"  red  {'#' * 32}  100.0%"


@pytest.mark.parametrize("width", [24, 40, 200])
def test_long_and_wide_names_line_up_within_the_terminal(width):
    lines = shown(choice("배송", "x" * 90, "é"), [1, 2, 3], force_terminal=True, width=width)
    [used] = {cell_len(line) for line in lines[1:]}
    assert used <= width


def test_a_terminal_shows_the_likeliest_of_many_options_and_a_pipe_all():
    question, weights = choice(*(f"o{n}" for n in range(100))), range(100)
    _, first, *_, last = lines = shown(question, weights, force_terminal=True)
    assert (len(lines), first.split()[0]) == (12, "o99")
    assert last == "  and 90 more, 80.9% in all (--json has them)"
    assert len(shown(question, weights)) == 101


@pytest.mark.parametrize("terminal", [True, False])
def test_typed_text_is_neither_markup_nor_an_escape(terminal):
    typed = "[/b]:bell:\x1b[2J\u202e"
    question = {**choice(typed, "other"), "instructions": typed}
    text = "\n".join(shown(question, [2, 1], typed, force_terminal=terminal, color_system="256"))
    plain = re.sub(r"\x1b\[[0-9;]*m", "", text)
    assert plain.count(r"[/b]:bell:\x1b[2J\u202e") == 4
    assert "\x1b" not in plain
