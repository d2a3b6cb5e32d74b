"""The peak memory of `d3 convert mlx --bits N`, and of loading its bundle as Metal would.

Each step runs in a fresh process, on random weights of a published size, and may take 1.5 times
the bundle's size plus 1 GB. Without a Mac, loading takes Metal's path on the CPU.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from functools import partial
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import d3_apple
from d3_apple._backends import memory
from d3_apple._checkpoints.catalog import CONVERTED_BITS
from d3_apple._checkpoints.checkpoint import READOUT
from d3_apple._cli import convert
from d3_apple._tools.architectures import PUBLISHED
from d3_apple._tools.bench.variant import peak_memory
from d3_apple._tools.compare import movement
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint


def write_source(size: str, folder: Path) -> None:
    """Its tokenizer knows the check's words, so that prompts are as short as a real model's."""
    cases = movement.movement_cases()
    words = [json.dumps([case.state, case.questions]).replace('"', "") for case in cases]
    write_random_checkpoint(folder, PUBLISHED[size].config(), tokenizer=train_tokenizer(words))


def run_converter(source: Path, bundle: Path, bits: int, check: str | None) -> None:
    cases = movement.movement_cases()
    if check == "short":
        video = cases[-1]
        cases = [replace(video, questions={"present": video.questions["present"]})]
    with (
        patch.object(movement, "movement_cases", lambda: cases),
        redirect_stdout(StringIO()) as out,
    ):
        convert.mlx(str(source), bundle, bits, no_check=check is None, json=True)
    if check and not json.loads(out.getvalue())["moved"]:
        sys.exit("the check did not run")


def load_as_metal(bundle: Path) -> None:
    """The vision tower too, which a model reads at its first image."""
    from d3_apple._backends.mlx import device
    from d3_apple._backends.mlx.backend import MLXBackend, TunedNetwork
    from d3_apple._backends.mlx.thread import on_mlx_thread
    from d3_apple._host.local import LocalModel

    with ExitStack() as stack:
        if not isinstance(device.current(), device.Metal):
            usable = patch.object(device.Metal, "usable_memory", lambda _: memory.physical_memory())
            stack.enter_context(usable)
            stack.enter_context(patch.object(device, "current", device.Metal))
        model = stack.enter_context(d3_apple.load(bundle))
        assert isinstance(model, LocalModel)
        assert isinstance(model.engine, MLXBackend)
        assert isinstance(model.engine.network, TunedNetwork)
        on_mlx_thread(model.engine.network.tower)


def measured(step: Callable[[], None]) -> tuple[float, float]:
    step()
    return peak_memory() / 1e9, time.process_time()


def in_fresh_process(step: Callable[[], None]) -> tuple[float, float]:
    """Its peak GB, and its CPU seconds."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measured, step).result()


def gigabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e9


def run(size: str, bits: int, check: str, folder: Path) -> bool:
    source, bundle = folder / size, folder / f"{size}-{bits}bit"
    if not (source / READOUT).exists():  # which is written last
        in_fresh_process(partial(write_source, size, source))
    converter = partial(run_converter, source, bundle, bits)
    steps = {
        "convert, --no-check": partial(converter, None),
        f"convert, with the {check} check": partial(converter, check),
        "load on Metal's path": partial(load_as_metal, bundle),
    }
    results = {name: in_fresh_process(step) for name, step in steps.items()}
    bound = 1.5 * gigabytes(bundle) + 1
    print(f"{size}: {gigabytes(source):.2f} GB, and {gigabytes(bundle):.2f} GB in {bits} bits")
    print(f"{f'at most {bound:.2f} GB':<32}{'peak GB':>8}{'CPU s':>8}")
    for name, (peak, seconds) in results.items():
        print(f"{name:<32}{peak:>8.2f}{seconds:>8.0f}{'' if peak <= bound else '  MISSED'}")
    return all(peak <= bound for peak, _ in results.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", default="d3-mini", choices=PUBLISHED)
    parser.add_argument("--bits", type=int, default=4, choices=CONVERTED_BITS)
    parser.add_argument(
        "--check",
        default="full",
        choices=("full", "short"),
        help="short asks one question about one video, for a slow CPU",
    )
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="work here, reusing and keeping the checkpoint"
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        within = run(given.size, given.bits, given.check, given.keep or Path(scratch))
    sys.exit(not within)


if __name__ == "__main__":
    main()
