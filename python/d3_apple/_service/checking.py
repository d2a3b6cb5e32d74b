"""`--check`: trying each camera and output once, all at the same time, without the model."""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from .._core.errors import D3Error
from .._core.files import writable_folder
from .._core.jobs import Worker
from .._core.scratch import unowned
from .._model import Model
from .._watch.sampler import Sampler
from .._watch.settings import Settings
from .._watch.sources import Status
from .config import CameraSettings
from .outputs import OutputSettings
from .outputs.couriers import reason_of
from .outputs.settings import DashboardSettings
from .service import Service
from .store.history import History

_PATIENCE_SECONDS = 60.0


class Finding(NamedTuple):
    subject: str
    is_ok: bool
    detail: str


class _NoModel(Model):
    """A sampler asks a model only for its limits."""

    def system_one(self, *request: object, **keywords: object) -> NoReturn:
        raise NotImplementedError

    def close(self) -> None:
        pass


def check(service: Service) -> Iterator[Finding]:
    """The service is not running, though another may be, on the same store."""
    config = service.config
    trials: dict[str, Callable[[], str]] = {"store": partial(_try_store, service)}
    for name, camera in config.cameras.items():
        trials[f"camera {name}"] = partial(_try_camera, service, camera)
    for key, output in config.outputs.items():
        trials[key] = partial(_try_output, service, output)
    jobs = {}
    for subject, trial in trials.items():
        worker = Worker("d3-check")
        jobs[subject] = worker.submit(trial)
        worker.stop()
    wait(jobs.values(), _PATIENCE_SECONDS)
    for subject, job in jobs.items():
        if job.cancel():
            yield Finding(subject, False, f"no answer in {_PATIENCE_SECONDS:g} s")
        elif error := job.exception():
            yield Finding(subject, False, service.hide(reason_of(error)))
        else:
            yield Finding(subject, True, service.hide(job.result()))


def _try_store(service: Service) -> str:
    with History(folder := writable_folder(service.config.store)):
        return str(folder)


def _try_camera(service: Service, camera: CameraSettings) -> str:
    source, shapes = service.find_source(camera), []
    sampler = Sampler(_NoModel(), camera.rules, Settings(window=1, rate=1))
    sampler.taps.append(lambda _, pixels: shapes.append(pixels.shape))
    with closing(source.windows(sampler)) as news:
        if isinstance(first := next(news), Status):
            raise D3Error(f"{source.name}: {first.reason}")
    return f"{source.name}: {shapes[0][1]} x {shapes[0][0]}"


def _try_output(service: Service, settings: OutputSettings) -> str:
    if isinstance(settings, DashboardSettings) and _is_in_use(service.config.store):
        return "not tried, since the service is running and has its port"
    settings.build(service).check()
    return ""


def _is_in_use(store: Path) -> bool:
    try:
        with unowned(store.resolve()):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)
