"""Every check, in order."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from .basics import basic_checks
from .checks import Check, Result
from .coreml_paths import coreml_checks
from .mlx_paths import real_heads_checks, tiny_checks
from .own_model import model_checks
from .under_test import real_heads_subject, tiny_subject


def examine(model: Path | None, compute_units: str | None) -> Iterator[Result]:
    with tempfile.TemporaryDirectory(prefix="d3-doctor-") as scratch:
        for check in machine_checks(Path(scratch), compute_units):
            yield check.run()
    if model:
        for check in model_checks(model, compute_units):
            yield check.run()


def machine_checks(scratch: Path, compute_units: str | None) -> Iterator[Check]:
    yield from basic_checks()
    yield from tiny_checks(tiny_subject(scratch), scratch)
    yield from real_heads_checks(real_heads_subject(scratch))
    yield from coreml_checks(scratch, compute_units)
