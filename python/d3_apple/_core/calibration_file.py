"""The file that `d3 calibrate` writes. docs/calibrate.md specifies it."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from .calibration import CALIBRATED_TYPES, Calibration, Correction, Traits, meaning_of
from .errors import RequestError, naming
from .files import expanded, read_text, replacing
from .limits import Limits
from .questions import Question, parse_question

FORMAT, VERSION = "d3-calibration", 1
_REMAKE = "make it again with d3 calibrate"


class Entry(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """`id` and `labels` are for people. The bounds keep out NaN, and whatever could overflow."""

    id: str = ""
    question: dict[str, Any]
    labels: int = 0
    temperature: Annotated[float, msgspec.Meta(ge=1e-3, le=1e3)]
    biases: dict[str, Annotated[float, msgspec.Meta(ge=-1e3, le=1e3)]]


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    format: str
    version: Annotated[int, msgspec.Meta(ge=1)]
    model: dict[str, str | int | bool | None]
    questions: list[Entry]


def entry_for(id_: str, question: Question, labels: int, correction: Correction) -> Entry:
    fields = ("type", "instructions", "criteria")
    return Entry(
        id=id_,
        question={name: question.given[name] for name in fields if name in question.given},
        labels=labels,
        temperature=correction.temperature,
        biases=dict(correction.biases),
    )


def write_calibration(path: Path, traits: Traits, entries: Sequence[Entry]) -> None:
    document = msgspec.to_builtins(_Document(FORMAT, VERSION, dict(traits), list(entries)))
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, ensure_ascii=False, indent=2) + "\n", "utf-8")


def read_calibration(path: str | os.PathLike[str]) -> Calibration:
    if not (name := os.fspath(path)):
        raise RequestError("the calibration's path is empty; give the file from d3 calibrate")
    # Absolute, so that "-" is a file's name: standard input may hold the rows.
    text = read_text(expanded(name).absolute())
    with naming(name):
        document = _document(text)
        corrections, places = [], dict[object, int]()
        for place, entry in enumerate(document.questions):
            with naming(f"questions[{place}]"):
                question = _question(entry)
                if (first := places.setdefault(meaning_of(question), place)) != place:
                    raise RequestError(f"it asks the same as questions[{first}]; remove one")
            corrections.append((question, Correction(entry.temperature, entry.biases)))
    digest = hashlib.sha256(json.dumps(msgspec.to_builtins(document)).encode()).hexdigest()[:16]
    return Calibration(name, digest, document.model, corrections)


def _document(text: str) -> _Document:
    try:
        given = json.loads(text, object_pairs_hook=_without_repeats)
        if not isinstance(given, dict) or given.get("format") != FORMAT:
            raise RequestError("this is not a calibration; give the file that d3 calibrate wrote")
        if type(version := given.get("version")) is int and version > VERSION:
            raise RequestError(f"this is version {version} of the format; upgrade d3-apple")
        return msgspec.convert(given, _Document)
    except RequestError:
        raise
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise RequestError(f"this is damaged, or no calibration ({error}); {_REMAKE}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError(f"a key appears twice among {', '.join(mapping)}")
    return mapping


def _question(entry: Entry) -> Question:
    if (kind := entry.question.get("type")) not in CALIBRATED_TYPES:
        raise RequestError(f"a question of type {kind!r} cannot be calibrated; {_REMAKE}")
    question = parse_question(entry.question, Limits())
    for key in entry.biases:
        if key not in question.keys:
            raise RequestError(f"there is a bias for {key!r}, which is not an option; {_REMAKE}")
    return question
