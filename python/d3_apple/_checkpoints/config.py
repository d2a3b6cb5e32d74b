"""`config.json`, the architecture, and `decision_config.json`, the attention mode and readout."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from .._core.errors import CheckpointError
from .._core.questions import MAX_OPTIONS
from .._media.visuals import MERGE, PATCH
from .documents import reading_json

LayerType: TypeAlias = Literal["linear_attention", "full_attention"]

# Settings that the forward passes take for granted. Another value is refused, not ignored.
_FIXED_TEXT = {"hidden_act": "silu", "attention_bias": False, "attn_output_gate": True}
_FIXED_ROPE = {"rope_type": "default", "mrope_interleaved": True}
_FIXED_VISION = {
    "hidden_act": "gelu_pytorch_tanh",
    "patch_size": PATCH,
    "spatial_merge_size": MERGE,
    "temporal_patch_size": 2,
    "in_channels": 3,
    "deepstack_visual_indexes": [],
}

AttentionMode: TypeAlias = Literal["noncausal_full_attention", "prefix_bidir", "causal"]
ATTENTION_MODES: tuple[AttentionMode, ...] = get_args(AttentionMode)

_KNOWN: dict[str, tuple[object, ...]] = {
    "format_version": (1,),
    "prompt": ("d3",),
    "pooling": ("last",),
    "readout_dtype": ("float32", "bfloat16"),
    "attention_mode": ATTENTION_MODES,
    "prompt_layout": (None,),
    "temperature_by_questions": (None,),
}
_DEFAULTS: dict[str, Any] = {
    "attention_mode": "causal",
    "readout_dtype": "float32",
    "temperature": 1.0,
}


@dataclass(frozen=True)
class Rope:
    """The text model's rotary positions, over the first `rotary_dim` values of each head."""

    rotary_dim: int
    theta: float
    mrope_section: tuple[int, ...]


@dataclass(frozen=True)
class TextConfig:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    linear_num_key_heads: int
    linear_num_value_heads: int
    linear_key_head_dim: int
    linear_value_head_dim: int
    linear_conv_kernel_dim: int
    rms_norm_eps: float
    layer_types: tuple[LayerType, ...]
    rope: Rope

    @property
    def linear_key_width(self) -> int:
        return self.linear_num_key_heads * self.linear_key_head_dim

    @property
    def linear_value_width(self) -> int:
        return self.linear_num_value_heads * self.linear_value_head_dim


@dataclass(frozen=True)
class VisionConfig:
    depth: int
    hidden_size: int
    intermediate_size: int
    num_heads: int
    num_position_embeddings: int
    out_hidden_size: int
    rope_theta: float

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.num_heads


@dataclass(frozen=True)
class Config:
    text: TextConfig
    vision: VisionConfig
    document: Mapping[str, Any]


def read_config(path: Path) -> Config:
    with reading_json(path) as document:
        if (kind := document.get("model_type")) != "qwen3_5":
            raise CheckpointError(f"{path} describes a {kind!r} model; d3 models are 'qwen3_5'")
        text, vision = document["text_config"], document["vision_config"]
        _require(text, _FIXED_TEXT, path)
        _require(text["rope_parameters"], _FIXED_ROPE, path)
        _require(vision, _FIXED_VISION, path)
        return Config(_text_config(text), _vision_config(vision), document)


def _text_config(given: Mapping[str, Any]) -> TextConfig:
    # `full_attention_interval` is never read: d3-edge states one that its layers do not follow.
    layer_types = tuple(given["layer_types"])
    if unknown := set(layer_types) - {"linear_attention", "full_attention"}:
        raise ValueError(f"unknown layer types {sorted(unknown)}")
    if not layer_types or len(layer_types) != given["num_hidden_layers"]:
        raise ValueError("layer_types and num_hidden_layers disagree")
    rope = given["rope_parameters"]
    rotary_share = rope.get("partial_rotary_factor") or given["partial_rotary_factor"]
    return TextConfig(
        **_sizes(TextConfig, given),
        rms_norm_eps=float(given["rms_norm_eps"]),
        layer_types=layer_types,
        rope=Rope(
            int(given["head_dim"] * rotary_share),
            float(rope["rope_theta"]),
            tuple(map(int, rope["mrope_section"])),
        ),
    )


def _vision_config(given: Mapping[str, Any]) -> VisionConfig:
    theta = (given.get("rope_parameters") or {}).get("rope_theta", 10_000)
    config = VisionConfig(**_sizes(VisionConfig, given), rope_theta=float(theta))
    if math.isqrt(config.num_position_embeddings) ** 2 != config.num_position_embeddings:
        raise ValueError("num_position_embeddings is not a square")
    return config


def _sizes(kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
    sizes = {field.name: given[field.name] for field in fields(kind) if field.type is int}
    for name, size in sizes.items():
        if type(size) is not int or size < 1:
            raise ValueError(f"{name} is {size!r}, not a positive integer")
    return sizes


def _require(given: Mapping[str, Any], fixed: Mapping[str, object], path: Path) -> None:
    for key, value in fixed.items():
        if given.get(key, value) != value:
            raise CheckpointError(f"{path} sets {key} to {given[key]!r}; only {value!r} is known")


@dataclass(frozen=True)
class Decision:
    codes: tuple[str, ...]
    attention_mode: AttentionMode
    temperature: float = 1.0
    max_length: int | None = None
    token_ids: tuple[int, ...] | None = None  # of the codes, to check the tokenizer against


def read_decision(path: Path) -> Decision:
    with reading_json(path) as document:
        given = _DEFAULTS | document
        for key, known in _KNOWN.items():
            if given.get(key) not in known:
                raise CheckpointError(
                    f"{path} sets {key} to {given.get(key)!r}, which this release does not "
                    f"implement (it has {', '.join(map(repr, known))})"
                )
        temperature = float(given["temperature"])
        if not 0 < temperature < math.inf:
            raise ValueError(f"the temperature is {temperature}, not a positive number")
        codes, token_ids = tuple(map(str, given["codes"])), tuple(given["token_ids"])
        if not len(set(codes)) == len(codes) == len(token_ids) == MAX_OPTIONS:
            raise ValueError(f"it must list {MAX_OPTIONS} distinct codes and their token ids")
        max_length = given.get("max_length") or given.get("validated_length")
        return Decision(
            codes, given["attention_mode"], temperature, max_length and int(max_length), token_ids
        )
