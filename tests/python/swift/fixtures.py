"""What the Python host makes of seeded inputs, saved for the Swift tests to compare with."""

import json
import random

import numpy as np
import pytest
from PIL import Image, ImageOps
from tokenizers import Regex
from tokenizers.normalizers import NFC
from tokenizers.pre_tokenizers import Split

import d3_apple
from d3_apple._backends.coreml.feeds import pack
from d3_apple._core.errors import MediaError
from d3_apple._core.questions import make_answer
from d3_apple._media.pixels import resize
from d3_apple._media.sampling import choose_own, pair_up
from d3_apple._media.visuals import frame_size, image_size
from support import golden
from support.cases import noise
from swift import awkward
from swift.hollow import write_hollow_bundle

AWKWARD_STATES = 2000
_PLAIN = {"type": "noul", "instructions": "Is it so?"}


class Folder:
    """JSON files, and the arrays that they name."""

    def __init__(self, path):
        self.path = path
        self._arrays = 0
        (path / "arrays").mkdir(parents=True)

    def write(self, name, value):
        (self.path / f"{name}.json").write_text(json.dumps(value))

    def array(self, values):
        self._arrays += 1
        name = f"arrays/{self._arrays}"
        (self.path / name).write_bytes(values.tobytes())
        return {"file": name, "shape": values.shape, "type": values.dtype.name}


def write_text_cases(folder, tokenizer):
    bundle = write_hollow_bundle(
        folder.path / "real",
        tokenizer,
        hidden=4,
        tower=64,
        text_buckets=[32768],
        vision_buckets=[16384],
    )
    model = d3_apple.load(bundle, backend="coreml-sim")
    rng = random.Random(7)
    states = [(awkward.text if n % 2 else awkward.value)(rng) for n in range(AWKWARD_STATES)]
    folder.write("states", [_prompt_case(model, state, _PLAIN, rng) for state in states])
    composed = [[text, NFC().normalize_str(text)] for text in awkward.composing(rng)]
    folder.write("composed", composed)
    folder.write("letters", _code_ranges(r"\p{L}+"))
    folder.write("numbers", _code_ranges(r"\p{N}+"))
    many = {"type": "choice", "criteria": {str(n): None for n in range(255)}}
    questions = [many, *(awkward.question(rng) for _ in range(400))]
    folder.write("questions", [_prompt_case(model, None, each, rng) for each in questions])


def _code_ranges(pattern):
    """The first and last code point of each run that the reference's regular expressions match."""
    characters = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x40000)]))
    runs = Split(Regex(pattern), "removed", invert=True).pre_tokenize_str(characters)
    return [[ord(run[0]), ord(run[-1])] for run, _ in runs]


def _prompt_case(model, state, question, rng):
    request = {"state": state, "question": question}
    case = {"request": json.dumps(request, ensure_ascii=rng.random() < 0.5)}
    prepared = model.prepare(state, {"q": question})
    if prepared.failed:
        return case | {"error": prepared.failed["q"]["message"]}
    asked = prepared.asked["q"].question
    answer = make_answer(asked, [rng.choice([1, rng.random()]) for _ in asked.keys])
    return case | {"ids": " ".join(map(str, prepared.token_ids("q"))), "answer": answer}


def write_command_case(folder):
    """Ids for the sample's vocabulary, from a backend that has no buckets."""
    model = d3_apple.load("sample")
    Image.fromarray(noise(1, 333, 517)).save(folder.path / "photo.jpg", progressive=True)
    Image.fromarray(noise(2, 90, 120)).save(folder.path / "frame.png")
    state, questions = {"note": "café"}, {"z": _PLAIN, "a": {"type": "score", "criteria": [1, 2]}}
    images, frames = ["photo.jpg", "frame.png"], ["frame.png"] * 3
    folder.write(
        "request", {"state": state, "questions": questions, "images": images, "videos": [frames]}
    )
    video = [(folder.path / name).read_bytes() for name in frames]
    prepared = model.prepare(state, questions, [folder.path / name for name in images], [video])
    folder.write("request-tokens", {key: prepared.token_ids(key) for key in questions})


def write_published_cases(folder):
    """Returns why they were left out, if they were."""
    try:
        folder.write("state-split", golden.read("state_split.json"))
    except pytest.skip.Exception as absence:
        return absence.msg
    return None


def write_media_cases(folder):
    rng = random.Random(11)
    folder.write("sizes", [_size_case(rng) for _ in range(1500)])
    folder.write("frame-choices", [_choice_case(rng) for _ in range(150)])
    folder.write("packings", [_packing_case(rng) for _ in range(200)])

    shapes = [
        (72, 128, 32, 64),
        (20, 31, 64, 96),
        (200, 40, 32, 64),
        (64, 50, 64, 32),
        (1, 1, 32, 32),
    ]
    shapes += [[rng.randrange(8, 90) for _ in range(4)] for _ in range(20)]
    sources = [noise(seed, *shape[:2]) for seed, shape in enumerate(shapes)]
    sources[0] = sources[0] // 128 * 255  # hard edges overshoot, and must be clipped
    resized = [resize(source, *shape[2:]) for source, shape in zip(sources, shapes, strict=True)]
    folder.write(
        "resizes", [[*map(folder.array, pair)] for pair in zip(sources, resized, strict=True)]
    )

    stored = noise(0, 3, 5)
    upright = [folder.array(_upright(stored, tag)) for tag in range(1, 9)]
    folder.write("orientations", {"stored": folder.array(stored), "upright": upright})


def _size_case(rng):
    height, width = (
        rng.choice([round(2 ** rng.uniform(0, 13)), 16 * rng.randrange(1, 99)]) for _ in "hw"
    )
    frames = rng.choice([None, rng.randrange(1, 33)])
    cap = rng.choice([None, 100_352, round(2 ** rng.uniform(10, 22))])
    try:
        size = frame_size(height, width, frames, cap) if frames else image_size(height, width, cap)
    except MediaError:
        size = None
    return {"height": height, "width": width, "frames": frames, "cap": cap, "size": size}


def _choice_case(rng):
    total = rng.choice([rng.randrange(1, 8), rng.randrange(30, 130)])
    steady = np.arange(total) / rng.choice([2, 10, 29.97])
    uneven = np.cumsum(
        [rng.choice([0, 0.05, 0.25, rng.random()]) for _ in range(total)], dtype=float
    )
    times = rng.choice([None, steady, uneven])
    choice = choose_own(total, times)
    return {
        "total": total,
        "timestamps": None if times is None else times.tolist(),
        "indices": choice.indices,
        "labels": [f"<{time:.1f} seconds>" for time in pair_up(choice.indices, choice.times).times],
    }


def _packing_case(rng):
    buckets = sorted(rng.sample([64, 128, 320, 400, 800, 1536, 3072], rng.randrange(1, 4)))
    kinds = [4 * rng.randrange(1, buckets[-1] // 4 + 1) for _ in range(3)] + [64]
    sizes, width = rng.choices(kinds, k=rng.randrange(12)), rng.choice([64, 768])
    return {
        "sizes": sizes,
        "buckets": buckets,
        "width": width,
        "calls": pack(sizes, buckets, width),
    }


def _upright(pixels, tag):
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = tag
    return np.asarray(ImageOps.exif_transpose(image))
