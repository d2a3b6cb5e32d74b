"""Graphs made as the published ones are said to be: PyTorch modules, traced by coremltools.

Run as a program, it replaces a bundle's graphs. coremltools converts from PyTorch only in a process
that imported PyTorch first, which ours avoid.
"""

import gc
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import gelu, layer_norm, linear, pad, silu, softplus

from d3_apple._backends.coreml.tools import import_coremltools

ct = import_coremltools()
CHUNK = 64


class Weights(nn.Module):
    """A checkpoint's tensors as modules. Called, one is a linear layer or a layer norm."""

    def __init__(self, tensors):
        super().__init__()
        for name in dict.fromkeys(name.partition(".")[0] for name in tensors):
            inner = {
                key.removeprefix(f"{name}."): tensor
                for key, tensor in tensors.items()
                if key.startswith(f"{name}.")
            }
            setattr(self, name, Weights(inner) if inner else nn.Parameter(tensors[name].float()))

    def __iter__(self):
        return (getattr(self, str(number)) for number in range(len(self._modules)))

    def forward(self, x):
        if self.weight.ndim == 1:
            return layer_norm(x, [len(self.weight)], self.weight, self.bias, 1e-6)
        return linear(x, self.weight, getattr(self, "bias", None))


def rms(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def norm(module, x):
    return rms(x) * (1 + module.weight)


def rotated(x, cos, sin):
    half = int(cos.shape[-1]) // 2
    low, high, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    turned = x[..., : 2 * half] * cos + torch.cat([-high, low], -1) * sin
    return torch.cat([turned, rest], -1) if int(rest.shape[-1]) else turned


def repeated(x, times):
    """Each head of `[heads, tokens, width]` so many times over."""
    heads, tokens, width = map(int, x.shape)
    return x[:, None].expand(heads, times, tokens, width).reshape(-1, tokens, width)


def attend(q, k, v, mask):
    scores = q @ k.transpose(-1, -2) * int(q.shape[-1]) ** -0.5 + mask
    return (scores.softmax(-1) @ v).permute(1, 0, 2).flatten(1)


class Text(nn.Module):
    def __init__(self, model, sizes, tokens):
        super().__init__()
        self.model, self.sizes, self.tokens = model, sizes, tokens
        self.register_buffer("so_far", torch.ones(CHUNK, CHUNK).tril())
        self.register_buffer("eye", torch.eye(CHUNK))

    def forward(self, hidden, cos, sin, key_valid, last_onehot):
        mask = (torch.ones_like(key_valid) - key_valid)[None, None] * -1e4
        for layer in self.model.layers:
            x = norm(layer.input_layernorm, hidden)
            if hasattr(layer, "linear_attn"):
                hidden = hidden + self.delta(layer.linear_attn, x)
            else:
                hidden = hidden + self.attention(layer.self_attn, x[0], cos, sin, mask)
            mlp, x = layer.mlp, norm(layer.post_attention_layernorm, hidden)
            hidden = hidden + mlp.down_proj(silu(mlp.gate_proj(x)) * mlp.up_proj(x))
        return norm(self.model.norm, last_onehot @ hidden[0])

    def heads(self, x, width):
        return x.reshape(self.tokens, -1, width).transpose(0, 1)

    def attention(self, own, x, cos, sin, mask):
        width = self.sizes.head_dim
        share = self.sizes.num_attention_heads // self.sizes.num_key_value_heads
        both = self.heads(own.q_proj(x), 2 * width)
        q = rotated(norm(own.q_norm, both[..., :width]), cos, sin)
        k = rotated(norm(own.k_norm, self.heads(own.k_proj(x), width)), cos, sin)
        v = self.heads(own.v_proj(x), width)
        gate = both[..., width:].transpose(0, 1).flatten(1).sigmoid()
        return own.o_proj(attend(q, repeated(k, share), repeated(v, share), mask) * gate)

    def delta(self, own, x):
        sizes, kernel = self.sizes, own.conv1d.weight
        mixed = pad(own.in_proj_qkv(x).transpose(1, 2), (sizes.linear_conv_kernel_dim - 1, 0))
        mixed = silu(torch.conv1d(mixed, kernel, groups=len(kernel))).transpose(1, 2)
        width, heads = sizes.linear_key_head_dim, sizes.linear_num_value_heads
        keys = width * sizes.linear_num_key_heads
        q, k = (self.heads(mixed[..., at : at + keys], width) for at in (0, keys))
        q, k = (each * torch.rsqrt((each * each).sum(-1, keepdim=True) + 1e-6) for each in (q, k))
        q, k = (repeated(each, heads * width // keys) for each in (q * width**-0.5, k))
        v = self.heads(mixed[..., 2 * keys :], sizes.linear_value_head_dim)
        rate = self.heads(own.in_proj_b(x).sigmoid(), 1)
        fading = self.heads(-own.A_log.exp() * softplus(own.in_proj_a(x) + own.dt_bias), 1)
        chunks = (t.reshape(heads, -1, CHUNK, int(t.shape[-1])) for t in (q, k, v, rate, fading))
        read = self.scan(*chunks).reshape(heads, self.tokens, -1).permute(1, 0, 2)
        gate = own.in_proj_z(x).reshape(self.tokens, heads, -1)
        return own.out_proj((own.norm.weight * rms(read) * silu(gate)).flatten(1))

    def scan(self, q, k, v, rate, fading):
        """The gated delta rule over `[heads, chunks, CHUNK, width]`."""
        earlier = self.so_far - self.eye
        faded = (self.so_far @ fading).squeeze(-1).exp()
        between = (self.so_far @ (fading * earlier)).exp() * self.so_far
        overlap = (rate * k) @ k.transpose(-1, -2) * between * earlier
        # Invert 1 + overlap in blocks that double, from those of one token.
        solved, at = self.eye, np.arange(CHUNK)
        for level in range(CHUNK.bit_length() - 1):
            joins = torch.from_numpy(np.float32((at[:, None] ^ at) >> level == 1))
            solved = solved - solved @ (overlap * joins) @ solved
        written, erased = solved @ (rate * v), solved @ (rate * k * faded.unsqueeze(-1))
        seen, kept = q @ k.transpose(-1, -2) * between, k * between[:, :, -1][..., None]
        state, reads = torch.zeros_like(k[:, 0].transpose(-1, -2) @ v[:, 0]), []
        for chunk in range(self.tokens // CHUNK):
            new = written[:, chunk] - erased[:, chunk] @ state
            reads.append(faded[:, chunk, :, None] * q[:, chunk] @ state + seen[:, chunk] @ new)
            state = state * faded[:, chunk, -1:, None] + kept[:, chunk].transpose(-1, -2) @ new
        return torch.stack(reads, 1)


class Tower(nn.Module):
    def __init__(self, model, sizes):
        super().__init__()
        self.model, self.sizes = model, sizes

    def forward(self, patches, pos_embeds, cos, sin, mask):
        embed, merger = self.model.patch_embed.proj, self.model.merger
        x = linear(patches, embed.weight.flatten(1), embed.bias) + pos_embeds
        for block in self.model.blocks:
            own, mlp = block.attn, block.mlp
            qkv = own.qkv(block.norm1(x)).reshape(len(x), 3, self.sizes.num_heads, -1)
            qkv = qkv.permute(1, 2, 0, 3)
            q, k = (rotated(qkv[part], cos, sin) for part in (0, 1))
            x = x + own.proj(attend(q, k, qkv[2], mask[0]))
            x = x + mlp.linear_fc2(gelu(mlp.linear_fc1(block.norm2(x)), approximate="tanh"))
        merged = merger.norm(x).reshape(-1, 4 * self.sizes.hidden_size)
        return merger.linear_fc2(gelu(merger.linear_fc1(merged)))


def convert(module, shapes, output, dtype):
    with torch.no_grad():
        examples = tuple(map(torch.zeros, shapes.values()))
        traced = torch.jit.trace(module.eval(), examples, check_trace=False)
    return ct.convert(
        traced,
        inputs=[ct.TensorType(name, shape, dtype=dtype) for name, shape in shapes.items()],
        outputs=[ct.TensorType(output, dtype=dtype)],
        compute_precision=ct.precision.FLOAT16 if dtype is np.float16 else ct.precision.FLOAT32,
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    )


def in_int8(graph):
    """Each learned matrix, with a scale for each row."""
    optimize = ct.optimize.coreml
    by_row = optimize.OpLinearQuantizerConfig(mode="linear_symmetric", granularity="per_channel")
    config = optimize.OptimizationConfig(op_type_configs={"linear": by_row})
    return optimize.linear_quantize_weights(graph, config)


def write_graphs(checkpoint, bundle, tokens, patches):
    model = Weights(load_file(checkpoint / "model.safetensors"))
    config = json.loads((checkpoint / "config.json").read_text())
    text, tower = (SimpleNamespace(**config[part]) for part in ("text_config", "vision_config"))
    angles = (tokens, int(text.head_dim * text.rope_parameters["partial_rotary_factor"]))
    shapes = {"hidden": (1, tokens, text.hidden_size), "cos": angles, "sin": angles}
    shapes |= {"key_valid": (tokens,), "last_onehot": (1, tokens)}
    graph = convert(Text(model.language_model, text, tokens), shapes, "final", np.float16)
    in_int8(graph).save(str(bundle / f"d3_E{tokens}.mlpackage"))
    angles = (patches, tower.hidden_size // tower.num_heads)
    shapes = {"patches": (patches, 1536), "pos_embeds": (patches, tower.hidden_size)}
    shapes |= {"cos": angles, "sin": angles, "mask": (1, 1, patches, patches)}
    graph = convert(Tower(model.visual, tower), shapes, "tokens", np.float32)
    graph.save(str(bundle / f"vision_P{patches}.mlpackage"))


if __name__ == "__main__":
    gc.freeze()  # coremltools collects often, and would search all of PyTorch each time
    write_graphs(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
