"""Every backend by name. Its code is imported only to check or open it."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from .._core.errors import BackendError

if TYPE_CHECKING:
    from .base import BackendOptions, Opened

Reads: TypeAlias = Literal["checkpoint", "coreml_bundle"]


@dataclass(frozen=True)
class BackendSpec:
    name: str
    reads: Reads
    package: str  # beside this module, with a `check` and an `open_backend`

    def check(self, options: "BackendOptions") -> None:
        """Refuse what would fail with any model, so that none is downloaded in vain."""
        import_module(self.package, __package__).check(self.name, options)

    def open(
        self, folder: Path, options: "BackendOptions", weights: Path | None = None
    ) -> "Opened":
        """`weights` is a folder of converted weights that stand in for those in `folder`."""
        self.check(options)
        package = import_module(self.package, __package__)
        opened: Opened = package.open_backend(self.name, folder, weights, options)
        return opened


# The first that reads a kind of folder is the default for it.
BACKENDS = {
    spec.name: spec
    for spec in (
        BackendSpec("mlx", "checkpoint", ".mlx"),
        BackendSpec("mlx-vlm", "checkpoint", ".mlx"),
        BackendSpec("coreml", "coreml_bundle", ".coreml"),
        BackendSpec("coreml-sim", "coreml_bundle", ".coreml"),
    )
}


def find_backend(name: str) -> BackendSpec:
    if not isinstance(name, str) or name not in BACKENDS:
        raise BackendError(f"no backend {name!r}; choose from {', '.join(BACKENDS)}")
    return BACKENDS[name]


def backends_reading(kind: Reads) -> list[str]:
    return [name for name, spec in BACKENDS.items() if spec.reads == kind]


def backend_for(folder: Path, name: str | None) -> BackendSpec:
    """The one that was named, or else the default for what `folder` holds."""
    return find_backend(backends_reading(kind_of(folder))[0] if name is None else name)


def kind_of(folder: Path) -> Reads:
    from .._checkpoints.coreml_bundle import is_bundle

    return "coreml_bundle" if is_bundle(folder) else "checkpoint"
