"""What the report says about the machine, then every check in order."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._backends.mlx.cpu import blas
from ..._checkpoints import hub
from ..._checkpoints.catalog import CATALOG
from ..._core.scratch import temporary_folder
from ..machine import describe_machine, installed_versions
from .checks import Check, Result, basic_checks
from .own_model import model_checks
from .paths import coreml_checks, real_heads_checks, tiny_checks
from .under_test import real_heads_model, tiny_model

_PACKAGES = (
    *("d3-apple", "mlx", "mlx-vlm", "coremltools", "numpy", "tokenizers", "pillow"),
    *("opencv-python", "opencv-python-headless", "huggingface_hub", "torch", "transformers"),
)


def facts() -> dict[str, Any]:
    return {
        **describe_machine(),
        "blas": blas.load_before_mlx().name,
        "versions": installed_versions(_PACKAGES),
        "cached": _cached_models(),
    }


def _cached_models() -> list[str]:
    names = []
    for release in CATALOG:
        try:
            if hub.downloaded(hub.HubModel(release.repo, release.revision)):
                names.append(release.name)
        except Exception as error:  # a broken installation is what the report is for
            return [f"unknown ({error!r})"]
    return names


def examine(model: Path | None, compute_units: str | None) -> Iterator[Result]:
    with temporary_folder() as scratch:
        for check in machine_checks(scratch, compute_units):
            yield check.run()
    if model:
        for check in model_checks(model, compute_units):
            yield check.run()


def machine_checks(scratch: Path, compute_units: str | None) -> Iterator[Check]:
    yield from basic_checks()
    yield from tiny_checks(tiny_model(scratch), scratch)
    yield from real_heads_checks(real_heads_model(scratch))
    yield from coreml_checks(scratch, compute_units)
