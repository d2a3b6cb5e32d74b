"""The name and shape of every backbone tensor, as Transformers' `Qwen3_5Model` saves them."""

import math
from typing import TypeAlias

from .._media.visuals import MERGE, PATCH
from .config import Config, LayerType, TextConfig, VisionConfig

Shapes: TypeAlias = dict[str, tuple[int, ...]]

EMBEDDINGS = "language_model.embed_tokens.weight"
POSITION_TABLE = "visual.pos_embed.weight"
PATCH_KERNEL = "visual.patch_embed.proj.weight"
# Transformers' prefixes, and what mlx-vlm turns them into.
MLX_PREFIXES = {"language_model.": "language_model.model.", "visual.": "vision_tower."}


def backbone_shapes(config: Config) -> Shapes:
    return _within("language_model", _text(config.text)) | _within("visual", _tower(config.vision))


def parameter_count(config: Config) -> int:
    return sum(map(math.prod, backbone_shapes(config).values()))


def transformers_name(stored: str) -> str:
    for ours, theirs in MLX_PREFIXES.items():
        if stored.startswith(theirs):
            return ours + stored.removeprefix(theirs)
    return stored.removeprefix("model.")


def is_offset_norm(name: str) -> bool:
    """Whether a checkpoint stores this norm's scale minus one."""
    in_text_model = name.startswith("language_model.")
    return in_text_model and name.endswith("norm.weight") and ".linear_attn." not in name


def is_projection(name: str, shape: tuple[int, ...]) -> bool:
    """Whether this is one of the text model's large matrices, which are worth quantising."""
    # These set the decay and the write strength of each head: tiny, and sensitive to rounding.
    is_gate = name.endswith(("in_proj_a.weight", "in_proj_b.weight"))
    return name.startswith("language_model.layers.") and len(shape) == 2 and not is_gate


def _text(config: TextConfig) -> Shapes:
    shapes: Shapes = {
        "embed_tokens.weight": (config.vocab_size, config.hidden_size),
        "norm.weight": (config.hidden_size,),
    }
    for index, kind in enumerate(config.layer_types):
        shapes |= _within(f"layers.{index}", layer_shapes(config, kind))
    return shapes


def layer_shapes(config: TextConfig, kind: LayerType) -> Shapes:
    hidden, wide = config.hidden_size, config.intermediate_size
    shapes: Shapes = {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        "mlp.gate_proj.weight": (wide, hidden),
        "mlp.up_proj.weight": (wide, hidden),
        "mlp.down_proj.weight": (hidden, wide),
    }
    if kind == "full_attention":
        return shapes | _within("self_attn", _attention(config))
    return shapes | _within("linear_attn", _delta_net(config))


def _attention(config: TextConfig) -> Shapes:
    hidden, head = config.hidden_size, config.head_dim
    queries, keys = config.num_attention_heads * head, config.num_key_value_heads * head
    return {
        "q_proj.weight": (2 * queries, hidden),
        "k_proj.weight": (keys, hidden),
        "v_proj.weight": (keys, hidden),
        "o_proj.weight": (hidden, queries),
        "q_norm.weight": (head,),
        "k_norm.weight": (head,),
    }


def _delta_net(config: TextConfig) -> Shapes:
    hidden, heads = config.hidden_size, config.linear_num_value_heads
    channels = 2 * config.linear_key_width + config.linear_value_width
    return {
        "in_proj_qkv.weight": (channels, hidden),
        "in_proj_z.weight": (config.linear_value_width, hidden),
        "in_proj_a.weight": (heads, hidden),
        "in_proj_b.weight": (heads, hidden),
        "conv1d.weight": (channels, 1, config.linear_conv_kernel_dim),
        "A_log": (heads,),
        "dt_bias": (heads,),
        "norm.weight": (config.linear_value_head_dim,),
        "out_proj.weight": (hidden, config.linear_value_width),
    }


def _tower(config: VisionConfig) -> Shapes:
    width, wide = config.hidden_size, config.intermediate_size
    merged = MERGE * MERGE * width
    modules: Shapes = {
        "patch_embed.proj": (width, 3, 2, PATCH, PATCH),
        "merger.norm": (width,),
        "merger.linear_fc1": (merged, merged),
        "merger.linear_fc2": (config.out_hidden_size, merged),
    }
    block: Shapes = {
        "norm1": (width,),
        "norm2": (width,),
        "attn.qkv": (3 * width, width),
        "attn.proj": (width, width),
        "mlp.linear_fc1": (wide, width),
        "mlp.linear_fc2": (width, wide),
    }
    for index in range(config.depth):
        modules |= _within(f"blocks.{index}", block)
    shapes: Shapes = {"pos_embed.weight": (config.num_position_embeddings, width)}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def _within(module: str, shapes: Shapes) -> Shapes:
    return {f"{module}.{name}": shape for name, shape in shapes.items()}
