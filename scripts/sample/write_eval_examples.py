"""Write examples/eval/. Every label is what this script drew or composed; no person judged any."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
from PIL import Image

from d3_apple import _sample
from d3_apple._sample import scenes, tickets
from d3_apple._sample.scenes import Visit

FOLDER = Path(__file__).parents[2] / "examples" / "eval"
SIZE = (96, 160)
FPS, SECONDS = 4, 40
VISITS = (Visit(4, 10, "red"), Visit(16, 17, "blue"), Visit(24, 33, "green"))
TICKETS = 16


def cases() -> Iterator[dict[str, Any]]:
    for seed in range(TICKETS):
        ticket = tickets.ticket(seed)
        request = {"state": ticket.text, "questions": _sample.TEXT_QUESTIONS}
        yield {"id": f"ticket-{seed}", "tags": ["text"], **request, "expected": ticket.labels}
    for seed, colour in enumerate(scenes.COLOURS):
        name = f"picture-{seed}.png"
        Image.fromarray(scenes.image(seed, colour, SIZE)).save(FOLDER / name, optimize=True)
        request = {"images": [name], "questions": _sample.MEDIA_QUESTIONS}
        labels = scenes.labels(colour)
        yield {"id": f"picture-{seed}", "tags": ["picture"], **request, "expected": labels}


def clips() -> Iterator[dict[str, Any]]:
    scene, codec = scenes.Scene(2, VISITS, SIZE), cv2.VideoWriter.fourcc(*"mp4v")
    writer = cv2.VideoWriter(str(FOLDER / "visits.mp4"), codec, FPS, SIZE[::-1])
    for index in range(FPS * SECONDS):
        writer.write(cv2.cvtColor(scene.frame(index / FPS), cv2.COLOR_RGB2BGR))
    writer.release()
    yield {"video": "visits.mp4", "spans": {"ball": [[v.start, v.end] for v in VISITS]}}


def write_lines(name: str, rows: Iterable[dict[str, Any]]) -> None:
    (FOLDER / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows), "utf-8")


if __name__ == "__main__":
    write_lines("cases.jsonl", cases())
    write_lines("clips.jsonl", clips())
