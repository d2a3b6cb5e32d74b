"""Counting the floating-point operations of a request: two for each multiply-add."""

import math
from collections.abc import Container, Sequence

from ..._backends.base import Optimizations, fork_layer
from ..._checkpoints.config import AttentionMode, Config, TextConfig, VisionConfig
from ..._checkpoints.shapes import layer_shapes
from ..._host.prepared import Prepared
from ..._media.visuals import MERGE, PATCH_VALUES

PADDED_BATCH = Optimizations(share_prefix=False, pack=False, last_token=False)


def request_flops(
    config: Config,
    mode: AttentionMode,
    prepared: Prepared,
    optimizations: Optimizations,
    cached: Container[bytes] = (),
) -> int:
    """For a whole request, less the frame pairs whose digests are `cached`."""
    assert prepared.prefix is not None
    shared = prepared.prefix.state_length
    suffixes = [len(prepared.token_ids(key)) - shared for key in prepared.asked]
    pairs = {pair.digest: pair.tokens for pair in prepared.pairs}
    vision = sum(vision_flops(config.vision, n) for key, n in pairs.items() if key not in cached)
    return vision + text_flops(config.text, mode, shared, suffixes, optimizations)


def vision_flops(config: VisionConfig, tokens: int) -> int:
    """For one image or frame pair that makes `tokens` prompt tokens."""
    patches, width = MERGE * MERGE * tokens, config.hidden_size
    block = width * (4 * width + 2 * config.intermediate_size + 2 * patches)
    merged = MERGE * MERGE * width
    merger = merged * (merged + config.out_hidden_size)
    return 2 * (patches * (PATCH_VALUES * width + config.depth * block) + tokens * merger)


def text_flops(
    config: TextConfig,
    mode: AttentionMode,
    shared: int,
    suffixes: Sequence[int],
    used: Optimizations,
) -> int:
    """For prompts of `shared` tokens and then each of `suffixes`."""
    prompts = len(suffixes)
    own = sum(suffixes) if used.pack else prompts * max(suffixes)
    fork = fork_layer(config, mode) if used.share_prefix and prompts > 1 else -1
    total = 0
    for index, kind in enumerate(config.layer_types):
        sizes = {name: math.prod(shape) for name, shape in layer_shapes(config, kind).items()}
        matrices = sum(size for name, size in sizes.items() if "proj" in name)
        seen = own + shared * (1 if index <= fork else prompts)
        kept = own + shared * (1 if index < fork else prompts)
        if used.last_token and index == len(config.layer_types) - 1:
            kept = prompts
        if kind == "full_attention":
            early = sizes["self_attn.k_proj.weight"] + sizes["self_attn.v_proj.weight"]
            queries = sizes["self_attn.q_proj.weight"]
            mixing = 2 * config.num_attention_heads * config.head_dim * (shared + max(suffixes))
            total += seen * early + min(seen, kept) * queries
            total += kept * (matrices - early - queries + mixing)
        else:
            early = sum(sizes[f"linear_attn.in_proj_{part}.weight"] for part in ("qkv", "a", "b"))
            mixing = 3 * config.linear_value_width * config.linear_key_head_dim
            total += seen * (early + mixing) + kept * (matrices - early)
    return 2 * total
