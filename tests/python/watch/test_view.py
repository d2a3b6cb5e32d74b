"""The live panel, as a terminal gets it."""

import io

import pytest
from rich.cells import cell_len
from rich.console import Console

from d3_apple import Rule
from d3_apple._cli import watch_view

RULES = {"door": Rule("Is someone there?", hold=1)}


def panel(monkeypatch, events, width=60, encoding="utf-8", rules=RULES):
    screen = Console(file=io.TextIOWrapper(io.BytesIO(), encoding), width=width, color_system=None)
    monkeypatch.setattr(watch_view, "console", lambda: screen)
    view = watch_view.View("camera 0", "sample on mlx", rules, looks=False)
    for event in events:
        view.send(event)
    with screen.capture() as captured:
        screen.print(view.panel())
    return [line for line in captured.get().splitlines() if line]


def look(probability, name="door"):
    counts = {"skipped": 1, "still": 0, "age": 0.25}
    return {"event": "look", "time": 2e9, "probabilities": {name: probability}, **counts}


ARRIVAL = [
    *map(look, (0.0, 0.5, 0.9)),
    {"event": "start", "time": 2e9, "rule": "door", "probability": 0.9},
]


def test_each_rule_has_a_bar_and_a_history(monkeypatch):
    assert panel(monkeypatch, ARRIVAL) == [
        "camera 0  live  frame age 0.25 s",
        "● door  Is someone there?",
        "  ━━━━━━━━━━┃━━━━━━━──  90%  ▁▅█",
        "sample on mlx: 3 looks, 3 skipped",
    ]


def test_a_dead_camera_shows_no_probability(monkeypatch):
    offline = {"event": "offline", "time": 2e9, "source": "camera 0", "reason": "cannot connect"}
    title, rule, gauge, _ = panel(monkeypatch, [*ARRIVAL, offline])
    assert (title, rule[0]) == ("camera 0  offline: cannot connect", "●")
    assert "?" in gauge
    assert "%" not in gauge


@pytest.mark.parametrize(("width", "encoding"), [(24, "utf-8"), (200, "ascii")])
def test_it_fits_any_terminal(monkeypatch, width, encoding):
    rules = {"a\x1b[2J\nb": Rule("Long? " * 50)}
    lines = panel(monkeypatch, [look(1.0, *rules)] * 100, width, encoding, rules)
    assert len(lines) == 4
    assert max(map(cell_len, lines)) <= width
    assert b"\x1b" not in "".join(lines).encode(encoding)
