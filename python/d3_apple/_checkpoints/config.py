"""`config.json`: the architecture of a model of any size. Field names are the file's own."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeAlias

from .._core.errors import CheckpointError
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
