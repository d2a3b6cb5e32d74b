"""Writing a whole bundle: tables, graphs and config, then a check of the saved files."""

import gc
import math
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from d3_apple._backends.coreml.backend import CoreMLBackend
from d3_apple._backends.coreml.sim import Simulator
from d3_apple._backends.memory import physical_memory
from d3_apple._checkpoints import coreml_bundle as layout
from d3_apple._checkpoints import shapes
from d3_apple._checkpoints.checkpoint import TOKENIZER, Checkpoint
from d3_apple._checkpoints.coreml_bundle import BUNDLE_FILES, is_bundle
from d3_apple._checkpoints.layouts import CONFIG
from d3_apple._core.errors import BackendError, CheckpointError
from d3_apple._core.types import Ints
from d3_apple._host.prompts.tokenizer import Tokenizer

from ..output import BundleKind, new_bundle
from .describe import describe, write_config
from .graph import require_writer
from .look import save_look_graph
from .needs import needs_of
from .plan import BYTES_A_WEIGHT, Plan
from .rounding import RoundedWeights, quantize, require_in_range
from .text import save_text_graph
from .vision import save_vision_graph

_ROWS_AT_ONCE = 4096

_KIND = BundleKind("a Core ML bundle", is_bundle, BUNDLE_FILES)


def write_bundle(
    checkpoint: Checkpoint,
    output: Path,
    plan: Plan,
    progress: Callable[[str], None] = lambda step: None,
) -> Path:
    """`progress` is told of each step as it starts."""
    mode, config = checkpoint.parts.decision.attention_mode, checkpoint.config
    if mode not in layout.BUNDLE_MODES:
        raise CheckpointError(
            f"{checkpoint.parts.name} uses the attention mode {mode!r}, which a Core ML bundle "
            "cannot express; run it with --backend mlx"
        )
    if settings := checkpoint.parts.decision.joint_settings:
        raise CheckpointError(
            f"{checkpoint.parts.name} sets {' and '.join(settings)}, which a Core ML bundle cannot "
            "express; run it with --backend mlx"
        )
    require_writer()
    parts, causal = checkpoint.parts, mode == "causal"
    tokenizer = Tokenizer(parts.tokenizer_path, parts.added_tokens)
    if tokenizer.size > parts.vocab_size:
        raise CheckpointError(
            f"{parts.tokenizer_path} has more tokens than the model; use the model's own"
        )
    needs = needs_of(parts, tokenizer, plan) if plan.rules else None
    token_ids = needs.token_ids if needs else np.arange(parts.vocab_size, dtype=np.int32)
    text_buckets = (needs.look.tokens,) if needs else plan.text_buckets
    graph_bytes, bundle_bytes = _estimate_sizes(checkpoint, plan, len(token_ids))
    if graph_bytes > (memory := physical_memory()):
        raise BackendError(
            f"converting {checkpoint.parts.name} to {plan.weights} needs at least "
            f"{graph_bytes / 1e9:.1f} GB of memory and this machine has {memory / 1e9:.1f} GB; "
            "convert it on another, which may run Linux"
        )
    total, done = len(text_buckets) + len(plan.vision_buckets) + 3, 0

    def start(step: str) -> None:
        nonlocal done
        done += 1
        progress(f"[{done}/{total}] {step}")

    with new_bundle(_KIND, output, bundle_bytes) as folder:

        def package(kind: layout.GraphKind, bucket: int) -> Path:
            gc.collect()  # a MIL program is all cycles, and the last one holds its weights
            path = folder / f"{layout.graph_name(kind, bucket)}{layout.PACKAGE}"
            start(f"writing {path.name}")
            return path

        start("writing the tables")
        _write_embeddings(checkpoint, folder, token_ids, plan.compact)
        _write_tables(checkpoint, folder)
        start("recording the reference")
        weights = RoundedWeights(checkpoint.weights, plan.weights)
        description = describe(checkpoint, tokenizer, plan, needs, weights)
        for bucket in text_buckets:
            if needs:
                path = package("look", bucket)
                save_look_graph(path, config.text, weights, needs.look, causal=causal)
            else:
                path = package("text", bucket)
                save_text_graph(path, config.text, weights, bucket, causal=causal)
        weights = RoundedWeights(checkpoint.weights, "fp32", halved=plan.compact)
        for bucket in plan.vision_buckets:
            save_vision_graph(package("vision", bucket), config.vision, weights, bucket)
        del weights
        start("checking the saved files")
        write_config(folder, description)
        _check(folder)
    return output


def _estimate_sizes(checkpoint: Checkpoint, plan: Plan, rows: int) -> tuple[int, int]:
    """The bytes of a text graph, which is held whole while it is written, and of the bundle."""
    counts = {name: math.prod(shape) for name, shape in checkpoint.weights.shapes.items()}
    table = counts.pop(shapes.EMBEDDINGS) // checkpoint.parts.vocab_size * rows
    tower = sum(count for name, count in counts.items() if name.startswith("visual."))
    text = (sum(counts.values()) - tower) * BYTES_A_WEIGHT[plan.weights]
    others = (2 * table + 4 * tower * len(plan.vision_buckets)) // (2 if plan.compact else 1)
    return text, text * max(1, len(plan.text_buckets)) + others


def _write_embeddings(checkpoint: Checkpoint, folder: Path, ids: Ints, compact: bool) -> None:
    scales = []
    with (folder / (layout.INT8_TABLE if compact else layout.EMBEDDING_TABLE)).open("wb") as file:
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            rows = checkpoint.weights.rows(shapes.EMBEDDINGS, ids[start : start + _ROWS_AT_ONCE])
            require_in_range(shapes.EMBEDDINGS, rows, np.float16)
            if compact:
                stored = quantize(rows)
                file.write(stored.integers.data)
                scales.append(stored.scales)
            else:
                file.write(rows.astype("<f2").data)
    if compact:
        (folder / layout.SCALE_TABLE).write_bytes(np.concatenate(scales).astype("<f2").tobytes())


def _write_tables(checkpoint: Checkpoint, folder: Path) -> None:
    for name, table in {
        layout.POSITION_TABLE: checkpoint.weights[shapes.POSITION_TABLE],
        layout.READOUT_TABLE: checkpoint.parts.readout,
    }.items():
        (folder / name).write_bytes(table.astype("<f4").tobytes())
    shutil.copyfile(checkpoint.parts.tokenizer_path, folder / TOKENIZER)
    shutil.copyfile(checkpoint.folder / CONFIG, folder / CONFIG)


def _check(folder: Path) -> None:
    """Run the smallest graph of each kind, which finds weights that overflow float16 while there is
    still nothing to ship. The other graphs hold the same weights."""
    bundle = layout.open_bundle(folder)
    backend = CoreMLBackend("coreml-sim", bundle, Simulator())
    try:
        for kind, buckets in bundle.buckets.items():
            backend.check(kind, buckets[0])
    except BackendError as error:
        reason = str(error).removeprefix(f"{bundle.folder}/")
        reason = reason.replace(layout.REMAKE, "try --weights fp32")
        raise BackendError(f"no bundle was written, because {reason}") from None
    finally:
        backend.close()
