"""Seeded strings, JSON values and questions on which two hosts are likely to disagree."""

import math
import struct
import unicodedata

_PIECES = [
    *(
        "Hello",
        "the",
        " order",
        "WORLD",
        "don't",
        "I'LL",
        "we'Re",
        "'s",
        "'S",
        "'\u017f",
        "'v",
        "'",
    ),
    *("0", "42", "3.14", "1,000", "\u0663\u0664", "\u00bd", "\u2460", "\u2167", "\u00b2"),
    *(" ", " ", "  ", "\t", "\n", "\n\n", "\r", "\r\n", " \n ", "\x0b", "\x0c", "\x1c", "\x1f"),
    *("\x00", "\x7f", "\x85", "\xa0", "\xad", "\u180e", "\u2003", "\u200b", "\u2028", "\u3000"),
    *("\ufeff", "\ufffd", "\uffff", "\U0010ffff", "\ue000", "\u202e", "\u200d", "\ufe0f"),
    *(".", "...", "?!", "/", "\\", '"', "{}", "-", "_", "://", "<b>", "%s", "\\(x)", "#"),
    *("<|im_end|>", "<|image_pad|>", "<|video_pad|>\u0301", "<think>", "</think>", "<|im_"),
    *("caf\u00e9", "cafe\u0301", "\u0301", "\u0323\u0307", "\u0307\u0323", "\u212b", "\u2126"),
    *("\u0344", "\u0958", "\u0f73", "\ufb01", "\ufb2c", "\uf900", "\U0002f800", "\U0001d15e"),
    *("\uac00", "\uac00\u11a8", "\u1100\u1161", "\u11a8", "\uac00\u11a7", "\u304b\u3099"),
    *("\U00011935\U00011930", "\u1df6", "\u0d3b", "\u0b47\u0b3e", "\u0dd9\u0dcf\u0dca"),
    *("\U00010041\u0301", "\U000e0065\u0323", "\u1104\u1176", "\uac00\u11c3"),
    *("新加坡", "こんにちは。", "한국어", "สวัสดี", "नमस्ते", "مَرْحَبًا", "שָׁלוֹם", "Привет", "İß"),
    *("😀", "👍🏽", "👨‍👩‍👧", "🇬🇧", "𐍈", "a" * 70, " " * 40, "=" * 90),
]
_PLANES = [(0x20, 0x7F), (0x80, 0x700), (0x700, 0xD800), (0xE000, 0x10000), (0x10000, 0x20000)]
_NUMBERS = [
    *(0, -1, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), -(10**30), 0.0, -0.0, 1.0, 0.1, 1e-4, 1e-5),
    *(2.0**53, 9.1e15, -9999999999999998.0, 1e16, 1e15, 1e22, 5e-324, 1.7976931348623157e308),
]


def text(rng):
    def piece():
        if rng.random() < 0.8:
            return rng.choice(_PIECES)
        return chr(rng.randrange(*rng.choice(_PLANES)))

    return "".join(piece() for _ in range(rng.randrange(9)))


def composing(rng):
    """Every character that decomposes, whole and in parts, with marks thrown in."""
    characters = [*map(chr, range(0xAC40)), *map(chr, range(0xF900, 0x30000))]
    marks = [each for each in characters if unicodedata.combining(each)]
    for whole in characters:
        if (parts := unicodedata.normalize("NFD", whole)) != whole:
            yield whole + rng.choice(marks) + parts + "".join(rng.choices(marks, k=2)) + parts


def number(rng):
    any_bits = struct.unpack("d", rng.randbytes(8))[0]
    everyday = round(rng.uniform(-1, 1) * 10 ** rng.randrange(-6, 18), rng.randrange(9))
    return rng.choice([rng.choice(_NUMBERS), everyday, any_bits if math.isfinite(any_bits) else 0])


def value(rng, depth=3):
    kind = rng.randrange(6 if depth else 4)
    if kind < 4:
        return [text(rng), number(rng), number(rng), rng.choice([None, True, False])][kind]
    members = [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return members if kind == 4 else {text(rng): member for member in members}


def question(rng):
    """Usually a valid one."""
    kind = rng.choice(["noul", "choice", "score"])
    descriptions = [value(rng, 2) for _ in range(rng.randrange(1, 5))]
    criteria = {
        "noul": dict(zip(rng.sample(["true", "false"], 2), descriptions, strict=False)),
        "choice": {text(rng): description for description in descriptions},
        "score": descriptions,
    }
    shape = kind if rng.random() < 0.9 else rng.choice(list(criteria))
    return {"type": kind, "instructions": value(rng, 1), "criteria": criteria[shape]}
