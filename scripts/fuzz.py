"""Feed the parsers that we wrote with damaged copies of sample files.

A finding is any exception but our own errors, a second of processor time, or a large allocation.
The same seed gives the same inputs, and the first input of each kind of finding is saved.
"""

import argparse
import io
import random
import re
import signal
import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from d3_apple import D3Error
from d3_apple._checkpoints.tensors import list_tensors, write_tensors
from d3_apple._media.containers import frame_durations, plain_path, read_track
from d3_apple._media.image_files import read_colour_codes

MEDIA = Path(__file__).parents[1] / "tests" / "media"
MOST_SECONDS, MOST_BYTES = 1, 32 * 2**20

EDGES = [0, 1, 7, 8, 9, 16, 255, 2**15, 2**31 - 1, 2**31, 2**32 - 1]
BOX_NAME = re.compile(rb"[a-zA-Z]{4}")
JSON_VALUE = re.compile(rb'-?\d+|"[^"]*"|\[[^\[\]]*\]')
JSON_VALUES = [
    *b'-1 0 1 2 4 1.0 2.5 1e999 NaN true null "" "F32" "a\\nb" [] {} [[]] [-2,-4] [2.0,4]'.split(),
    *b'[0,0] [8,0] [0.0,32.0] [0,99999999999999999999] [99999999,"a"] [9999999,[0]]'.split(),
    b"[" * 5000,
    b"[1" + b",1" * 99 + b"]",
]


def damage_binary(data: bytearray, chance: random.Random) -> None:
    """Aim at the lengths and fields around a box's name as often as anywhere else."""
    names = [name.start() for name in BOX_NAME.finditer(data)]
    at = chance.randrange(len(data) + 1)
    if names and chance.random() < 0.6:
        at = max(0, chance.choice(names) + chance.choice([-4, -4, 0, 4, 4, 8, 12, 16, 24]))
    other, length = chance.randrange(len(data) + 1), chance.randrange(1, 64)
    match chance.randrange(6):
        case 0 | 1:
            data[at : at + 4] = chance.choice(EDGES).to_bytes(4, chance.choice(["big", "little"]))
        case 2:
            data[at : at + 1] = chance.randbytes(1)
        case 3:
            data[at:at] = data[other : other + length]
        case 4:
            del data[at : at + length]
        case 5:
            del data[at:]


def damage_tensors(data: bytearray, chance: random.Random) -> None:
    """Mostly keep the header's length right, or little would get past it."""
    end = 8 + int.from_bytes(data[:8], "little")
    values = list(JSON_VALUE.finditer(header := bytes(data[8:end])))
    if not values or chance.random() < 0.2:
        damage_binary(data, chance)
        return
    old = chance.choice(values)
    header = header[: old.start()] + chance.choice(JSON_VALUES) + header[old.end() :]
    data[:end] = len(header).to_bytes(8, "little") + header


def parse_video(path: Path) -> None:
    read_track(path)
    with path.open("rb") as file:
        assert all(seconds > 0 for seconds in frame_durations(file))
    with plain_path(path):
        pass


def parse_image(path: Path) -> None:
    with path.open("rb") as file:
        read_colour_codes(file)


def parse_tensors(path: Path) -> None:
    for tensor in list_tensors(path).values():
        assert tensor.read().shape == tensor.shape


def encoded(kind: str, **settings: object) -> bytes:
    first, second = (Image.new("RGBA", (8, 8), colour) for colour in ("red", "#0008"))
    first.save(file := io.BytesIO(), kind, save_all=True, append_images=[second], **settings)
    return file.getvalue()


def videos(scratch: Path) -> list[bytes]:
    names = ["one.mp4", "hflip.mov", "held_trimmed.mov", "hdr_arib-std-b67.mov", "alpha.webm"]
    return [*((MEDIA / name).read_bytes() for name in names), encoded("PNG"), encoded("WEBP")]


def images(scratch: Path) -> list[bytes]:
    (codes := PngImagePlugin.PngInfo()).add(b"cICP", bytes([9, 16, 0, 1]))
    return [(MEDIA / "pq.avif").read_bytes(), encoded("AVIF"), encoded("PNG", pnginfo=codes)]


def tensors(scratch: Path) -> list[bytes]:
    layout = {"a": ("F32", (2, 4)), "b": ("BF16", (3,)), "c": ("F16", ()), "d": ("U32", (0, 2))}
    write_tensors(scratch, layout, lambda name: np.ones(layout[name][1]))
    return [scratch.read_bytes()]


TARGETS = {
    "containers": (videos, damage_binary, parse_video),
    "colour-codes": (images, damage_binary, parse_image),
    "tensors": (tensors, damage_tensors, parse_tensors),
}


def give_up(*_: object) -> None:
    raise KeyboardInterrupt("a hang")  # Unlike an ordinary exception, no parser catches it.


def outcome(parse: Callable[[Path], None], path: Path) -> str:
    tracemalloc.reset_peak()
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        parse(path)
        result = "read"
    except D3Error as error:
        result = "an error of several lines" if "\n" in str(error) else "refused"
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, KeyboardInterrupt) and not error.args:
            raise
        result = re.sub(r"\d+", "N", repr(error))[:80]
    signal.setitimer(signal.ITIMER_PROF, 0)
    return "a large allocation" if tracemalloc.get_traced_memory()[1] > MOST_BYTES else result


def fuzz(name: str, seed: int, seconds: float, folder: Path) -> Counter[str]:
    samples_in, damage, parse = TARGETS[name]
    path, chance, counts = folder / name, random.Random(seed), Counter[str]()
    samples, end = samples_in(path), time.monotonic() + seconds
    while time.monotonic() < end:
        data = bytearray(chance.choice(samples))
        for _ in range(chance.randint(1, 3)):
            damage(data, chance)
        path.write_bytes(data)
        counts[result := outcome(parse, path)] += 1
        if result not in ("read", "refused") and counts[result] == 1:
            print(f"{result}: {path.rename(f'{path}-{counts.total()}')}")
    path.unlink(missing_ok=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=60, help="for each parser")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    signal.signal(signal.SIGPROF, give_up)
    tracemalloc.start()
    folder, findings = Path(tempfile.mkdtemp(prefix="d3-fuzz-")), 0
    for name in [arguments.only] if arguments.only else TARGETS:
        counts = fuzz(name, arguments.seed, arguments.seconds, folder)
        read, refused = counts.pop("read", 0), counts.pop("refused", 0)
        print(f"{name}: {read:,} read, {refused:,} refused, {counts.total():,} findings")
        findings += counts.total()
    with suppress(OSError):  # It stays if it holds findings.
        folder.rmdir()
    return int(findings > 0)


if __name__ == "__main__":
    sys.exit(main())
