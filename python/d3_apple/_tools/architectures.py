"""`config.json` documents for the published sizes, and for a tiny model with all their quirks."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Architecture:
    layers: str  # one letter a layer: "d" for the delta rule, "A" for attention
    hidden: int
    mlp: int
    heads: tuple[int, int]  # query, and key-value
    linear_heads: tuple[int, int]  # key, and value
    tower: tuple[int, int, int, int]  # depth, width, MLP width and heads
    head_dim: int = 256
    linear_head_dim: int = 128
    vocabulary: int = 248_320
    learned_positions: int = 2304
    rope_theta: int = 10_000_000

    def config(self) -> dict[str, Any]:
        depth, width, wide, heads = self.tower
        frequencies = self.head_dim // 8
        return {
            "architectures": ["Qwen3_5Model"],
            "model_type": "qwen3_5",
            "dtype": "bfloat16",
            "tie_word_embeddings": True,
            "text_config": {
                "model_type": "qwen3_5_text",
                "vocab_size": self.vocabulary,
                "hidden_size": self.hidden,
                "intermediate_size": self.mlp,
                "hidden_act": "silu",
                "num_hidden_layers": len(self.layers),
                "layer_types": [
                    "full_attention" if letter == "A" else "linear_attention"
                    for letter in self.layers
                ],
                "num_attention_heads": self.heads[0],
                "num_key_value_heads": self.heads[1],
                "head_dim": self.head_dim,
                "linear_num_key_heads": self.linear_heads[0],
                "linear_num_value_heads": self.linear_heads[1],
                "linear_key_head_dim": self.linear_head_dim,
                "linear_value_head_dim": self.linear_head_dim,
                "linear_conv_kernel_dim": 4,
                "rms_norm_eps": 1e-6,
                "max_position_embeddings": 262_144,
                "tie_word_embeddings": True,
                "rope_parameters": {
                    "rope_type": "default",
                    "rope_theta": self.rope_theta,
                    "partial_rotary_factor": 0.25,
                    "mrope_interleaved": True,
                    "mrope_section": [len(range(axis, frequencies, 3)) for axis in range(3)],
                },
            },
            "vision_config": {
                "model_type": "qwen3_5_vision",
                "depth": depth,
                "hidden_size": width,
                "intermediate_size": wide,
                "num_heads": heads,
                "out_hidden_size": self.hidden,
                "num_position_embeddings": self.learned_positions,
                "hidden_act": "gelu_pytorch_tanh",
                "in_channels": 3,
                "patch_size": 16,
                "spatial_merge_size": 2,
                "temporal_patch_size": 2,
                "deepstack_visual_indexes": [],
                "rope_parameters": {"rope_type": "axial", "rope_theta": 10_000.0},
            },
        }


PUBLISHED = {
    "d3-edge": Architecture("ddAddAddAAAA", 1024, 3584, (8, 2), (16, 16), (12, 768, 3072, 12)),
    "d3-lite": Architecture("dddA" * 6, 1024, 3584, (8, 2), (16, 16), (12, 768, 3072, 12)),
    "d3-nano": Architecture("dddA" * 6, 2048, 6144, (8, 2), (16, 16), (24, 1024, 4096, 16)),
    "d3-mini": Architecture("dddA" * 8, 2560, 9216, (16, 4), (16, 32), (24, 1024, 4096, 16)),
    "d3-flash": Architecture("dddA" * 8, 4096, 12288, (16, 4), (16, 32), (27, 1152, 4304, 16)),
    "d3": Architecture("dddA" * 16, 5120, 17408, (24, 4), (16, 48), (27, 1152, 4304, 16)),
}
PUBLISHED |= dict.fromkeys(("d3-turbo", "d3-ultra"), PUBLISHED["d3"])

# Irregular layers, shared key heads and more value heads than key heads.
TINY = Architecture(
    "dAdAA",
    hidden=64,
    mlp=128,
    heads=(4, 2),
    linear_heads=(2, 4),
    tower=(2, 32, 64, 2),
    head_dim=32,
    linear_head_dim=16,
    vocabulary=1,
    learned_positions=64,
    rope_theta=100,  # with four frequencies, the usual one would hardly turn for rows and columns
)
