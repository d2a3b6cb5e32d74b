"""Noticing that the config file has been saved, and putting it into effect."""

from contextlib import suppress
from pathlib import Path

from .._core.limits import Limits
from .config import Config, read_config
from .outputs.couriers import reason_of
from .service import Service


class ConfigFile:
    """Saving it unchanged counts too, which tries a refused edit again."""

    def __init__(self, path: Path, limits: Limits | None = None) -> None:
        self._path, self._limits = path, limits
        self._seen = self._tried = self._state()

    def read(self) -> Config:
        return read_config(self._path, self._limits)

    def poll(self, service: Service) -> None:
        """Apply an edit that two polls in a row have seen. One alone may see half of a save."""
        before, self._seen = self._seen, self._state()
        if self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        try:
            service.apply(self.read())
        except Exception as error:
            service.refused_edit = service.hide(reason_of(error))
            service.report(f"{service.refused_edit}; the old settings stay in force")
        else:
            service.refused_edit = None
            service.report(f"{self._path}: the new settings are in force")

    def _state(self) -> tuple[int, bytes] | None:
        with suppress(OSError):
            if self._path.is_file():
                return self._path.stat().st_mtime_ns, self._path.read_bytes()
        return None
