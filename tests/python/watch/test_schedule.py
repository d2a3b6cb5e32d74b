"""Lazy looks against the reference: asking every rule that is due about every window."""

import json
import math
import random
from dataclasses import replace
from pathlib import Path

import pytest

from d3_apple import Rule
from d3_apple._watch import schedule as schedule_module
from d3_apple._watch.rules import parents_first, trigger_of
from d3_apple._watch.schedule import Schedule

GOLDEN = json.loads((Path(__file__).parents[2] / "golden" / "schedule.json").read_text())


def reference(rules, looks):
    """The changes, and the number of questions. A look is (time, probabilities, changed)."""
    triggers = {name: trigger_of(rules[name]) for name in parents_first(rules)}
    last, stale = dict.fromkeys(rules, -math.inf), set(rules)
    changes, questions = [], 0
    for look in looks:
        if look is None:
            triggers, stale = {n: t.interrupted() for n, t in triggers.items()}, set(rules)
            continue
        time, probabilities, changed = look
        stale |= set(changed)
        before, ends = dict(triggers), {}
        for name, trigger in before.items():
            rule, change, probability = rules[name], None, probabilities[name]
            if (
                (not rule.when or before[rule.when].active)
                and time - last[name] + 0.001 >= (rule.every or 0)
                and (name in stale or trigger.streak or trigger.is_cooling(last[name]))
            ):
                triggers[name], change = trigger.after(time, probability)
                last[name], questions = time, questions + 1
                stale.discard(name)
            if rule.when in ends:
                if change != "end":
                    change, probability = "end" if trigger.active else None, ends[rule.when]
                ended = time if trigger.active else trigger.ended
                triggers[name] = replace(trigger, active=False, streak=0, ended=ended)
                last[name] = -math.inf
                stale.add(name)
            if change:
                changes.append([name, change, time, probability])
            if change == "end":
                ends[name] = probability
    return changes, questions


def scheduled(rules, looks, **options):
    """The changes, the passes as [index of the look, names], and the schedule."""
    passes, changes = [], []

    def ask(index, names):
        passes.append([index, list(names)])
        return {name: looks[index][1][name] for name in names}

    schedule = Schedule(rules, ask, **options)
    for index, look in enumerate(looks):
        if look is None:
            schedule.interrupt()
            continue
        foreseen, before = schedule.would_ask(look[0], index, look[2]), len(passes)
        found = schedule.advance(look[0], index, look[2])
        assert foreseen == (len(passes) > before)
        assert all(change.time == look[0] for change in found), "an event came late"
        changes += [list(change[:4]) for change in found]
    return changes, passes, schedule


def draw(seed):
    rng = random.Random(seed)
    rules = {}
    for name in "abcd"[: rng.randint(1, 4)]:
        on = rng.choice([0.3, 0.5, 0.8])
        rules[name] = Rule(
            "?",
            on=on,
            off=rng.choice([0.2, on]),
            hold=rng.choice([1, 2, 2, 3, 4, 7]),
            cooldown=rng.choice([0, 0, 1, 4, 15]),
            when=rng.choice([None, *rules]) if seed % 2 else None,
            every=rng.choice([None, None, 2, 3.5]) if seed % 2 else None,
        )
    time, levels, looks = 0, dict.fromkeys(rules, 0), []
    restless, moving = rng.choice([0.05, 0.2, 0.6]), rng.choice([1, 1, 0.5, 0.1])
    for _ in range(120):
        time += rng.choice([1, 1, 1, 1, 0.5, 5])
        for name in rules:
            if rng.random() < restless:
                levels[name] = rng.choice([0.05, 0.2, 0.3, 0.5, 0.8, 0.95, 0.95])
        probabilities = {
            n: round(p + rng.choice([0, rng.random() / 30]), 3) for n, p in levels.items()
        }
        changed = [name for name in rules if rng.random() < moving]
        looks.append(None if rng.random() < 0.02 else [time, probabilities, changed])
    return dict(rng.sample(list(rules.items()), len(rules))), looks


@pytest.mark.parametrize("most_kept", [3, 64])
def test_lazy_looks_give_the_same_events_and_never_ask_more(monkeypatch, most_kept):
    monkeypatch.setattr(schedule_module, "_MOST_KEPT", most_kept)
    events = 0
    for seed in range(250):
        rules, looks = draw(seed)
        expected, questions = reference(rules, looks)
        changes, passes, schedule = scheduled(rules, looks, eager=seed % 5 == 0)
        assert changes == expected, seed
        asked = [(index, name) for index, names in passes for name in names]
        assert schedule.questions == len(asked) == len(set(asked)) <= questions, seed
        assert schedule.tally["made"] == len(dict(passes)), seed
        assert schedule.tally.total() == len(list(filter(None, looks))), seed
        events += len(changes)
    assert events > 2000


@pytest.mark.parametrize("case", GOLDEN["cases"], ids=lambda case: case["name"])
def test_golden_cases(case):
    rules = {name: Rule("?", **fields) for name, fields in case["rules"]}
    changes, passes, schedule = scheduled(rules, case["looks"])
    assert changes == case["events"] == reference(rules, case["looks"])[0]
    assert (passes, dict(+schedule.tally)) == (case["passes"], case["tally"])


def steady(seconds, **visits):
    """A look a second. Each rule is true within its range of seconds."""
    return [
        [time, {name: 0.9 if time in span else 0.1 for name, span in visits.items()}, list(visits)]
        for time in range(seconds)
    ]


@pytest.mark.parametrize("hold", [1, 2, 3, 10])
def test_a_quiet_rule_is_asked_at_every_holdth_look(hold):
    _, passes, _ = scheduled({"a": Rule("?", hold=hold)}, steady(30, a=()))
    assert [index for index, _ in passes] == list(range(hold - 1, 30, hold))


def test_a_crossing_goes_back_then_forward_and_the_rules_fall_in_step_again():
    rules = dict.fromkeys("ab", Rule("?", hold=3))
    changes, passes, _ = scheduled(rules, steady(12, a=range(4, 99), b=()))
    assert changes == [["a", "start", 6, 0.9]]
    assert [(index, "".join(names)) for index, names in passes] == [
        *((2, "ab"), (5, "ab"), (4, "a"), (3, "a"), (6, "a"), (8, "ab"), (11, "ab"))
    ]


def test_nothing_is_asked_in_a_cooldown_until_it_can_matter():
    looks = steady(40, a=[*range(2), *range(10, 99)])
    changes, passes, _ = scheduled({"a": Rule("?", cooldown=30)}, looks)
    assert [(change, time) for _, change, time, _ in changes] == [
        *(("start", 1), ("end", 3), ("start", 33))
    ]
    assert [index for index, _ in passes][:6] == [1, 0, 3, 2, 33, 32]


def test_a_failed_look_breaks_the_streak():
    def ask(time, names):
        if time == 2:
            raise MemoryError
        return {"a": 0.9 if time else 0.1}

    schedule = Schedule({"a": Rule("?")}, ask)
    assert schedule.advance(0, 0, "a") == schedule.advance(1, 1, "a") == []
    assert schedule.is_changing()
    with pytest.raises(MemoryError):
        schedule.advance(2, 2, "a")
    assert [bool(schedule.advance(time, time, "a")) for time in (3, 4)] == [False, True]
    assert schedule.summary() == (
        "looks due: 5; made: 4; questions asked: 4; looks skipped: 1 lost to an outage or error"
    )
