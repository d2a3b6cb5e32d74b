"""The running site: it owns the model, the store, the cameras and the outputs."""

import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Self

from .._core.errors import RequestError
from .._model import Model
from .._watch.saving import is_date
from .._watch.sources import Source
from .camera import Camera, ending
from .config import CameraSettings, Config
from .outputs.couriers import Couriers
from .store import Store
from .store.history import SiteEvent
from .turns import Turns

_PARTING_SECONDS = 3.0


def open_source(settings: CameraSettings) -> Source:
    from .._watch.sources.address import find_source  # OpenCV loads only now.

    return find_source(settings.source, settings.timeout, settings.trust_certificate)


class Service:
    """It runs inside a `with` block, whose thread calls `tick` about once a second.

    `load` makes the model from the file's keys for it. `listen` hears each event and each look,
    in order, and must return at once.
    """

    model: Model
    store: Store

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

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.store = Store(self.config.store, self.report)
            cleanup.callback(lambda: self.store.close())
            self.model = self._load(self.config.model)
            cleanup.callback(lambda: self.model.close())
            cleanup.callback(self.couriers.apply, {})
            self.cameras = {name: Camera(one, self) for name, one in self.config.cameras.items()}
            self.couriers.apply(self.config.outputs)
            self.store.keep_outboxes(self.config.outputs)
            self._end_leftovers()
            cleanup.callback(self._stop_cameras)
            for camera in self.cameras.values():
                if camera.name not in self.store.recall("paused", []):
                    camera.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    @property
    def is_finished(self) -> bool:
        """Whether every source was a recording and has been read, and no output stays for more."""
        is_wanted = any(courier.output.keeps_running for courier in self.couriers)
        return not is_wanted and all(one.health == "finished" for one in self.cameras.values())

    def tick(self) -> None:
        for camera in self.cameras.values():
            camera.keep_hours()
        self.store.flush()

    def pause(self, name: str, paused: bool = True) -> None:
        """Stop watching a camera and let go of its stream, or begin again."""
        with self.lock:
            if (camera := self.cameras.get(name)) is None:
                raise RequestError(f"there is no camera {name!r}")
            names = set(self.store.recall("paused", []))
            if paused == (name in names):
                return
            self.store.remember("paused", sorted(names ^ {name}))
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

    def _end_leftovers(self) -> None:
        """End the rules that were active when the last process died."""
        now = round(self.clock(), 3)
        for start in self.store.open_starts():
            end = ending(start, now if is_date(start["time"]) else 0, "the service restarted", None)
            self.announce(self.record(start["camera"], end, now))

    def _stop_cameras(self) -> None:
        for camera in self.cameras.values():
            camera.stop("the service stopped")
        deadline = time.monotonic() + _PARTING_SECONDS
        for camera in self.cameras.values():
            camera.join(max(0, deadline - time.monotonic()))
