"""Running a watch: sending its events wherever they were asked for, until it ends or is stopped."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from typer import Exit

from .._core.errors import RequestError
from .._core.files import writable_folder
from .._watch.evaluator import RuleEvaluator
from .._watch.events import Event
from .._watch.following import follow
from .._watch.gate_view import checked_path, showing_gate
from .._watch.rules import Rule
from .._watch.settings import Settings
from .._watch.sinks import Sink
from .._watch.sinks.fanout import FanOut
from .._watch.sources.address import find_source
from .options import ModelFlags
from .terminal import complain, print_json
from .watch_view import View

# With any of these, OpenCV prints on standard output, and FFmpeg quotes URLs whole.
_LOG_SWITCHES = ("OPENCV_FFMPEG_DEBUG", "OPENCV_FFMPEG_LOGLEVEL", "OPENCV_LOG_LEVEL")


@dataclass(frozen=True)
class Outputs:
    json: bool
    looks: bool
    webhook: str | None
    plot: Path | None
    gate: Path | None


def run_watch(
    flags: ModelFlags,
    address: str,
    rules: Mapping[str, Rule],
    settings: Settings,
    timeout: float,
    outputs: Outputs,
    trust_certificate: str | None = None,
) -> None:
    silence_opencv()
    sinks: list[Sink] = [_JsonLines(outputs.looks)] if outputs.json else []
    if outputs.webhook is not None:
        from .._watch.sinks.webhook import Webhook

        sinks.append(Webhook(outputs.webhook, looks=outputs.looks))
    source = find_source(address, timeout, trust_certificate)
    if outputs.plot:
        if source.is_live:
            raise RequestError("--plot draws a file; for a live source, use --json --looks")
        from .._watch.sinks.plot import Plot

        sinks.append(Plot(outputs.plot, source.name, rules))
    gate = outputs.gate and checked_path(outputs.gate)
    if settings.save is not None:
        writable_folder(settings.save)
    with FanOut(complain, lossless=not source.is_live) as fan_out, ExitStack() as cleanup:
        for sink in sinks:
            fan_out.add(sink)
        model = cleanup.enter_context(flags.load())
        evaluator = RuleEvaluator(model, rules, settings)
        cleanup.callback(lambda: complain(evaluator.schedule.summary()))
        if gate:
            cleanup.enter_context(showing_gate(gate, evaluator.sampler))
        if not outputs.json:
            fan_out.add(View(source.name, f"{model.name} on {model.backend}", rules, outputs.looks))
        try:
            for event in cleanup.enter_context(closing(follow(source, evaluator))):
                fan_out.send(event)
                if fan_out.is_gone and not (settings.save or gate):
                    break
        except KeyboardInterrupt:
            if not source.is_live:  # It was cut short. A live watch has no other end.
                raise
    if fan_out.has_failed:
        raise Exit(1)


def silence_opencv() -> None:
    for name in _LOG_SWITCHES:
        os.environ.pop(name, None)


@dataclass
class _JsonLines(Sink):
    takes_looks: bool

    def send(self, event: Event) -> None:
        print_json(event)
