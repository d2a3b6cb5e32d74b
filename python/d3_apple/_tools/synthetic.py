"""Checkpoints made from nothing, in the published layout, for benchmarks and self-checks."""

import itertools
import json
import math
import string
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from tokenizers import decoders, models, trainers
from tokenizers.pre_tokenizers import ByteLevel

from .._checkpoints import checkpoint
from .._checkpoints.config import FORMAT_ID, AttentionMode, read_config
from .._checkpoints.layouts import CONFIG, DECISION, SINGLE_FILE
from .._checkpoints.shapes import backbone_shapes, is_offset_norm
from .._checkpoints.tensors import Layout, row_blocks, writing_tensors
from .._core.questions import MAX_OPTIONS
from .._core.types import Floats
from .._host.prompts.template import SYSTEM
from .._host.prompts.tokenizer import Tokenizer, split_like_reference

CONTROL_TOKENS = (
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"),
    *("<|image_pad|>", "<|video_pad|>", "<think>", "</think>"),
)
_LETTER_PAIRS = ["".join(pair) for pair in itertools.product(string.ascii_uppercase, repeat=2)]
# The published vocabulary has no single token for these, so the models never use them as codes.
_NOT_CODES = "BQ BZ CJ CQ CZ DQ DZ EJ EY FJ FQ FV FZ GJ GK GQ GZ HJ IY JF JG JH JL JN JQ"
CODES = (*string.ascii_uppercase, *(p for p in _LETTER_PAIRS if p not in _NOT_CODES))[:MAX_OPTIONS]
_TEMPLATE_WORDS = (
    f"system\n{SYSTEM}\nuser\nassistant\nState:\n(empty)\n\nQuestion:\nChoose the best matching "
    "option.\n\nOptions:\nA: No / false\nB: Yes / true\n\nReply with only 0.2 seconds>"
)


def train_tokenizer(corpus: Iterable[str]) -> tokenizers.Tokenizer:
    """A byte-level BPE in which each answer code and each word of `corpus` is one token."""
    tokenizer = split_like_reference(models.BPE())
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([_TEMPLATE_WORDS, *CODES, *corpus], trainer)
    tokenizer.add_special_tokens(list(CONTROL_TOKENS))
    return tokenizer


def write_host_files(
    folder: Path,
    config: Mapping[str, Any],
    tokenizer: tokenizers.Tokenizer,
    mode: AttentionMode = "noncausal_full_attention",
) -> None:
    """Write the tokenizer and both configs. The vocabulary grows to hold the tokenizer."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / checkpoint.TOKENIZER), pretty=False)
    reader = Tokenizer(folder / checkpoint.TOKENIZER, {})
    vocab_size = max(config["text_config"]["vocab_size"], reader.size)
    config = {
        **config,
        "text_config": {**config["text_config"], "vocab_size": vocab_size},
        "image_token_id": reader.control("<|image_pad|>"),
        "video_token_id": reader.control("<|video_pad|>"),
        "vision_start_token_id": reader.control("<|vision_start|>"),
        "vision_end_token_id": reader.control("<|vision_end|>"),
    }
    decision = {
        "format_version": 1,
        "format_id": FORMAT_ID,
        "prompt": "d3",
        "codes": CODES,
        "token_ids": [reader.encode(code)[0] for code in CODES],
        "temperature": 1.0,
        "attention_mode": mode,
        "pooling": "last",
        "max_length": None,
        "readout_dtype": "float32",
    }
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
    (folder / DECISION).write_text(json.dumps(decision) + "\n")


def write_random_checkpoint(
    folder: Path,
    config: Mapping[str, Any],
    mode: AttentionMode = "noncausal_full_attention",
    *,
    tokenizer: tokenizers.Tokenizer | None = None,
    seed: int = 0,
) -> Path:
    """A checkpoint whose answers mean nothing, but cost and round as a real one's do."""
    write_host_files(folder, config, tokenizer or train_tokenizer([]), mode)
    written = read_config(folder / CONFIG)
    shapes = backbone_shapes(written)
    _write_random(folder / SINGLE_FILE, {name: ("BF16", shapes[name]) for name in shapes}, seed)
    readout = (MAX_OPTIONS, written.text.hidden_size)
    _write_random(folder / checkpoint.READOUT, {"weight": ("F32", readout)}, seed, "readout.")
    return folder


def _write_random(path: Path, layout: Layout, seed: int, prefix: str = "") -> None:
    with writing_tensors(path, layout) as append:
        for name, (_, shape) in layout.items():
            generator = np.random.default_rng([seed, zlib.crc32((prefix + name).encode())])
            for rows in row_blocks(shape):
                append(name, _random_values(name, (len(rows), *shape[1:]), generator))


def _random_values(name: str, shape: tuple[int, ...], generator: np.random.Generator) -> Floats:
    """Unit-variance activations, and no neutral norm, bias or decay behind which a bug hides."""
    if name.endswith("A_log"):
        return np.array(np.log(generator.permutation(np.geomspace(0.01, 8, shape[0]))), np.float32)
    values = generator.random(shape, np.float32)
    values -= 0.5
    values *= math.sqrt(12)
    if name.endswith(("embed_tokens.weight", "dt_bias")):
        return values
    if len(shape) > 1:
        values /= math.sqrt(math.prod(shape[1:]))
        return values
    is_scale = name.endswith(".weight") and not is_offset_norm(name)
    return np.float32(0.2) * values + np.float32(is_scale)
