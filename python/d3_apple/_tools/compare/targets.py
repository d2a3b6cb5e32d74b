"""From a target as typed, `MODEL[,NAME=VALUE...]`, to something that answers."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..._backends.base import BackendOptions
from ..._backends.registry import BACKENDS
from ..._checkpoints import hub
from ..._core.errors import BackendError, D3Error, D3Warning
from ..._core.files import as_named, expanded
from ..._core.urls import is_url
from ..._host.local import HostOptions, LocalModel
from ..._load import bundled_rules, check_backend, load, open_backend
from ..._media import MediaOptions
from ..._media.sources import short_name
from . import upstream
from .cases import Case, builtin_cases, cases_for_rules
from .models import Local, Served
from .recording import UPSTREAM, Answerer, Recording

SETTINGS = ("backend", "dtype", "compute-units", "max-pixels", "revision", "api-key")
DTYPES = ("float32", "float16", "bfloat16")
_LAST_SETTING = re.compile(r"(?P<rest>.+), *(?P<name>[\w-]+)=(?P<value>[^,]*)", re.DOTALL)


@dataclass(frozen=True)
class Target:
    """It holds no model: `open` loads one each time, so that two need never fit in memory."""

    model: str
    media: MediaOptions = field(default_factory=MediaOptions)
    trusted: bool = False
    settings: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, typed: str, media: MediaOptions, *, trusted: bool) -> Self:
        model, settings = typed, {}
        while last := _LAST_SETTING.fullmatch(model):
            if os.path.exists(model):  # noqa: PTH110 (Path's raises for a long name)
                break
            name = last["name"].replace("_", "-")
            if name not in SETTINGS:
                raise D3Error(f"a target has no setting {name!r}; use {', '.join(SETTINGS)}")
            if name in settings or not last["value"]:
                raise D3Error(f"give a target's {name} once, and with a value")
            model, settings[name] = last["rest"], last["value"]
        if pixels := settings.get("max-pixels"):
            if not re.fullmatch("[0-9]{1,12}", pixels):
                raise D3Error(f"max-pixels takes a whole number, not {pixels!r}")
            media = replace(media, max_pixels=int(pixels))
        return cls(model, media, trusted, settings)

    @property
    def recording(self) -> Path | None:
        path = as_named(expanded(self.model))
        return path if os.path.isfile(path) else None  # noqa: PTH113

    def check(self, cases: Sequence[Case]) -> None:
        """Find the mistakes that need no model, before the other target has spent its time."""
        backend = self.settings.get("backend")
        if self.recording:
            self._allow_only("a recording")
            recording = Recording(self.recording)
            for case in cases:
                recording.answer(case)
        elif is_url(self.model):
            self._allow_only("a server", "api-key")
            self._refuse_pixels("a server")
        elif self.model.endswith(".json"):
            raise D3Error(f"no recording {self.model!r}; check the path, or make it with --record")
        elif backend == UPSTREAM:
            self._check_upstream()
        elif backend in (None, *BACKENDS):
            self._check_local(backend)
        else:
            raise D3Error(f"no backend {backend!r}; choose from {', '.join(BACKENDS)}, {UPSTREAM}")

    @contextmanager
    def open(self) -> Iterator[Answerer]:
        given: dict[str, Any] = dict.fromkeys(SETTINGS) | self.settings
        if self.recording:
            yield Recording(self.recording)
        elif is_url(self.model):
            with load(self.model, limits=self.media.limits, api_key=given["api-key"]) as model:
                if model.info.calibration:
                    message = f"{short_name(self.model)} calibrates its answers, which changes them"
                    warnings.warn(
                        f"{message}; start it without --calibration", D3Warning, stacklevel=1
                    )
                yield Served(model, self.model)
        elif given["backend"] == UPSTREAM:
            assert self.trusted
            folder = hub.locate(self.model, given["revision"])
            with upstream.open_upstream(folder, given["dtype"]) as target:
                yield target
        else:
            backend, revision = given["backend"], given["revision"]
            with open_local(
                self.model, backend, self._options, self.media, revision, self.trusted
            ) as local:
                yield local

    @property
    def _options(self) -> BackendOptions:
        given = self.settings.get
        return BackendOptions(dtype=given("dtype"), compute_units=given("compute-units"))

    def _check_local(self, backend: str | None) -> None:
        self._allow_only("a local model", *set(SETTINGS) - {"api-key"})
        if self._options.dtype not in (None, *DTYPES):
            raise D3Error(f"no dtype {self._options.dtype!r}; choose from {', '.join(DTYPES)}")
        try:
            check_backend(self.model, backend, self._options)
        except BackendError as error:  # Its remedy is in the other commands' spelling.
            raise BackendError(str(error).replace("--backend ", "MODEL,backend=")) from None

    def _check_upstream(self) -> None:
        if not self.trusted:
            raise D3Error(
                f"backend={UPSTREAM} runs the checkpoint's own Python code; add "
                "--trust-remote-code if you trust it"
            )
        self._allow_only("the checkpoint's runtime", "backend", "dtype", "revision")
        self._refuse_pixels("the checkpoint's runtime")
        if self.settings.get("dtype") not in (None, *upstream.DTYPES):
            raise D3Error(
                f"the checkpoint's runtime has the dtypes {' and '.join(upstream.DTYPES)}"
            )
        hub.resolve(self.model)

    def _allow_only(self, kind: str, *allowed: str) -> None:
        for name in self.settings:
            if name not in allowed:
                raise D3Error(f"{short_name(self.model)}: {name} cannot be set for {kind}; drop it")

    def _refuse_pixels(self, kind: str) -> None:
        if self.media.max_pixels:
            raise D3Error(
                f"--max-pixels cannot be set for {kind}; give it to the other target alone, as "
                f"MODEL,max-pixels={self.media.max_pixels}"
            )


def usual_cases(targets: Sequence[Target]) -> list[Case]:
    """The built-in requests, unless a target is a bundle that could ask none of them."""
    for target in targets:
        target.check(())  # before a bundle is fetched to see its rules
    for target in targets:
        revision = target.settings.get("revision")
        if not target.recording and (rules := bundled_rules(target.model, revision)):
            return cases_for_rules(rules)
    return builtin_cases()


@contextmanager
def open_local(
    model: str | Path,
    backend: str | None,
    options: BackendOptions,
    media: MediaOptions | None = None,
    revision: str | None = None,
    trusted: bool = False,
) -> Iterator[Local]:
    folder, parts, engine = open_backend(model, backend, options, revision)
    try:
        host = HostOptions(media=media or MediaOptions())
        yield Local(LocalModel(parts, engine, host), folder, trusted=trusted)
    finally:
        engine.close()


def use_full_float32() -> None:
    """An M5 multiplies float32 at about three digits unless MLX is told this before it starts."""
    os.environ.setdefault("MLX_ENABLE_TF32", "0")
