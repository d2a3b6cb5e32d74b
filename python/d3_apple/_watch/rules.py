"""A rule: a question, the part of its answer to watch, and when that counts as happening."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, TypeAlias

from .._core.errors import RequestError, closest, naming
from .._core.files import read_text, source_name
from .._core.limits import Limits
from .._core.questions import MAX_LEVELS, MAX_OPTIONS, check_value, probabilities_of
from .._model import Model, info_of
from .settings import as_box, check_seconds
from .trigger import Trigger, checked_trigger

VERSION = 1
# What the same things are called in a request, and in other watchers.
_SYNONYMS = {
    "instructions": "question",
    "prompt": "question",
    "criteria": "options",
    "choices": "options",
    "choice": "option",
    "threshold": "on",
    "context": "state",
    "interval": "every",
    "true": "yes",
    "false": "no",
}
_SHAPE = 'write each rule as a line [rules.NAME] and then question = "..."'


@dataclass(frozen=True)
class Rule:
    """Something to watch for. With only a question, it watches the probability of "yes".

    Args:
        question: What to ask about each window.
        on: The rule starts at or above this probability ...
        off: ... and ends below this one. The default is 0.5, or `on` if that is lower.
        hold: How many looks in a row it takes to start, and to end.
        cooldown: Seconds after an end before it may start again.
        options: Makes the question a choice: the options' names, or names with descriptions.
        option: The option to watch, or several, whose probabilities are added.
        levels: Makes the question a score: its levels, lowest first.
        level: Watch for this level or any higher one, by name or by number from 0.
        yes: What counts as a yes, in words ...
        no: ... and as a no.
        state: Context for the model: text, or any JSON value.
        crop: The edges to keep, as fractions of the whole frame, in place of the watch's.
        when: Another rule's name. This one is asked only while that is active, and ends with it.
        every: Look at most once in so many seconds.
    """

    question: str
    _: KW_ONLY
    on: float = 0.8
    off: float | None = None
    hold: int = 2
    cooldown: float = 0
    options: Sequence[str] | Mapping[str, str | None] | None = None
    option: str | Sequence[str] | None = None
    levels: Sequence[str] | None = None
    level: str | int | None = None
    yes: str | None = None
    no: str | None = None
    state: object = None
    crop: Sequence[float] | None = None
    when: str | None = None
    every: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.question, str) or not self.question.strip():
            raise RequestError(f"question must be some text, not {self.question!r}")
        trigger_of(self)
        _watched_keys(self)
        for field in "question", "options", "levels", "yes", "no", "state":
            check_value(getattr(self, field), field, Limits())
        for field in "yes", "no", "when":
            text = getattr(self, field)
            if text is not None and not (isinstance(text, str) and text.strip()):
                raise RequestError(f"{field} must be some text, not {text!r}")
        if (self.yes or self.no) and (self.options or self.levels):
            raise RequestError("yes and no describe a yes-or-no question; describe the options")
        if self.crop is not None:
            as_box(self.crop)
        if self.every is not None:
            check_seconds("every", self.every)


Rules: TypeAlias = Mapping[str, Rule | str] | str | os.PathLike[str]
_FIELDS = [field.name for field in fields(Rule)]


def trigger_of(rule: Rule) -> Trigger:
    return checked_trigger(rule.on, rule.off, rule.hold, rule.cooldown)


def question_of(rule: Rule) -> dict[str, Any]:
    """The rule's question as `system_one` takes it."""
    question: dict[str, Any] = {"type": "noul", "instructions": rule.question}
    if rule.levels is not None:
        question.update(type="score", criteria=list(rule.levels))
    elif isinstance(rule.options, Mapping):
        described = {name: description or None for name, description in rule.options.items()}
        question.update(type="choice", criteria=described)
    elif rule.options is not None:
        question.update(type="choice", criteria=dict.fromkeys(rule.options))
    elif rule.yes or rule.no:
        question.update(criteria={"false": rule.no, "true": rule.yes})
    return question


def probability_of(rule: Rule, answer: Mapping[str, Any]) -> float:
    """The probability that the rule watches, from the answer to its question."""
    probabilities = probabilities_of(answer)
    return min(1.0, sum(probabilities[key] for key in _watched_keys(rule)))


def describe(rule: Rule) -> str:
    """The question, and which answer is watched if it is not simply "yes"."""
    if rule.levels is not None:
        watched = [rule.levels[int(key)] for key in _watched_levels(rule)]
    elif rule.options is not None:
        watched = _watched_options(rule)
    else:
        return rule.question
    return f"{rule.question} ({' or '.join(watched)})"


def suggestion(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown `word`."""
    known = list(known)
    if close := closest(str(word), known):
        return f"did you mean {close!r}?"
    return f"use one of {', '.join(known)}"


def _watched_keys(rule: Rule) -> list[str]:
    choice = rule.options is not None or rule.option is not None
    score = rule.levels is not None or rule.level is not None
    if choice and score:
        raise RequestError("options and levels cannot be mixed; make a rule of each")
    return _watched_options(rule) if choice else _watched_levels(rule) if score else ["true"]


def _watched_options(rule: Rule) -> list[str]:
    given = list(rule.options) if isinstance(rule.options, Mapping) else rule.options
    options = _names("options", given, MAX_OPTIONS)
    if not rule.option:
        raise RequestError(f"option must say which to watch: one of {', '.join(options)}")
    watched = rule.option if isinstance(rule.option, list | tuple) else [rule.option]
    for option in watched:
        if option not in options:
            raise RequestError(
                f"option {option!r} is not in options; {suggestion(option, options)}"
            )
    if set(watched) == set(options):
        raise RequestError("option names all the options, so it is always true; leave one out")
    return [option for option in options if option in watched]


def _watched_levels(rule: Rule) -> list[str]:
    levels = _names("levels", rule.levels, MAX_LEVELS)
    if rule.level is None:
        raise RequestError(f"level must say which to watch: one of {', '.join(levels[1:])}")
    lowest = levels.index(rule.level) if rule.level in levels else rule.level
    if type(lowest) is not int or not 0 <= lowest < len(levels):
        raise RequestError(f"level {lowest!r} is not in levels; {suggestion(lowest, levels[1:])}")
    if lowest == 0:
        raise RequestError(
            f"level means that level or higher, so {levels[0]!r} is always true; "
            "name a higher one, or reverse the levels"
        )
    return [str(number) for number in range(lowest, len(levels))]


def _names(field: str, given: object, most: int) -> list[str]:
    names = list(given) if isinstance(given, list | tuple) else []
    texts = all(isinstance(name, str) and name for name in names)
    if not texts or not 2 <= len(names) <= most or len(set(names)) < len(names):
        raise RequestError(f'{field} must list 2 to {most} different names, such as ["a", "b"]')
    return names


def read_rules(path: str | os.PathLike[str]) -> dict[str, Rule]:
    """The rules of a TOML file, by name. A mistake is reported with its rule and field."""
    text = read_text(path)
    with naming(source_name(path)):
        document = read_toml(text, VERSION)
        tables = document.pop("rules", None)
        for key in document:
            advice = _SHAPE if key in _FIELDS else suggestion(key, ["rules", "version"])
            raise RequestError(f"unknown key {key!r}; {advice}")
        if not isinstance(tables, dict) or not tables:
            raise RequestError(f"there are no named rules; {_SHAPE}")
        return from_tables(tables)


def read_toml(text: str, version: int) -> dict[str, Any]:
    """A file's keys, but for its `version`, which must be this one or absent."""
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        pasted = "\u201c" in text or "\u00a0" in text
        hint = "; use straight quotes and plain spaces" if pasted else ""
        raise RequestError(f"this is not valid TOML: {error}{hint}") from None
    if str(found := document.pop("version", version)) != str(version):
        raise RequestError(
            f"version is {found!r}, but this release reads only version = {version}; "
            "correct it, or upgrade d3-apple"
        )
    return document


def as_rules(rules: Rules) -> dict[str, Rule]:
    """Rules by name, from any form that a caller may give."""
    if isinstance(rules, str | os.PathLike):
        return read_rules(rules)
    if not isinstance(rules, Mapping) or not rules:
        raise RequestError('rules are a file, or names with a Rule each: {"door": Rule("...")}')
    checked = {}
    for name, rule in rules.items():
        with naming(f"rule {name!r}"):
            if not isinstance(name, str) or not name:
                raise RequestError("its name must be some text")
            check_value(name, "its name", Limits())
            checked[name] = rule if isinstance(rule, Rule) else Rule(rule)
    parents_first(checked)
    return checked


def rules_for(model: Model, rules: Rules | None) -> dict[str, Rule]:
    """Those given, or else those that the model's bundle carries."""
    if rules is not None:
        return as_rules(rules)
    if not (tables := info_of(model).rules):
        raise RequestError("give some rules; only a bundle made with --rules has its own")
    return from_tables(tables)


def from_tables(tables: Mapping[str, object]) -> dict[str, Rule]:
    return as_rules({name: _rule(name, table) for name, table in tables.items()})


def table_of(rule: Rule) -> dict[str, Any]:
    """What a rule file would say: the fields that are not at their defaults."""
    rule = replace(rule, hold=int(rule.hold))  # Swift refuses a bundle that has 3.0
    given = {field: getattr(rule, field.name) for field in fields(rule)}
    return {field.name: value for field, value in given.items() if value != field.default}


def parents_first(rules: Mapping[str, Rule]) -> list[str]:
    """The names in their order, but with each after the rule that its `when` names."""
    return sorted(rules, key=lambda name: len(lineage(rules, name)))


def lineage(rules: Mapping[str, Rule], name: str) -> list[str]:
    """A rule's name, then that of the rule it waits for, and so on."""
    names = [name]
    while (parent := rules[names[-1]].when) is not None:
        if parent in names:
            circle = " waits for ".join(map(repr, [*names[names.index(parent) :], parent]))
            raise RequestError(f"rule {circle}, so it would never be asked; remove a when")
        if parent not in rules:
            advice = suggestion(parent, rules)
            raise RequestError(f"rule {names[-1]!r}: when names no rule {parent!r}; {advice}")
        names.append(parent)
    return names


def _rule(name: str, table: object) -> Rule:
    with naming(f"rule {name!r}"):
        if not isinstance(table, dict):
            raise RequestError(_SHAPE)
        return rule_from(table)


def rule_from(table: Mapping[str, Any], besides: Sequence[str] = ()) -> Rule:
    """The rule that a file's table describes. The keys in `besides` are the caller's to read."""
    known = [*_FIELDS, *besides]
    for key in table:
        if key not in known:
            advice = suggestion(_SYNONYMS.get(key, key), known)
            raise RequestError(f"unknown field {key!r}; {advice}")
    if "question" not in table:
        raise RequestError('question is missing; add question = "..."')
    return Rule(**{key: table[key] for key in table if key not in besides})
