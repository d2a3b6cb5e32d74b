"""`d3 watch --config`: running a site and printing its events, or only checking it."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from typer import Exit

from .._core.errors import D3Error
from .._model import Model
from .._service.checking import check
from .._service.config import CameraSettings, Config
from .._service.edits import ConfigFile
from .._service.service import Service, open_source
from .._service.store.history import SiteEvent
from .._watch.events import Event
from .._watch.sinks import Sink
from .._watch.sinks.fanout import FanOut
from .._watch.sources import Source
from .events import describe
from .options import ModelFlags
from .terminal import complain, print_json, printable
from .watch_run import silence_opencv

_TICK_SECONDS = 0.5


def run_site(
    flags: ModelFlags,
    typed: set[str],
    path: Path,
    *,
    json: bool,
    looks: bool = False,
    only_check: bool = False,
    find_source: Callable[[CameraSettings], Source] = open_source,
) -> None:
    """`typed` names the flags that were given, which win over the file's keys."""

    def load(keys: Mapping[str, Any]) -> Model:
        return replace(flags, **{key: keys[key] for key in keys.keys() - typed}).load()

    def listen(event: SiteEvent) -> None:
        fan_out.send(cast(Event, event))

    silence_opencv()
    file = ConfigFile(path, flags.limits())
    service = Service(file.read(), load, listen, complain, find_source=find_source)
    _ask_for_access(service.config)
    if only_check:
        _print_findings(service, json)
        return
    are_files = all(camera.is_file for camera in service.config.cameras.values())
    with FanOut(complain, lossless=are_files) as fan_out:
        fan_out.add(_Lines(json, looks))
        try:
            with service:
                _run(service, file)
        except KeyboardInterrupt:
            if are_files and not service.config.outputs.get("dashboard"):  # They were cut short.
                raise
        except D3Error as error:
            raise D3Error(service.hide(str(error))) from None
    if fan_out.has_failed or service.has_failed:
        raise Exit(1)


def _run(service: Service, file: ConfigFile) -> None:
    count, model = len(service.cameras), service.model
    service.report(f"watching {count} camera{'s' * (count != 1)} with {model.name}")
    while not service.is_finished:
        time.sleep(_TICK_SECONDS)
        file.poll(service)
        service.tick()
    service.clips.finish()


def _ask_for_access(config: Config) -> None:
    """macOS asks about an attached camera only on the main thread. Its own reports a failure."""
    for camera in config.cameras.values():
        if camera.source.isdecimal():
            with suppress(D3Error):
                open_source(camera)


def _print_findings(service: Service, json: bool) -> None:
    findings = list(check(service))
    for subject, is_ok, detail in findings:
        if json:
            print_json({"subject": subject, "ok": is_ok, "detail": detail})
        else:
            print(printable(f"{'ok' if is_ok else 'FAILED':6}  {subject}  {detail}".rstrip()))
    if not all(finding.is_ok for finding in findings):
        raise Exit(1)


@dataclass
class _Lines(Sink):
    json: bool
    takes_looks: bool

    def send(self, event: Event) -> None:
        if self.json:
            print_json(event)
        else:
            print(describe(event, event["time"]), flush=True)
