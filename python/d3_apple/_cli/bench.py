"""`d3 bench`: how fast a model runs here, alone or against other ways of running it."""

import importlib.util
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from .._backends.registry import BACKENDS, backend_for
from .._checkpoints.catalog import DEFAULT_MODEL
from .._core.errors import BackendError
from .._core.scratch import temporary_folder
from .._tools.bench.results import ON_HOST, Variant
from .options import Json, Revision
from .terminal import complain, print_json, printable

_BASELINES = ("mlx-vlm", "torch-float32", "torch-bfloat16")
_SWITCHES = {  # what --without calls each optimization
    "share-beginning": "share_prefix",
    "pack": "pack",
    "last-token": "last_token",
    "kernels": "kernels",
    "fused-attention": "fused_attention",
    "wire-memory": "wire_memory",
    "pair-cache": "pair_cache",
    "lazy-looks": "lazy_looks",
}
_PACKAGES = ("d3-apple", "mlx", "mlx-vlm", "coremltools", "torch", "transformers")


def bench(
    workloads: Annotated[
        list[str] | None,
        Argument(
            help="Of text, questions, options, picture, look, sliding-look, watch, watch-hold-3 "
            "and video; or all."
        ),
    ] = None,
    model: Annotated[
        str, Option("--model", "-m", help="A short name, a Hub id, a folder, or 'sample'.")
    ] = DEFAULT_MODEL,
    backend: Annotated[str | None, Option(help=f"{', '.join(BACKENDS)}.")] = None,
    against: Annotated[
        list[str] | None, Option(help=f"Also run a baseline: {', '.join(_BASELINES)}, or all.")
    ] = None,
    without: Annotated[
        list[str] | None,
        Option(help=f"Also run with one optimization off: {', '.join(_SWITCHES)}, or all in turn."),
    ] = None,
    random_weights: Annotated[
        bool, Option("--random-weights", help="Download nothing: use random weights of that size.")
    ] = False,
    attention_mode: Annotated[
        str | None, Option(help="With random weights: prefix_bidir or causal.")
    ] = None,
    runs: Annotated[int, Option(min=1, help="Timed runs of each workload.")] = 20,
    seconds: Annotated[
        float, Option(min=0, help="Fewer runs if a variant would take longer than this.")
    ] = 30,
    max_pixels: Annotated[int | None, Option(help="The most pixels of an image or frame.")] = None,
    revision: Revision = None,
    dtype: Annotated[str | None, Option(help="On MLX: bfloat16, float16 or float32.")] = None,
    compute_units: Annotated[str | None, Option(help="Where Core ML may run.")] = None,
    chart: Annotated[Path | None, Option(help="Also draw the medians in this PNG or SVG.")] = None,
    json: Json = False,
) -> None:
    """Time workloads on this machine, and print a report that is ready to paste."""
    from .._tools.bench import report, rounds, under_test
    from .._tools.bench.workloads import WORKLOADS
    from .._tools.machine import describe_machine, installed_versions

    chosen = _choose(workloads or ["all"], WORKLOADS, "WORKLOADS")
    baselines = _choose(against, _BASELINES, "--against")
    switches = _switches(without or [], backend)
    if chart and chart.suffix not in (".png", ".svg"):
        raise BadParameter("name a .png or .svg file", param_hint="--chart")
    _require("--chart", ["matplotlib"] if chart else [], "'d3-apple[eval]'")
    _require("mlx-vlm", ["mlx_vlm"] if "mlx-vlm" in baselines else [], "'d3-apple[mlx-vlm]'")
    if any(name.startswith("torch") for name in baselines):
        _require("the PyTorch baseline", ["torch", "transformers"], "torch transformers")

    with temporary_folder() as folder:
        found = under_test.find(model, revision, random_weights, attention_mode, folder, complain)
        ours = under_test.for_backend(found, backend, folder, complain)
        first = Variant(
            backend_for(ours, backend).name,
            str(ours),
            backend,
            dtype,
            compute_units,
            max_pixels,
        )
        variants = [
            first,
            *(replace(first, label=f"without {s}", without=[_SWITCHES[s]]) for s in switches),
            *(
                _baseline(name, first, under_test.checkpoint(found))
                for name in baselines
                if name != first.label
            ),
        ]
        schedule = rounds.Schedule(runs, seconds)
        results = {
            "model": printable(found.title),
            "machine": describe_machine(),
            "versions": installed_versions(_PACKAGES) | under_test.blas(),
            "start": rounds.measure_start(first, folder),
            "workloads": {
                w: rounds.measure(variants, w, schedule, folder, complain) for w in chosen
            },
        }
    if json:
        print_json(results)
    else:
        print(report.markdown(results))
    if chart:
        report.save_chart(results, chart)


def _choose(given: Sequence[str] | None, known: Collection[str], hint: str) -> list[str]:
    names = [name.strip() for item in given or () for name in item.split(",")]
    if unknown := [name for name in names if name not in (*known, "all")]:
        raise BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}, all", param_hint=hint)
    return list(known if "all" in names else dict.fromkeys(names))


def _switches(given: Sequence[str], backend: str | None) -> list[str]:
    from .._backends.base import Optimizations

    known = list(
        _SWITCHES if backend in (None, "mlx") else [n for n in _SWITCHES if _SWITCHES[n] in ON_HOST]
    )
    if "wire-memory" in known and not Optimizations().wire_memory:
        if any("wire-memory" in item for item in given):
            raise BadParameter("wire-memory is off unless D3_WIRE_MEMORY=1", param_hint="--without")
        known.remove("wire-memory")
    return _choose(given, known, "--without")


def _baseline(name: str, first: Variant, checkpoint: Path) -> Variant:
    library, _, dtype = name.partition("-")
    shared = replace(
        first, label=name, model=str(checkpoint), compute_units=None, without=["lazy_looks"]
    )
    if library == "torch":
        return replace(shared, backend=library, dtype=dtype)
    return replace(shared, backend=name)


def _require(what: str, modules: Sequence[str], packages: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise BackendError(f"{what} needs more packages: pip install {packages}")
