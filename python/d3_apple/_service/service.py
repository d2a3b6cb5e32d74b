"""The running site: it owns the model, the store, the cameras and the outputs."""

import math
import threading
import time
import uuid
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Self

from .._core.errors import D3Error, RequestError
from .._model import Model
from .._watch.saving import is_date
from .._watch.sources import Source
from .._watch.sources.address import find_source
from .camera import Camera, ending
from .config import CameraSettings, Config
from .outputs.couriers import Couriers
from .recorder import ClipMaker
from .store import Store
from .store.history import SiteEvent
from .turns import Turns

_PARTING_SECONDS = 3.0
_TIDY_SECONDS = 5.0
_MOST_TRIMS = 100  # steps at a time


def open_source(settings: CameraSettings) -> Source:
    return find_source(settings.source, settings.timeout, settings.trust_certificate)


class Service:
    """It runs inside a `with` block, whose thread calls `tick` about once a second.

    `load` makes the model from the file's keys for it. `listen` hears each event and each look,
    in order, and must return at once.
    """

    model: Model
    store: Store
    clips: ClipMaker

    def __init__(
        self,
        config: Config,
        load: Callable[[Mapping[str, str]], Model],
        listen: Callable[[SiteEvent], None],
        report: Callable[[str], None],
        *,
        find_source: Callable[[CameraSettings], Source] = open_source,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.config, self.find_source, self.clock = config, find_source, clock
        self._load, self._listen, self._report = load, listen, report
        self.lock = threading.RLock()
        self.cameras: Mapping[str, Camera] = {}  # replaced whole, so any thread may iterate it
        self.turns, self.couriers = Turns(), Couriers(self)
        self.refused_edit: str | None = None  # why the file as last saved is not in force
        self._tidied = -math.inf
        self._is_overloaded = self._is_closing = False

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.store = Store(self.config.store, self.config.history, self.report)
            cleanup.callback(lambda: self.store.close())
            for output in self.config.outputs.values():
                output.build(self)  # A package that is missing shows before the long wait.
            self.model = self._load(self.config.model)
            cleanup.callback(lambda: self.model.close())
            self.clips = ClipMaker(self.report)
            cleanup.callback(self.clips.close)
            cleanup.callback(self.clips.finish, _PARTING_SECONDS)
            cleanup.callback(self.couriers.apply, {})
            cleanup.callback(self._stop_for_good)
            leftovers = self.store.open_starts()
            self.cameras = {name: Camera(one, self) for name, one in self.config.cameras.items()}
            self.couriers.apply(self.config.outputs)
            self._start(leftovers)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    @property
    def is_finished(self) -> bool:
        """Whether every source was a recording and has been read, and no output stays for more."""
        return all(camera.health == "finished" for camera in self.cameras.values()) and not any(
            courier.output.keeps_running or courier.is_busy for courier in self.couriers
        )

    @property
    def has_failed(self) -> bool:
        """Whether some recording could not be read to its end."""
        return any(one.health == "finished" and one.reason for one in self.cameras.values())

    def tick(self) -> None:
        for camera in self.cameras.values():
            camera.keep_hours()
        if abs((now := self.clock()) - self._tidied) < _TIDY_SECONDS:
            return
        self._tidied = now
        self.store.flush()
        for _ in range(_MOST_TRIMS):
            if not self.store.trim(now):
                break
            time.sleep(0.001)  # A lock has no queue, and an alarm may be waiting for this one.
        if (load := self.turns.load()).is_overloaded != self._is_overloaded:
            self._is_overloaded = load.is_overloaded
            behind = f"is overloaded, and too late for {load.dropped:.0%} of the looks"
            self.report(f"the model {behind if load.is_overloaded else 'keeps up again'}")

    def apply(self, config: Config) -> None:
        """Put new settings into effect, or raise and leave the old ones. Call it as `tick`."""
        old = self.config
        config.secrets.adopt(old.secrets)
        old.secrets.adopt(config.secrets)
        store, model = self.store, self.model
        with ExitStack() as undo:
            if config.store.resolve() != old.store.resolve():
                store = Store(config.store, config.history, self.report)
                undo.callback(store.close)
            if config.model != old.model:
                model = undo.enter_context(self._load(config.model))
            undo.callback(self.couriers.apply, old.outputs)
            undo.callback(setattr, self, "config", old)
            self.config = config
            self.couriers.apply(config.outputs)
            undo.pop_all()
        store.space.settings = config.history
        kept = {
            name: camera
            for name, camera in self.cameras.items()
            if camera.settings == config.cameras.get(name)
            and store is self.store
            and model is self.model
        }
        with self.lock:
            leaving = [camera for name, camera in self.cameras.items() if name not in kept]
            for camera in leaving:
                camera.stop("its settings changed")
            self.cameras = {
                n: kept.get(n) or Camera(one, self) for n, one in config.cameras.items()
            }
            model, self.model = self.model, model
        _join(leaving)  # A camera may take only one connection.
        if model is not self.model:
            model.close()
        self._start(self._move_to(store) if store is not self.store else [])

    def is_paused(self, name: str) -> bool:
        return name in self.store.recall("paused", [])

    def pause(self, name: str, paused: bool = True) -> None:
        """Stop watching a camera and let go of its stream, or begin again."""
        with self.lock:
            if (camera := self.cameras.get(name)) is None:
                raise RequestError(f"there is no camera {name!r}")
            if paused == self.is_paused(name) or self._is_closing:
                return
            self.store.remember("paused", sorted({*self.store.recall("paused", [])} ^ {name}))
            if paused:
                camera.stop("the camera was paused")
            else:
                camera.start()
            event = {"event": "paused" if paused else "resumed", "time": round(self.clock(), 3)}
            self.announce(self.record(name, event, self.clock()))

    def record(
        self, camera: str, event: SiteEvent, at: float, snapshot: bytes | None = None
    ) -> SiteEvent:
        """Store an event, and give it back as it is to be announced."""
        event = {**event, "camera": camera, "id": uuid.uuid4().hex}
        if event["event"] not in ("start", "end"):
            event |= {key: self.hide(event[key]) for key in ("source", "reason") if key in event}
        self.store.add(event, at, snapshot)
        return event

    def announce(self, event: SiteEvent) -> None:
        self._listen(event)
        self.couriers.notice(event)

    def report(self, message: str) -> None:
        self._report(self.hide(message))

    def hide(self, text: str) -> str:
        return self.config.secrets.hide(text)

    def _start(self, leftovers: Collection[SiteEvent]) -> None:
        """`leftovers` are the starts that were open when the store's last process died."""
        with self.lock:
            self.store.keep_outboxes(self.config.outputs)
            self.store.remember("paused", sorted(filter(self.is_paused, self.cameras)))
            now = round(self.clock(), 3)
            for start in leftovers:
                end = ending(start, now if is_date(start["time"]) else 0, "the service restarted")
                self.announce(self.record(start["camera"], end, now))
            for camera in self.cameras.values():
                camera.start()
            self.couriers.refresh()

    def _move_to(self, store: Store) -> list[SiteEvent]:
        """Outboxes are in the store, so the outputs start again. Gives its open starts."""
        self.couriers.apply({})
        self.clips.finish(_PARTING_SECONDS)
        with self.lock:
            store.remember("paused", self.store.recall("paused", []))
            store, self.store = self.store, store
        store.close()
        leftovers = self.store.open_starts()
        try:
            self.couriers.apply(self.config.outputs)
        except D3Error as error:  # They opened a moment ago, and the cameras must start anyway.
            self.report(str(error))
        return leftovers

    def _stop_for_good(self) -> None:
        with self.lock:
            self._is_closing = True
            for camera in self.cameras.values():
                camera.stop("the service stopped")
        _join(self.cameras.values())


def _join(cameras: Collection[Camera]) -> None:
    deadline = time.monotonic() + _PARTING_SECONDS
    for camera in cameras:
        camera.join(max(0, deadline - time.monotonic()))
