"""Suggestions are made from the looks that were asked, and must hold for those that were not."""

import random
from pathlib import Path

import pytest

from d3_apple import Rule
from d3_apple._service.config import CameraSettings
from d3_apple._service.dashboard.advice import advise
from d3_apple._service.store.history import History
from d3_apple._watch.schedule import Schedule
from d3_apple._watch.settings import Settings
from d3_apple._watch.trigger import Trigger

QUIET = [0.05] * 12


def advice_for(truth, rule, verdict_at, *, eager=False, missed=(), others=None):
    """Watch a probability a second, and mark each start. Gives the advice and the marked spans."""
    rules = {"door": rule, **(others or {})}
    with History(Path("no store")) as history:  # which is then kept in memory
        write, spans, open_starts = history.database.execute, [], {}

        def ask(time, names):
            for name in names:
                write("INSERT INTO readings VALUES (?, 'porch', ?, ?)", [time, name, truth[time]])
            return dict.fromkeys(names, truth[time])

        def add_mark(id, at, name, verdict, seconds=None):
            row = [id, at, name, rules[name].question, verdict, seconds]
            write("INSERT INTO marks VALUES (?, ?, 'porch', ?, ?, ?, ?, NULL, NULL)", row)

        schedule = Schedule(rules, ask, eager=eager)
        for time in range(len(truth)):
            for name, change, *_ in schedule.advance(time, time, rules):
                row = [id := f"{name} {time}", time, name, change]
                write("INSERT INTO events VALUES (NULL, ?, ?, 'porch', ?, ?, '{}', 0, 0)", row)
                if change == "start":
                    add_mark(id, time, name, verdict_at(time))
                    open_starts[name] = time
                else:
                    spans.append((verdict_at(open_starts[name]), open_starts[name], time))
        for at, seconds in missed:
            add_mark(f"missed {at}", at, "door", "missed", seconds)
        camera = CameraSettings("porch", "0", rules, Settings(looks=eager))
        return next(advise(history, camera, len(truth)), {}), spans


def first_is_right(time):
    return "right" if time < 20 else "false"


def test_a_higher_threshold_spares_a_weak_alarm():
    truth = [*QUIET, *[0.97] * 6, *QUIET, *[0.83] * 6, *QUIET]
    advice, _ = advice_for(truth, Rule("Open?"), first_is_right)
    assert 0.83 < advice["suggested"]["on"] < 0.97
    assert (advice["suggested"]["off"], advice["suggested"]["hold"]) == (0.5, 2)
    assert advice["spared"] == 1


def test_a_longer_hold_needs_every_look():
    """Lazily, a steady event cannot be told from one that dips at each unasked look."""
    truth = [*QUIET, *[0.97] * 8, *QUIET, 0.97, 0.97, *QUIET]
    assert advice_for(truth, Rule("Open?"), first_is_right)[0]["why_not"] == "unasked"
    advice, _ = advice_for(truth, Rule("Open?"), first_is_right, eager=True)
    assert (advice["suggested"], advice["spared"]) == ({"on": 0.8, "off": 0.5, "hold": 3}, 1)


def test_a_right_event_is_never_traded_for_many_false_alarms():
    truth = [*QUIET, *[0.85] * 4, *[*QUIET, *[0.85] * 4] * 6, *QUIET]
    advice, _ = advice_for(truth, Rule("Open?"), first_is_right, eager=True)
    assert (advice["marks"], advice["why_not"]) == ({"right": 1, "false": 6}, "inseparable")


def test_a_missed_event_lowers_the_threshold():
    truth = [*QUIET, *[0.65] * 6, *QUIET]
    advice, _ = advice_for(truth, Rule("Open?"), first_is_right, eager=True, missed=[(12, 6)])
    assert (advice["suggested"]["on"] <= 0.65, advice["caught"]) == (True, 1)


def test_a_rule_is_left_alone_if_right_events_of_another_wait_for_it():
    truth = [*QUIET, *[0.97] * 6, *QUIET, *[0.83] * 6, *QUIET]
    others = {"who": Rule("A courier?", when="door")}
    advice, _ = advice_for(truth, Rule("Open?"), first_is_right, others=others)
    assert advice["why_not"] == "waited_for"


@pytest.mark.parametrize("eager", [False, True])
def test_what_is_promised_holds_for_the_whole_truth(eager):
    suggestions = 0
    for seed in range(24):
        rng, truth, verdicts = random.Random(seed), [*QUIET], ["false"] * len(QUIET)
        for verdict in rng.sample(["right", "false"] * 2, 4):
            levels = [0.97] * 4 + [0.85, 0.3] if verdict == "right" else [0.85] * 4 + [0.97, 0.3]
            truth += rng.choices(levels, k=rng.randint(2, 9 if verdict == "right" else 5))
            truth += rng.choices([0.05, 0.05, 0.05, 0.3], k=rng.randint(3, 14))
            verdicts += [verdict] * (len(truth) - len(verdicts))
        rule = Rule("Open?", hold=rng.randint(1, 3), cooldown=rng.choice([0, 0, 6]))
        advice, spans = advice_for(truth + QUIET, rule, verdicts.__getitem__, eager=eager)
        if "suggested" in advice:
            suggestions += 1
            trigger = Trigger(**advice["suggested"], cooldown=rule.cooldown)
            starts = [time for time, _ in trigger.replay(enumerate(truth + QUIET))][::2]
            fired = [
                (verdict, any(start - rule.hold <= time <= end for time in starts))
                for verdict, start, end in spans
            ]
            assert ("right", False) not in fired, seed
            assert fired.count(("false", False)) >= advice["spared"], seed
    assert suggestions >= 3
