"""Token ids on the published vocabulary."""

import json
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import Qwen2Tokenizer

from d3_apple import Limits
from d3_apple._core.questions import parse_question
from d3_apple._core.targets import Target
from d3_apple._host.prompts.builder import PromptBuilder
from d3_apple._host.prompts.template import OwnTemplate
from d3_apple._host.prompts.tokenizer import Tokenizer
from d3_apple._media.visuals import FramePair, Visual, image_size
from d3_apple._tools.synthetic import CODES
from support import golden, oracle, vocabulary
from support.cases import noise

AWKWARD = st.lists(
    st.sampled_from(
        [
            *(" ", "\n", "\r\n", "\t", "\u2003", "'s", "e\u0301", "\u0301", "สวัสดี", "你好", "😀"),
            *("word", "12", ".", "<", "|>", "Question:", "<|im_end|>", "<think>", "<|image_pad|>"),
        ]
    ),
    max_size=8,
).map("".join)


@pytest.fixture(scope="module")
def tokenizer(real_tokenizer):
    added = {name: id_ for id_, name in vocabulary.CONTROLS.items()}
    return Tokenizer(real_tokenizer / "tokenizer.json", added)


@pytest.fixture(scope="module")
def reference(real_tokenizer):
    return Qwen2Tokenizer.from_pretrained(real_tokenizer)


def prompt(tokenizer, state, question, visuals=(), like_upstream=False, header=()):
    builder = PromptBuilder(tokenizer, OwnTemplate(CODES), like_upstream=like_upstream)
    prefix = builder.prefix(builder.state(state, 10_000, header), visuals)
    suffix = builder.suffix(parse_question(question, Limits()), 10_000)
    return np.concatenate([prefix.ids, suffix]), prefix


def test_ids_equal_every_published_row(tokenizer):
    published = golden.read("state_split.json")
    one_token = Visual((FramePair(*noise(0, 2, 32, 32)),))
    for row in published["rows"]:
        images = [one_token] * row["images"]
        ids, prefix = prompt(tokenizer, row["state"], published["question"], images)
        found = len(ids), zlib.crc32(ids.astype("<u4").tobytes()), prefix.state_length
        assert found == (row["n_ids"], row["ids_crc"], row["S"]), row["state"]


@pytest.mark.parametrize(
    ("state", "keys", "published"),
    [
        ("x", ["angry"], (60, 104, 315985259)),
        ("x", ["urgent"], (72, 116, 547714126)),
        ("", ["route", "angry"], (86, 135, 2966630890)),
        ("The parcel arrived damaged.", ["route", "angry", "urgent"], (109, 158, 2497190697)),
    ],
)
def test_a_header_gives_the_ids_that_d3_ultra_does(tokenizer, state, keys, published):
    """The figures are from FastFlowLM's recordings of the makers' code."""
    routes = {"billing": "Money questions", "returns": "Sending goods back", "other": None}
    levels = ["low", "medium", "high"]
    known = {
        "route": {"type": "choice", "instructions": "Which route?", "criteria": routes},
        "angry": {"type": "noul", "instructions": "Is the customer angry?"},
        "urgent": {"type": "score", "instructions": "How urgent is it?", "criteria": levels},
    }
    header = [parse_question(known[key], Limits()) for key in keys]
    ids, prefix = prompt(tokenizer, state, known[keys[0]], header=header)
    assert (prefix.state_length, len(ids), zlib.crc32(ids.astype("<u4").tobytes())) == published


def test_a_box_gives_the_ids_and_readings_that_d3_turbo_does(tokenizer):
    """The figures are from FastFlowLM's recordings of the makers' code."""
    builder = PromptBuilder(tokenizer, OwnTemplate(CODES), like_upstream=False)
    sizes = [image_size(32, 77), image_size(300, 100), image_size(300, 100)]
    images = [Visual((FramePair(*noise(0, 2, *size)),)) for size in sizes]
    prefix = builder.prefix(builder.state("A: [image 2][image 3]", 10_000), images)
    box = Target("box", "x which")
    ids = np.concatenate([prefix.ids, builder.suffix(box, 10_000)])
    found = prefix.state_length, len(ids), zlib.crc32(ids.astype("<i8").tobytes())
    assert found == (280, 363, 1529466213)
    assert builder.reads(box) == (-10, -7, -4, -1)
    track = Target("track", "the thing")
    assert builder.reads(track) == (-13, -10, -7, -4, -1)
    words = builder.suffix(track, 10_000, moment=24.3).tolist()
    assert words[9:23] == [9592, 279, 2100, 303, 279, 2678, 3899, 506, 220, 17, 19, 13, 18, 6283]
    assert words[-45:-38] == [13007, 1910, 3315, 279, 2100, 369, 9155]


def test_text_is_split_as_the_reference_splits_it_not_as_the_file_says(tokenizer):
    assert tokenizer.encode("สวัสดี") == [34469, 35982, 22547, 149082, 27399]
    assert tokenizer.encode("新加坡") == [95882, 95984, 98091]


def test_every_prompt_ends_alike(tokenizer):
    ids, _ = prompt(tokenizer, None, {"type": "noul"})
    assert ids[-7:].tolist() == [248045, 74455, 198, 248068, 271, 248069, 271]


def test_the_codes_are_the_published_ones(tokenizer):
    published = golden.read("configs/d3-edge.decision_config.json")
    assert list(CODES) == published["codes"]
    assert [tokenizer.encode(code) for code in CODES] == [[id_] for id_ in published["token_ids"]]


@settings(max_examples=150)
@given(state=AWKWARD, instructions=AWKWARD, option=AWKWARD)
def test_parts_tokenise_as_the_whole_does(tokenizer, reference, state, instructions, option):
    question = {"type": "choice", "instructions": instructions, "criteria": {"a": option}}
    whole = (
        f"{oracle.OPENING}State:\n{state or '(empty)'}\n\nQuestion:\n"
        f"{instructions or 'Choose the best matching option.'}\n\nOptions:\nA: a: {option}"
        f"{oracle.CLOSING}"
    )
    ids, _ = prompt(tokenizer, state, question, like_upstream=True)
    assert ids.tolist() == reference(whole).input_ids


def test_typed_text_never_becomes_a_control_token(tokenizer, reference):
    typed = " ".join(vocabulary.CONTROLS.values())
    question = {"type": "choice", "instructions": typed, "criteria": {typed: [typed]}}
    ids, _ = prompt(tokenizer, {typed: typed}, question)
    template, _ = prompt(tokenizer, None, {"type": "noul"})
    assert ids[ids >= 248044].tolist() == template[template >= 248044].tolist()
    assert json.dumps({typed: typed}) in reference.decode(ids)
    upstream, _ = prompt(tokenizer, typed, {"type": "noul"}, like_upstream=True)
    assert set(vocabulary.CONTROLS) <= set(upstream.tolist())


def test_a_huge_text_is_given_up_on_before_it_is_all_read(tokenizer, monkeypatch):
    read, encode = [], tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda t, **k: read.append(len(t)) or encode(t, **k))
    assert tokenizer.encode_within("some words " * 10**6, 100) is None
    assert sum(read) < 10_000
    assert len(tokenizer.encode_within(" " * 20_000, 200)) <= 200
