"""Other people's layouts, written from their descriptions with none of the product's code.

Each writer rewrites a copy of a checkpoint, and returns what its weights now amount to, under
Transformers' names and conventions.
"""

import json
import shutil

import mlx.core as mx
import numpy as np

from .editing import editing_json
from .oracle import Oracle

WEIGHTS = "model.safetensors"
NORMS = ("layernorm.weight", "q_norm.weight", "k_norm.weight", "language_model.norm.weight")
GATES = ("in_proj_a.weight", "in_proj_b.weight")


def oracle_of(source, tensors, folder):
    """Transformers, on a float32 checkpoint of these tensors."""
    shutil.copytree(source, folder)
    wide = {name: tensor.astype(mx.float32) for name, tensor in tensors.items()}
    mx.save_safetensors(str(folder / WEIGHTS), wide, {"format": "pt"})
    return Oracle(folder)


def community(folder):
    """As its two largest, whose listed sizes hold a float32 head beside untied embeddings."""
    tensors = _take(folder)
    head = mx.ones(tensors["language_model.embed_tokens.weight"].shape)
    stored = _as_mlx_vlm(tensors) | {"language_model.lm_head.weight": head}
    _save(folder / "weights.safetensors", stored)
    with editing_json(folder / "config.json") as config:
        config["tie_word_embeddings"] = config["text_config"]["tie_word_embeddings"] = False
    (folder / "d3_mlx.py").write_text("raise SystemExit('this must never run')\n")
    return tensors


def mlx_vlm(folder, *, indexed=False):
    """The 1 is added in the stored type. Only its command, not its `sanitize`, writes an index."""
    stored, meant = _add_one(_take(folder))
    _save(folder / WEIGHTS, stored := _as_mlx_vlm(stored))
    if indexed:
        _index(folder, dict.fromkeys(stored, WEIGHTS))
    return meant


def mlx_decision(folder, bits=4, group=64, widths=lambda name: {}):
    """`widths(name)` gives a matrix its own `bits` and `group_size`, or None to leave it be."""
    stored, meant = _add_one(_take(folder))
    usual = {"group_size": group, "bits": bits, "mode": "affine"}
    declared, text, tower = dict(usual), {}, {}
    for name, tensor in stored.items():
        if name.startswith("visual."):
            tower[f"model.{name}"] = tensor.flatten(1) if tensor.ndim == 5 else tensor
            continue
        [(renamed, text[renamed])] = _as_mlx_vlm({name: tensor}).items()
        own = widths(name)
        if not bits or own is None or tensor.ndim != 2 or tensor.shape[1] % group:
            continue
        module = renamed.removesuffix(".weight")
        if own:
            declared[module] = usual | own
        parts = mx.quantize(tensor, **usual | own)
        text[renamed], text[f"{module}.scales"], text[f"{module}.biases"] = parts
        wide = (part.astype(mx.float32) for part in parts[1:])
        meant[name] = mx.dequantize(parts[0], *wide, **usual | own)
    files = {"model-00001-of-00001.safetensors": text, "model-vision.safetensors": tower}
    for file, tensors in files.items():
        _save(folder / file, tensors)
    _index(folder, {name: file for file, tensors in files.items() for name in tensors})
    if bits:
        with editing_json(folder / "config.json") as config:
            config["quantization"] = declared
    (folder / "mlx_decision.json").write_text('{"family": "d3", "format": 1}')
    (folder / "tokenizer_config.json").unlink(missing_ok=True)
    return meant


def int4(folder, group=32, *, symmetric=False):
    stored = _take(folder)
    meant = dict(stored)
    for name, tensor in meant.items():
        is_projection = name.startswith("language_model.layers.") and tensor.ndim == 2
        if is_projection and not name.endswith(GATES) and tensor.shape[1] % group == 0:
            parts, meant[name] = pack_int4(stored.pop(name), group, symmetric=symmetric)
            stored |= {f"{name}_{part}": values for part, values in parts.items()}
    _save(folder / WEIGHTS, stored)
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": group}
    weights |= {"symmetric": symmetric, "dynamic": False, "actorder": None}
    with editing_json(folder / "config.json") as config:
        config["quantization_config"] = {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        }
    return meant


def pack_int4(matrix, group, *, symmetric):
    """A matrix's tensors in compressed-tensors' format, and the values that they stand for."""
    groups = np.array(matrix.astype(mx.float32)).reshape(len(matrix), -1, group)
    low, high = groups.min(-1), groups.max(-1)
    span = 2 * np.maximum(-low, high) if symmetric else high - low
    scales = mx.array(span / 15).astype(mx.bfloat16)
    step = np.array(scales.astype(mx.float32))
    zeros = np.full_like(step, 8) if symmetric else np.clip(np.round(-low / step), 0, 15)
    integers = np.clip(np.round(groups / step[..., None]) + zeros[..., None], 0, 15)
    parts = {
        "packed": mx.array(_words(integers.reshape(matrix.shape))),
        "scale": scales,
        "shape": mx.array(matrix.shape, mx.int64),
    }
    if not symmetric:
        parts["zero_point"] = mx.array(_words(np.pad(zeros.T, [(0, 0), (0, -len(zeros) % 8)])).T)
    return parts, mx.array((integers - zeros[..., None]) * step[..., None]).reshape(matrix.shape)


def within_coreml_bundle(folder):
    """Make `folder` a published Core ML bundle without its graphs, with the weights in `mlx/`."""
    meant = mlx_vlm(folder)
    (folder / "mlx").mkdir()
    for name in (WEIGHTS, "config.json"):
        (folder / name).rename(folder / "mlx" / name)
    text = json.loads((folder / "mlx/config.json").read_text())["text_config"]
    config = {key: text[key] for key in ("hidden_size", "vocab_size")}
    config |= {"model_name": "d3-edge", "text_buckets": [256], "vision_buckets": [320]}
    config["codes"] = json.loads((folder / "decision_config.json").read_text())["codes"]
    (folder / "coreml_config.json").write_text(json.dumps(config))
    np.array(mx.load(str(folder / "readout.safetensors"))["weight"]).tofile(folder / "readout.f32")
    for name in ("decision_config.json", "readout.safetensors"):
        (folder / name).unlink()
    return meant


def _words(integers):
    """Eight to a word, lowest bits first."""
    eights = integers.astype(np.uint32).reshape(len(integers), -1, 8)
    return sum(eights[..., place] << 4 * place for place in range(8)).view(np.int32)


def _take(folder):
    tensors = mx.load(str(folder / WEIGHTS))
    mx.eval(tensors)
    (folder / WEIGHTS).unlink()
    return tensors


def _save(path, tensors):
    mx.save_safetensors(str(path), {n: mx.contiguous(t) for n, t in tensors.items()})


def _index(folder, homes):
    index = {"metadata": {"total_size": 1}, "weight_map": homes}
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps(index))


def _add_one(tensors):
    """As stored, and as Transformers would need them to compute the same."""
    whole = {name: tensor + 1 for name, tensor in tensors.items() if name.endswith(NORMS)}
    return tensors | whole, tensors | {name: t.astype(mx.float32) - 1 for name, t in whole.items()}


def _as_mlx_vlm(tensors):
    def rename(name):
        text = name.replace("language_model.", "language_model.model.")
        return text.replace("visual.", "vision_tower.")

    return {rename(n): mx.moveaxis(t, 1, -1) if t.ndim > 2 else t for n, t in tensors.items()}
