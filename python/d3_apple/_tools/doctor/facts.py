"""What the report says about the machine before any check."""

from typing import Any

from ..._backends.mlx.cpu import blas
from ..._checkpoints import hub
from ..._checkpoints.catalog import RELEASES
from ..machine import describe_machine, installed_versions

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
    for release in RELEASES:
        try:
            if hub.downloaded(hub.HubModel(release.repo, release.revision)):
                names.append(release.name)
        except Exception as error:  # a broken installation is what the report is for
            return [f"unknown ({error!r})"]
    return names
