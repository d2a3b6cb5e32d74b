"""`coreml_config.json`: the published keys, and under our own the checksums and the reference."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from d3_apple._backends.coreml.feeds import repeated_patches
from d3_apple._checkpoints.checkpoint import Checkpoint
from d3_apple._checkpoints.coreml_bundle import BUNDLE_CONFIG, PATCH_GEOMETRY, PIXEL_SCALING
from d3_apple._checkpoints.hub import commit_of
from d3_apple._checkpoints.layouts import BUNDLE_KEY
from d3_apple._checkpoints.manifest import sha256
from d3_apple._checkpoints.shapes import EMBEDDINGS
from d3_apple._core.errors import CheckpointError
from d3_apple._core.types import Floats, Ints
from d3_apple._host.prompts.template import SYSTEM
from d3_apple._host.prompts.tokenizer import Tokenizer
from d3_apple._media.visuals import IMAGE_MAX_PIXELS, IMAGE_MIN_PIXELS, PATCH
from d3_apple._watch.rules import table_of

from . import reference
from .needs import Needs
from .plan import Plan
from .rounding import RoundedWeights, quantize

# Relative distances. Rounding every op to float16 moves the text graph by about 0.01 and the tower
# by about 0.001. A GPU may also accumulate in float16, or use it inside a float32 graph.
_FLOAT16_TOLERANCE = 0.1
_FLOAT32_TOLERANCE = 0.02
# A real prompt, so that activations have their usual sizes, and longer than one chunk of the scan.
_PROMPT = (
    f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\nState:\nI was charged twice.\n\n"
    "Question:\nDoes the customer want a refund?\n\nOptions:\nA: No / false\nB: Yes / true\n\n"
    "Reply with only the code of the best option.<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
_LOOK_PROMPTS = 3  # enough to tell a question from its neighbours; each costs a forward pass
_GRID = (2, 2)
_PATCH_VALUES = 101  # a prime, so that no two patches are alike
_NUMBER_LIST = re.compile(r"\[\n[-+\d.e,\s]+\]")


def describe(
    checkpoint: Checkpoint,
    tokenizer: Tokenizer,
    plan: Plan,
    needs: Needs | None,
    weights: RoundedWeights,
) -> dict[str, Any]:
    """The whole config, but for the checksums."""
    parts, text, vision = checkpoint.parts, checkpoint.config.text, checkpoint.config.vision
    most_pixels = min(IMAGE_MAX_PIXELS, plan.vision_buckets[-1] * PATCH**2)
    for_rules: dict[str, Any] = {}
    if needs:
        for_rules = {
            "look": vars(needs.look),
            "rules": {name: table_of(rule) for name, rule in plan.rules.items()},
            "embedding_ids": needs.token_ids.tolist(),
        }
        recorded = {"look": _look_reference(checkpoint, needs, plan, weights)}
    else:
        recorded = {"text": _text_reference(checkpoint, tokenizer, plan, weights)}
    return {
        "model_name": parts.name,
        "codes": parts.decision.codes,
        "pad_token_id": tokenizer.control("<|endoftext|>"),
        "image_token_id": tokenizer.control("<|image_pad|>"),
        "vision_start_token_id": tokenizer.control("<|vision_start|>"),
        "vision_end_token_id": tokenizer.control("<|vision_end|>"),
        "hidden_size": text.hidden_size,
        "vocab_size": text.vocab_size,
        "text_buckets": () if needs else plan.text_buckets,
        "vision_buckets": plan.vision_buckets,
        "rope": vars(text.rope),
        "vision": {
            **PATCH_GEOMETRY,
            "hidden_size": vision.hidden_size,
            "num_heads": vision.num_heads,
            "num_position_embeddings": vision.num_position_embeddings,
            "rope_theta": vision.rope_theta,
        },
        "image": {
            "min_pixels": min(IMAGE_MIN_PIXELS, most_pixels),
            "max_pixels": most_pixels,
            **PIXEL_SCALING,
        },
        "temperature": parts.decision.temperature,
        BUNDLE_KEY: {
            "format_version": 2 if plan.compact else 1,
            "source_revision": commit_of(checkpoint.folder),
            "weights": plan.weights,
            "attention_mode": parts.decision.attention_mode,
            "max_length": parts.decision.max_length,
            "added_tokens": dict(sorted(tokenizer.controls.items(), key=lambda item: item[1])),
            **for_rules,
            "checksums": {},
            "reference": {**recorded, "vision": _vision_reference(checkpoint, plan)},
        },
    }


def write_config(folder: Path, config: dict[str, Any]) -> None:
    """Add the checksums of what `folder` holds, and write the config there."""
    config[BUNDLE_KEY]["checksums"] = {
        path.relative_to(folder).as_posix(): {"bytes": path.stat().st_size, "sha256": sha256(path)}
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    text = json.dumps(config, indent=2)
    one_line_lists = _NUMBER_LIST.sub(lambda match: json.dumps(json.loads(match[0])), text)
    (folder / BUNDLE_CONFIG).write_text(one_line_lists + "\n")


def _text_reference(
    checkpoint: Checkpoint, tokenizer: Tokenizer, plan: Plan, weights: RoundedWeights
) -> dict[str, Any]:
    ids = tokenizer.encode(_PROMPT, controls=True)[-plan.text_buckets[0] :]
    return {"token_ids": ids, **_final_states(checkpoint, [np.array(ids)], plan, weights)}


def _look_reference(
    checkpoint: Checkpoint, needs: Needs, plan: Plan, weights: RoundedWeights
) -> dict[str, Any]:
    suffixes = needs.suffixes[: min(_LOOK_PROMPTS, needs.look.questions)]
    prompts = [np.concatenate([needs.prefix, suffix]) for suffix in suffixes]
    return {
        "prefix_ids": needs.prefix.tolist(),
        "suffix_ids": [suffix.tolist() for suffix in suffixes],
        **_final_states(checkpoint, prompts, plan, weights),
    }


def _final_states(
    checkpoint: Checkpoint, prompts: list[Ints], plan: Plan, weights: RoundedWeights
) -> dict[str, Any]:
    causal, states = checkpoint.parts.decision.attention_mode == "causal", []
    for ids in prompts:
        rows = checkpoint.weights.rows(EMBEDDINGS, ids)
        with np.errstate(all="ignore"):
            stored = quantize(rows).values() if plan.compact else rows.astype(np.float16)
            rows = stored.astype(np.float32)
            states.append(
                reference.final_state(weights, checkpoint.config.text, rows, causal=causal)
            )
    tolerance = _FLOAT32_TOLERANCE if plan.weights == "fp32" else _FLOAT16_TOLERANCE
    return {"output": _recorded(np.stack(states), checkpoint), "tolerance": tolerance}


def _vision_reference(checkpoint: Checkpoint, plan: Plan) -> dict[str, Any]:
    values = np.random.default_rng(0).integers(-128, 129, _PATCH_VALUES) / 128
    patches = repeated_patches(values.astype(np.float32), _GRID).values
    with np.errstate(all="ignore"):
        weights = RoundedWeights(checkpoint.weights, "fp32", halved=plan.compact)
        output = reference.vision_tokens(weights, checkpoint.config.vision, patches, _GRID)
    return {
        "grid": _GRID,
        "values": values.tolist(),
        "output": _recorded(output, checkpoint),
        "tolerance": _FLOAT32_TOLERANCE,
    }


def _recorded(output: Floats, checkpoint: Checkpoint) -> list[float]:
    if not (np.isfinite(output).all() and output.any()):
        raise CheckpointError(
            f"the weights in {checkpoint.weights.folder} give no usable output; fetch them again"
        )
    return [float(f"{value:.7g}") for value in output.ravel().tolist()]
