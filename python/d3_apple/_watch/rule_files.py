"""Rule files: TOML, with a `[rules.NAME]` table of `Rule`'s fields for each rule."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from typing import TypeAlias

from .._core.errors import RequestError
from .._core.limits import Limits
from .._core.text import read_text, source_name
from .._core.values import check_value
from .._media.naming import naming
from .rules import Rule, suggestion

Rules: TypeAlias = Mapping[str, Rule | str] | str | os.PathLike[str]

VERSION = 1
_FIELDS = [field.name for field in fields(Rule)]
# What the same things are called in a request, and in other watchers.
_SYNONYMS = {
    "instructions": "question",
    "prompt": "question",
    "criteria": "options",
    "choices": "options",
    "choice": "option",
    "threshold": "on",
}
_SHAPE = 'write each rule as a line [rules.NAME] and then question = "..."'


def read_rules(path: str | os.PathLike[str]) -> dict[str, Rule]:
    """The rules of a TOML file, by name. A mistake is reported with its rule and field."""
    text = read_text(path)
    with naming(source_name(path)):
        try:
            document = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            pasted = "\u201c" in text or "\u00a0" in text
            hint = "; use straight quotes and plain spaces" if pasted else ""
            raise RequestError(f"this is not valid TOML: {error}{hint}") from None
        version = document.pop("version", VERSION)
        if str(version) != str(VERSION):
            raise RequestError(
                f"version is {version!r}, but this release reads only version = {VERSION}; "
                "correct it, or upgrade d3-apple"
            )
        tables = document.pop("rules", None)
        for key in document:
            advice = _SHAPE if key in _FIELDS else suggestion(key, ["rules", "version"])
            raise RequestError(f"unknown key {key!r}; {advice}")
        if not isinstance(tables, dict) or not tables:
            raise RequestError(f"there are no named rules; {_SHAPE}")
        return as_rules({name: _rule(name, table) for name, table in tables.items()})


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
    return checked


def _rule(name: str, table: object) -> Rule:
    with naming(f"rule {name!r}"):
        if not isinstance(table, dict):
            raise RequestError(_SHAPE)
        for key in table:
            if key not in _FIELDS:
                advice = suggestion(_SYNONYMS.get(key, key), _FIELDS)
                raise RequestError(f"unknown field {key!r}; {advice}")
        if "question" not in table:
            raise RequestError('question is missing; add question = "..."')
        return Rule(**table)
