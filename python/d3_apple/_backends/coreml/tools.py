"""Finding and importing coremltools, which is optional, slow to import and talkative."""

import importlib
import logging
import sys
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

from ..._core.errors import BackendError

# coremltools imports each of these that is installed, which takes seconds, to convert from it.
_FRAMEWORKS = ("torch", "torchvision", "tensorflow", "transformers", "sklearn", "xgboost")


def require_coremltools() -> Path:
    """The folder of the installed package, which this does not import."""
    try:
        return Path(str(metadata.distribution("coremltools").locate_file("coremltools")))
    except metadata.PackageNotFoundError:
        raise BackendError(
            "Core ML bundles need coremltools; pip install 'd3-apple[coreml]'"
        ) from None


def import_coremltools() -> Any:
    require_coremltools()
    logging.getLogger("coremltools").setLevel(logging.ERROR)
    modules: dict[str, Any] = sys.modules
    hidden = [name for name in _FRAMEWORKS if name not in modules]
    modules.update(dict.fromkeys(hidden))  # None makes an import fail at once
    try:
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module("coremltools")
    finally:
        for name in hidden:
            modules.pop(name, None)
