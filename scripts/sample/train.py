"""Train the sample model: first its tower to find balls, then its text layers to answer."""

import argparse
import json
import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import images
import numpy as np
import prompts
import torch
from network import PATCH_EMBEDDING, Network, Tensor
from torch.nn import functional as F

from d3_apple._checkpoints import checkpoint, manifest
from d3_apple._checkpoints.catalog import SAMPLE, SAMPLE_FOLDER
from d3_apple._checkpoints.config import read_config
from d3_apple._checkpoints.layouts import CONFIG, SINGLE_FILE
from d3_apple._checkpoints.shapes import EMBEDDINGS, POSITION_TABLE
from d3_apple._checkpoints.tensors import write_tensors
from d3_apple._host.prompts.tokenizer import Tokenizer
from d3_apple._media.visuals import FramePair, Visual
from d3_apple._sample import Labels, scenes
from d3_apple._tools.architectures import Architecture
from d3_apple._tools.synthetic import CODES, train_tokenizer, write_host_files

ARCHITECTURE = Architecture(
    "dAA",
    hidden=64,
    mlp=128,
    heads=(4, 2),
    linear_heads=(1, 2),
    tower=(2, 64, 128, 2),
    head_dim=32,
    linear_head_dim=32,
    vocabulary=1,
    learned_positions=64,
)
SEED = 0
TOWER_STEPS, TEXT_STEPS = 4000, 4000
SCENES_PER_LABEL = 200
# Height, width and pairs in a step. The large ones keep the tower's attention from leaning on size.
CLOSE_UPS = [(64, 64, 48)] * 5 + [(32, 32, 64), (32, 64, 64), (96, 128, 16), (224, 288, 3)]
CROSSINGS = [(64, 96, 16), (64, 64, 24), (96, 96, 12), (96, 160, 8), (160, 224, 4), (224, 416, 2)]
PROMPTS_PER_STEP, GROUPS_PER_STEP = 36, 3
LEARNING_RATE = 4e-3
SMOOTHING = 0.004


def train_tower(network: Network, rng: random.Random, steps: int) -> Tensor:
    """Teach each vision token its ball's colour and heading. Returns the colour's probe."""
    probe, heading_probe = _head(len(scenes.COLOURS)), _head(len(scenes.HEADINGS))

    def colour_loss() -> Tensor:
        height, width, count = rng.choice(CLOSE_UPS)
        drawn = [images.close_up(rng, (height, width)) for _ in range(count)]
        features = network.see([pair for pair, _ in drawn])
        allowed = torch.from_numpy(np.stack([marks for _, marks in drawn]))
        log_probabilities = F.linear(features, probe).log_softmax(-1)
        missed = -log_probabilities.masked_fill(~allowed, -torch.inf).logsumexp(-1).mean()
        # The penalty shrinks whatever else the features hold, such as the background's colour.
        return missed + 0.01 * features.square().mean()

    def heading_loss() -> Tensor:
        height, width, count = rng.choice(CROSSINGS)
        headings = rng.choices(scenes.HEADINGS, k=count)
        clips = [images.crossing(rng, heading, (height, width), 2)[0] for heading in headings]
        features = network.see([clip.pairs[0] for clip in clips])
        # Only the tokens that show the ball: they are the ones that the text layers will read.
        weights = 1 - F.linear(features, probe).softmax(-1)[..., images.NONE].detach()
        wanted = torch.tensor([*map(scenes.HEADINGS.index, headings)])[:, None].expand_as(weights)
        missed = F.cross_entropy(F.linear(features, heading_probe).mT, wanted, reduction="none")
        return ((missed * weights).sum(1) / (weights.sum(1) + 0.1)).mean()

    heads = [probe, heading_probe]
    _descend(network, "visual", heads, lambda: colour_loss() + 0.3 * heading_loss(), steps)
    return probe.detach()


@torch.no_grad()  # type: ignore[untyped-decorator]
def look(network: Network, probe: Tensor, visual: Visual, labels: Labels) -> prompts.Seen:
    features = network.see(list(visual.pairs)).flatten(0, 1)
    striking = F.linear(features, probe).argmax(-1) != images.NONE
    blank = np.broadcast_to(np.uint8(0), visual.pairs[0].first.shape)  # only its shape is needed
    outline = replace(visual, pairs=(FramePair(blank, blank),) * len(visual.pairs))
    return prompts.Seen(outline, features.numpy(), striking.numpy(), labels)


def train_text(
    network: Network, examples: prompts.Examples, rng: random.Random, steps: int
) -> Tensor:
    """Teach the text layers to answer. Returns the readout's rows for the first few codes.

    Two more losses lay out the route to shuffled options: each option learns its code in the
    first layer, and the last token learns what the answer means before the last.
    """
    readout, code_probe = _head(len(scenes.COLOURS)), _head(len(scenes.COLOURS))
    meaning_probe = _head(len(prompts.MEANINGS))

    def group_loss(group: list[prompts.Example]) -> Tensor:
        batch = prompts.collate(group)
        final, states = network.read(batch)
        codes = prompts.padded([example.codes for example in group], -1).long()
        lessons = [
            (final, readout, torch.tensor([example.option for example in group])),
            (states[1][codes >= 0], code_probe, codes[codes >= 0]),
            (
                states[-1][torch.arange(len(group)), batch.last],
                meaning_probe,
                torch.tensor([example.meaning for example in group]),
            ),
        ]
        return sum(
            F.cross_entropy(F.linear(state, head), wanted, label_smoothing=SMOOTHING)
            for state, head, wanted in lessons
        )

    def loss() -> Tensor:
        drawn = [examples.draw(rng) for _ in range(PROMPTS_PER_STEP)]
        drawn.sort(key=lambda example: len(example.ids))  # like lengths need little padding
        size = PROMPTS_PER_STEP // GROUPS_PER_STEP
        groups = [drawn[start : start + size] for start in range(0, len(drawn), size)]
        return sum(map(group_loss, groups)) / len(groups)

    _descend(network, "language_model", [readout, code_probe, meaning_probe], loss, steps)
    return readout.detach()


def save(folder: Path, network: Network, readout: Tensor) -> None:
    weights = {name: weight.detach().numpy() for name, weight in network.weights.items()}
    layout = {name: ("BF16", weight.shape) for name, weight in weights.items()}
    write_tensors(folder / SINGLE_FILE, layout, weights.__getitem__)
    rows = F.pad(readout, (0, 0, 0, len(CODES) - len(readout))).numpy()
    write_tensors(folder / checkpoint.READOUT, {"weight": ("F32", rows.shape)}, lambda _: rows)
    files = sorted(path for path in folder.iterdir() if path.name != manifest.MANIFEST)
    listing = {
        "schema": manifest.SCHEMA,
        "model_name": SAMPLE,
        "files_sha256": {path.name: manifest.sha256(path) for path in files},
        "files_bytes": {path.name: path.stat().st_size for path in files},
    }
    (folder / manifest.MANIFEST).write_text(json.dumps(listing, indent=2) + "\n")


def _head(classes: int) -> Tensor:
    return (torch.randn(classes, ARCHITECTURE.hidden) * 0.05).requires_grad_()


def _descend(
    network: Network, part: str, heads: list[Tensor], loss: Callable[[], Tensor], steps: int
) -> None:
    """Muon for the part's matrices and Adam for the rest, warmed up and then decayed to zero."""
    own = {n: w for n, w in network.weights.items() if n.startswith(part) and n != POSITION_TABLE}
    matrices = {n: w for n, w in own.items() if w.ndim == 2 and n != EMBEDDINGS}
    rates = {PATCH_EMBEDDING: LEARNING_RATE / 20, EMBEDDINGS: LEARNING_RATE * 4}
    others = [
        {"params": [weight], "lr": rates.get(name, LEARNING_RATE)}
        for name, weight in own.items()
        if name not in matrices
    ]
    optimizers = [
        torch.optim.Muon(matrices.values(), LEARNING_RATE, 0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([*others, {"params": heads}], LEARNING_RATE, (0.9, 0.98), fused=True),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / 30, 1, 1.5 * (1 - step / steps))
        )
        for optimizer in optimizers
    ]
    losses = []
    for step in range(1, steps + 1):
        value = loss()
        value.backward()
        torch.nn.utils.clip_grad_norm_([*own.values(), *heads], 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        losses.append(value.item())
        if step % 100 == 0:
            print(f"{part} step {step}: loss {np.mean(losses[-100:]):.4f}", flush=True)


def train(folder: Path, tower_steps: int, text_steps: int, scenes_per_label: int) -> None:
    torch.manual_seed(SEED)
    write_host_files(folder, ARCHITECTURE.config(), train_tokenizer(prompts.corpus()))
    network = Network(read_config(folder / CONFIG))
    probe = train_tower(network, random.Random(SEED), tower_steps)

    rng = random.Random(SEED + 1)
    torch.manual_seed(SEED + 1)
    draws = [partial(images.whole, rng, colour) for colour in scenes.COLOURS]
    draws += [partial(images.whole_crossing, rng, heading) for heading in scenes.HEADINGS]
    seen = [look(network, probe, *draw()) for draw in draws for _ in range(scenes_per_label)]
    examples = prompts.Examples(network.config, Tokenizer(folder / checkpoint.TOKENIZER, {}), seen)
    save(folder, network, train_text(network, examples, rng, text_steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=SAMPLE_FOLDER)
    output = parser.parse_args().output
    torch.set_num_threads(1)  # the order of sums, and so the weights, depend on the threads
    torch.set_flush_denormal(True)
    train(output, TOWER_STEPS, TEXT_STEPS, SCENES_PER_LABEL)


if __name__ == "__main__":
    main()
