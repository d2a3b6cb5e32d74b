"""The config file, read and checked whole before a model or a camera is opened."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from .._checkpoints.catalog import SAMPLE
from .._core.calibration_file import read_calibration
from .._core.errors import RequestError, naming
from .._core.files import expanded, read_text, source_name
from .._core.limits import Limits, over_limit
from .._core.urls import URL
from .._watch.rules import Rule, as_rules, read_toml, rule_from, suggestion
from .._watch.settings import TIMEOUT, Settings, check_seconds
from .._watch.sources.address import find_source
from .outputs import OutputSettings
from .outputs.settings import SECTIONS, read_outputs
from .store.space import HistorySettings
from .table import Secrets, Table

VERSION = 1
SKIP_STILL = 60
_MODEL_KEYS = ("model", "backend", "revision", "dtype", "compute_units", "calibration", "api_key")
_LOOK_KEYS = ("window", "step", "rate", "crop", "max_pixels", "skip_still", "masks")
_SPAN = re.compile(r"\s*([0-9]{1,2}):([0-5][0-9])\s*[-\u2013]\s*([0-9]{1,2}):([0-5][0-9])\s*")
_DAY = 24 * 60


@dataclass(frozen=True)
class Hours:
    """Spans of the local day, in minutes from midnight. One may run over midnight."""

    spans: tuple[tuple[int, int], ...]

    def __contains__(self, time: float) -> bool:
        local = datetime.fromtimestamp(time)
        minute = 60 * local.hour + local.minute
        return any((minute - start) % _DAY <= (end - start - 1) % _DAY for start, end in self.spans)


@dataclass(frozen=True)
class CameraSettings:
    name: str
    source: str = field(repr=False)
    rules: Mapping[str, Rule]
    look: Settings
    hours: Mapping[str, Hours] = field(default_factory=dict)  # of the rules that have them
    timeout: float = TIMEOUT
    trust_certificate: str | None = None

    @property
    def is_file(self) -> bool:
        return self.source.startswith("/") and not self.source.startswith("/dev/video")


@dataclass(frozen=True)
class Config:
    path: Path
    model: Mapping[str, str] = field(repr=False)  # the keywords of `load` that the file gives
    store: Path
    history: HistorySettings
    cameras: Mapping[str, CameraSettings]
    outputs: Mapping[str, OutputSettings]  # by their keys in the file
    secrets: Secrets = field(compare=False)


def read_config(path: Path, limits: Limits | None = None) -> Config:
    with _reading(path) as (file, folder):
        file.allow(*_MODEL_KEYS, "store", "history", "rules", "cameras", *SECTIONS)
        shared = dict(file.table("rules").tables())
        for table in shared.values():
            _rule(table)
        cameras = {
            name: _camera(name, table, shared, folder, limits or Limits())
            for name, table in file.table("cameras").tables()
        }
        if not cameras:
            raise RequestError('there is no camera; add [cameras.NAME] and then source = "..."')
        model = {key: file.text(key) for key in _MODEL_KEYS if key in file}
        file.secret("api_key")
        if (name := model.get("model", SAMPLE)) != SAMPLE and os.path.isdir(folder / name):  # noqa: PTH112
            model["model"] = str(folder / name)
        if "calibration" in model:
            model["calibration"] = str(_near(folder, model["calibration"]))
            with file.naming("calibration"):
                read_calibration(model["calibration"])
        history, outputs = _history(file.table("history")), read_outputs(file)
        store = _store(file, folder)
        return Config(path.absolute(), model, store, history, cameras, outputs, file.secrets)


def read_store(path: Path) -> Path:
    """The store's folder alone, for a reader that does not have the cameras' passwords."""
    with _reading(path) as (file, folder):
        return _store(file, folder)


@contextmanager
def _reading(path: Path) -> Iterator[tuple[Table, Path]]:
    text = read_text(path)
    with naming(source_name(path)):
        yield Table(read_toml(text, VERSION), Secrets()), path.absolute().parent


def _store(file: Table, folder: Path) -> Path:
    return _near(folder, file.text("store", "events"))


def _near(folder: Path, path: str) -> Path:
    return folder / expanded(path)


def _history(table: Table) -> HistorySettings:
    table.allow("days", "max_gb", "clip_before", "clip_after")
    usual = HistorySettings()
    return HistorySettings(
        table.number("days", usual.days, 0.01, 36_500),
        round(1e9 * table.number("max_gb", usual.max_bytes / 1e9, 0.01, 100_000)),
        table.number("clip_before", usual.clip_before, 0, 30),
        table.number("clip_after", usual.clip_after, 0, 30),
    )


def _camera(
    name: str, table: Table, shared: Mapping[str, Table], folder: Path, limits: Limits
) -> CameraSettings:
    table.allow("source", "rules", "hours", "timeout", "trust_certificate", "looks", *_LOOK_KEYS)
    source = _source(table, folder)
    usual_hours = _hours(table) if "hours" in table else None
    tables = _rule_tables(table, shared)
    rules = {rule: _rule(written) for rule, written in tables.items()}
    hours = {
        rule: limit
        for rule, written in tables.items()
        if (limit := _hours(written) if "hours" in written else usual_hours)
    }
    look: dict[str, Any] = {key: table.values[key] for key in _LOOK_KEYS if key in table}
    look["looks"] = table.flag("looks", False)
    if (gate := look.get("skip_still", True)) in (True, False):
        look["skip_still"] = SKIP_STILL if gate is True else gate or None
    timeout = table.values.get("timeout", TIMEOUT)
    trusted = table.text("trust_certificate") if "trust_certificate" in table else None
    if URL.fullmatch(source.strip()):
        with table.naming("source"):
            find_source(source, TIMEOUT)  # which connects to nothing yet
    if trusted:
        with table.naming("trust_certificate"):
            find_source(source, TIMEOUT, trusted)
    with table.naming():
        if len(rules) > limits.questions:
            raise over_limit(limits, "questions", f"there are {len(rules):,} rules")
        check_seconds("timeout", timeout)
        settings = Settings(**look)
        return CameraSettings(name, source, as_rules(rules), settings, hours, timeout, trusted)


def _source(table: Table, folder: Path) -> str:
    if type(number := table.values.get("source")) is int:
        return str(table.whole("source", number, 0, 9999))
    source = table.text("source")
    if URL.fullmatch(source.strip()) or re.fullmatch(r"[0-9]{1,4}", source):
        return source
    return str(_near(folder, source))


def _rule_tables(camera: Table, shared: Mapping[str, Table]) -> dict[str, Table]:
    """A camera's rules. One that has a shared rule's name starts from that rule."""
    given = camera.values.get("rules", list(shared))
    if isinstance(given, list):
        for name in given:
            if not isinstance(name, str) or name not in shared:
                advice = suggestion(name, shared) if shared else "write it under [rules.NAME]"
                camera.refuse("rules", f"there is no shared rule {name!r}; {advice}")
        tables = {name: shared[name] for name in given}
    elif isinstance(given, dict):
        tables = dict(camera.table("rules").tables())
        for name in tables.keys() & shared.keys():
            tables[name].values = shared[name].values | tables[name].values
    else:
        camera.refuse("rules", 'list shared rules, as ["person"], or give each rule a table')
    if not tables:
        where = camera.name_of("rules")
        camera.refuse("rules", f'there are none; add [{where}.NAME] and then question = "..."')
    return tables


def _rule(table: Table) -> Rule:
    if "hours" in table:
        _hours(table)
    with table.naming():
        return rule_from(table.values, besides=["hours"])


def _hours(table: Table) -> Hours:
    given, spans = table.values["hours"], []
    for written in given if isinstance(given, list) and given else [given]:
        if not isinstance(written, str) or not (span := _SPAN.fullmatch(written)):
            table.refuse("hours", 'write "22:00-06:30", on a 24-hour clock, or a list of such')
        start, end = 60 * int(span[1]) + int(span[2]), 60 * int(span[3]) + int(span[4])
        if start >= _DAY or end > _DAY or start == end:
            table.refuse("hours", f"{written!r} needs two different times from 00:00 to 24:00")
        spans.append((start, end))
    return Hours(tuple(spans))
