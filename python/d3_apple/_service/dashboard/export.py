"""One camera's marks as a ZIP for `d3 eval`: videos, their labels, and the rules."""

import io
import json
import shlex
import zipfile
from dataclasses import fields
from typing import IO, Any

import tomlkit
from PIL import Image, ImageSequence

from ..._core.errors import MediaError, RequestError
from ..._watch.rules import VERSION, Rule
from ..._watch.settings import Settings
from ..config import CameraSettings, Config
from ..store.history import CLIP, History, media_path
from .marks import marked, missed_clip
from .timeline import Entry, page

_MOST_MARKS = 200  # of each rule
_README = """\
{command}

Each clip is labelled for one rule. A right event's span is estimated from its start and its end,
and a false alarm has none. Clips are smaller than the camera's frames, and compressed again, so
their probabilities differ a little from those of the watch.
"""


def export(config: Config, camera: CameraSettings, file: IO[bytes]) -> None:
    rows, left_out = [], []
    with History(config.store) as history, zipfile.ZipFile(file, "w") as archive:
        for rule in camera.rules:
            for mark in marked(history, camera, rule, _MOST_MARKS):
                try:
                    video, spans = _labelled(history, config, camera, mark)
                except MediaError as error:
                    left_out.append(f"Left out: {mark.id} ({mark.verdict}), since {error}.\n")
                    continue
                archive.writestr(name := f"clips/{mark.id}.webp", video)
                tags = [mark.verdict]
                rows.append({"id": mark.id, "video": name, "spans": {rule: spans}, "tags": tags})
        if not rows:
            raise RequestError("no marked event of this camera has a clip that shows it alone")
        rules = {name: _table(rule) for name, rule in camera.rules.items()}
        archive.writestr("rules.toml", tomlkit.dumps({"version": VERSION, "rules": rules}))
        archive.writestr("clips.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
        readme = _README.format(command=_command(camera.look))
        archive.writestr("README.txt", readme + "".join(left_out))


def _labelled(
    history: History, config: Config, camera: CameraSettings, mark: Entry
) -> tuple[bytes, list[list[float]]]:
    """The mark's video, and the spans in which its rule should be on."""
    look, before, after = camera.look, config.history.clip_before, config.history.clip_after
    if clip := missed_clip(history, mark.id):
        webp, before = clip.webp, mark.at - clip.at
    else:
        try:
            webp = media_path(config.store, mark.id, CLIP).read_bytes()
        except OSError:
            raise MediaError("it has no clip") from None
    if not (seconds := _seconds(webp)):
        raise MediaError("its clip is one still image")
    near, _ = page(history, "alarms", mark.camera, mark.rule, (mark.at - before + seconds, ""))
    others = [one for one in near if one.id != mark.id and one.verdict != "false"]
    if any(one.until is None or one.until > mark.at - before + look.window for one in others):
        raise MediaError("its clip shows another event too")
    if mark.verdict == "false":
        return webp, []
    start, end = before, before + (seconds if mark.until is None else mark.until - mark.at)
    if mark.verdict == "right":
        start -= camera.rules[str(mark.rule)].hold * look.step
        if seconds < before + after - 1:  # It was cut short, and at which end is not known.
            start, end = 0, seconds
    return webp, [[round(max(0, start), 1), round(min(end, seconds), 1)]]


def _seconds(webp: bytes) -> float:
    with Image.open(io.BytesIO(webp)) as clip:
        frames = (frame.copy() for frame in ImageSequence.Iterator(clip))  # which loads each
        return float(sum(frame.info.get("duration", 0) for frame in frames) / 1000)


def _table(rule: Rule) -> dict[str, Any]:
    given = {field.name: getattr(rule, field.name) for field in fields(rule)}
    return {key: value for key, value in given.items() if value is not None}


def _command(look: Settings) -> str:
    words = ["d3", "eval", "clips.jsonl", "--rules", "rules.toml"]
    for name in "window", "step", "rate", "max_pixels":
        if (value := getattr(look, name)) != getattr(Settings, name):
            words += [f"--{name.replace('_', '-')}", str(value)]
    if look.crop:
        words += ["--crop", ",".join(map(str, look.crop))]
    return shlex.join(words)
