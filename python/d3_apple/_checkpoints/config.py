"""`config.json`, the architecture, and `decision_config.json`, the attention mode and readout."""

import math
import sys
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, get_args

from msgspec import Meta, Struct, convert

from .._core.errors import CheckpointError
from .._core.questions import MAX_OPTIONS, OPTION_TYPES
from .._core.targets import TARGET_TYPES
from .._media.visuals import MERGE, PATCH
from .documents import reading_json

LayerType: TypeAlias = Literal["linear_attention", "full_attention"]
AttentionMode: TypeAlias = Literal["noncausal_full_attention", "prefix_bidir", "causal"]
ATTENTION_MODES: tuple[AttentionMode, ...] = get_args(AttentionMode)
Size: TypeAlias = Annotated[int, Meta(gt=0)]
Positive: TypeAlias = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]

FORMAT_ID = "d3-code-readout-v1"
# The settings that this release implements. Another value is refused, not ignored.
_KNOWN_TEXT = {"hidden_act": ["silu"], "attention_bias": [False], "attn_output_gate": [True]}
_KNOWN_ROPE = {"rope_type": ["default"], "mrope_interleaved": [True]}
_KNOWN_VISION = {
    "hidden_act": ["gelu_pytorch_tanh"],
    "patch_size": [PATCH],
    "spatial_merge_size": [MERGE],
    "temporal_patch_size": [2],
    "in_channels": [3],
    "deepstack_visual_indexes": [[]],
}
_KNOWN_DECISION = {
    "format_version": [1],
    "prompt": ["d3"],
    "pooling": ["last"],
    "readout_dtype": ["float32", "bfloat16"],
    "attention_mode": ATTENTION_MODES,
    "prompt_layout": [None, "header-v1"],
}


@dataclass(frozen=True)
class Rope:
    """The text model's rotary positions, over the first `rotary_dim` values of each head."""

    rotary_dim: int
    theta: float
    mrope_section: tuple[int, int, int]


class _TextRope(Struct, frozen=True):
    rope_theta: Positive
    mrope_section: tuple[int, int, int]
    partial_rotary_factor: Positive | None = None


@dataclass(frozen=True)
class TextConfig:
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    num_key_value_heads: Size
    head_dim: Size
    linear_num_key_heads: Size
    linear_num_value_heads: Size
    linear_key_head_dim: Size
    linear_value_head_dim: Size
    linear_conv_kernel_dim: Size
    rms_norm_eps: float
    # `full_attention_interval` is never read: d3-edge states one that its layers do not follow.
    layer_types: tuple[LayerType, ...]
    rope_parameters: _TextRope
    partial_rotary_factor: float = field(default=0, compare=False)  # where older files have it

    def __post_init__(self) -> None:
        if len(self.layer_types) != self.num_hidden_layers:
            raise ValueError("layer_types and num_hidden_layers disagree")
        if self.rope.rotary_dim < 1:
            raise ValueError("partial_rotary_factor is missing or too small")

    @property
    def rope(self) -> Rope:
        given = self.rope_parameters
        share = given.partial_rotary_factor or self.partial_rotary_factor
        return Rope(int(self.head_dim * share), given.rope_theta, given.mrope_section)

    @property
    def linear_key_width(self) -> int:
        return self.linear_num_key_heads * self.linear_key_head_dim

    @property
    def linear_value_width(self) -> int:
        return self.linear_num_value_heads * self.linear_value_head_dim


class _VisionRope(Struct, frozen=True):
    rope_theta: Positive = 10_000.0


@dataclass(frozen=True)
class VisionConfig:
    depth: Size
    hidden_size: Size
    intermediate_size: Size
    num_heads: Size
    num_position_embeddings: Size
    out_hidden_size: Size
    rope_parameters: _VisionRope | None = field(default_factory=_VisionRope)

    def __post_init__(self) -> None:
        if math.isqrt(self.num_position_embeddings) ** 2 != self.num_position_embeddings:
            raise ValueError("num_position_embeddings is not a square")

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.num_heads

    @property
    def rope_theta(self) -> float:
        return (self.rope_parameters or _VisionRope()).rope_theta


class Config(Struct, frozen=True, rename={"text": "text_config", "vision": "vision_config"}):
    text: TextConfig
    vision: VisionConfig
    document: Mapping[str, Any]


class TemperatureTable(Struct, frozen=True, forbid_unknown_fields=True):
    """A temperature for requests of up to each number of questions, and one for any more."""

    max_questions: tuple[Size, ...]
    temperature: tuple[Positive, ...]

    def __post_init__(self) -> None:
        bounds = list(self.max_questions)
        if bounds != sorted(set(bounds)) or len(self.temperature) != len(bounds) + 1:
            raise ValueError("max_questions must rise, and be one shorter than temperature")


class SystemOne(Struct, frozen=True):
    """What a model can do beyond choice, noul and score. Abilities that we lack are left unused."""

    question_types: tuple[str, ...] = ()
    image_placements: tuple[str, ...] = ()  # the fields of a question that may hold an image
    track_rates: tuple[Size, ...] = (1, 2)
    box_calibration: tuple[tuple[Share, Share], ...] = ()
    box_video_max_seconds: Positive = 60

    def __post_init__(self) -> None:
        if list(self.box_calibration) != sorted(self.box_calibration, key=lambda knot: knot[0]):
            raise ValueError("box_calibration is out of order")


@dataclass(frozen=True)
class Decision:
    codes: tuple[str, ...]
    attention_mode: AttentionMode = "causal"
    temperature: Positive = 1.0
    max_length: Size | None = None
    token_ids: tuple[int, ...] = ()  # of the codes, to check the tokenizer against
    prompt_layout: Literal["header-v1"] | None = None
    temperature_by_questions: TemperatureTable | None = None
    systemone: SystemOne = field(default_factory=SystemOne)

    def __post_init__(self) -> None:
        if not len(set(self.codes)) == len(self.codes) == MAX_OPTIONS:
            raise ValueError(f"it must list {MAX_OPTIONS} distinct codes")

    @property
    def question_types(self) -> tuple[str, ...]:
        listed = self.systemone.question_types
        return (*OPTION_TYPES, *(kind for kind in TARGET_TYPES if kind in listed))

    @property
    def joint_settings(self) -> list[str]:
        """Those by which an answer depends on the other questions of its request."""
        names = ("prompt_layout", "temperature_by_questions")
        return [name for name in names if getattr(self, name) is not None]

    def temperature_for(self, questions: int) -> float:
        if (table := self.temperature_by_questions) is None:
            return self.temperature
        return table.temperature[bisect_left(table.max_questions, questions)]


def read_config(path: Path) -> Config:
    with reading_json(path) as document:
        if (kind := document.get("model_type")) != "qwen3_5":
            raise CheckpointError(f"{path} describes a {kind!r} model; d3 models are 'qwen3_5'")
        config = convert(document | {"document": document}, Config)
        _require(document["text_config"], _KNOWN_TEXT, path)
        _require(document["text_config"]["rope_parameters"], _KNOWN_ROPE, path)
        _require(document["vision_config"], _KNOWN_VISION, path)
        return config


def read_decision(path: Path) -> Decision:
    with reading_json(path) as document:
        found = document.get("format_id")
        if found != FORMAT_ID and (found, document.get("prompt")) != (None, "d3"):
            has = "no format_id" if found is None else f"the format_id {found!r}"
            raise CheckpointError(
                f"{path} has {has}, and d3's is {FORMAT_ID!r}; others, such as pplx-decider, have "
                "the same files and another prompt, so use a model that d3 models lists"
            )
        required = dict.fromkeys(("format_version", "prompt", "pooling"))
        _require(required | document, _KNOWN_DECISION, path)
        max_length = document.get("max_length") or document.get("validated_length") or None
        abilities = (document.get("systemone") or {}).items()
        systemone = {key: value for key, value in abilities if value is not None}
        filled = {"max_length": max_length, "systemone": systemone}
        decision = convert(document | filled, Decision, strict=False)
        if len(decision.token_ids) != MAX_OPTIONS:
            raise ValueError("token_ids must have one id for each code")
        return decision


def _require(given: Mapping[str, Any], known: Mapping[str, Any], path: Path) -> None:
    for key, values in known.items():
        if key in given and given[key] not in values:
            raise CheckpointError(
                f"{path} sets {key} to {given[key]!r}, which this release does not "
                f"implement (it has {', '.join(map(repr, values))})"
            )
