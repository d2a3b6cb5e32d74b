"""Every name, argument, flag and route of a release is still there."""

import functools
from abc import ABC, abstractmethod
from typing import NotRequired, TypedDict

import pytest
import yaml

from .interface import PARTS, breaks, describe
from .release import RELEASES


@functools.cache
def today(part):
    return PARTS[part]()


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_nothing_of_a_release_is_lost(release, part):
    released = yaml.safe_load((release / "interface.yaml").read_bytes())[part]
    assert released
    assert list(breaks(released, today(part))) == []


def test_the_first_release_is_among_them():
    assert "4d21dc8" in [release.name for release in RELEASES]


def changes(name, before, after):
    return list(breaks(dict(describe(name, before)), dict(describe(name, after))))


@pytest.mark.parametrize(
    ("after", "compatible"),
    [
        (lambda a, b=1, *, c=2, new=0: None, True),
        (lambda a=0, b=1.0, c=2, new=0: None, True),
        (lambda a, b=1, *, c=2, new: None, False),
        (lambda a, new=0, b=1, *, c=2: None, False),
        (lambda a, b=1: None, False),
        (lambda a, b=5, *, c=2: None, False),
        (lambda a, b, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, /, b=1, *, c=2: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
    ],
)
def test_a_signature_may_only_grow(after, compatible):
    assert (changes("f", lambda a, b=1, *, c=2: None, after) == []) == compatible


def test_we_may_give_more_keys_but_not_demand_more():
    class Before(TypedDict):
        old: int

    class More(Before):
        new: int

    class Looser(TypedDict):
        old: NotRequired[int]

    assert changes("Answer", Before, More) == changes("Question", Before, Looser) == []
    assert changes("Question", Before, More) == ["Question: new is now required"]
    assert changes("Answer", Before, Looser) == ["Answer: old lost ['always'], and has ['int']"]


def test_a_new_abstract_method_would_break_subclasses():
    class After(ABC):
        @abstractmethod
        def submit(self): ...

    assert changes("Model", ABC, After) == ["Model: submit is now required"]
