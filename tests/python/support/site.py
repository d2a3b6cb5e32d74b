"""A running site whose cameras show what a test hands them, and whose clock the test turns."""

import queue
import time
from contextlib import contextmanager

from d3_apple._service.config import read_config
from d3_apple._service.service import Service
from d3_apple._watch.sources import Source
from support.watching import BLUE, PATIENCE, RED, RedModel, solid

# Each frame is a window of its own, and changes its rule at once.
CAMERA = """
[cameras.{name}]
source = "rtsp://127.0.0.1/live"
window = 1
rate = 1
skip_still = false
rules.red = {{ question = "Is it red?", hold = 1 }}
"""


def cameras(*names):
    return "".join(CAMERA.format(name=name) for name in names)


def wait_for(condition):
    """The condition's value, once it is true."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
    return value


class HandFed(Source):
    """Takes from `news` a frame, a `Status` or an error to raise."""

    name, is_live = "hand-fed", True

    def __init__(self):
        self.news, self.is_stopped = queue.Queue(), False

    def windows(self, sampler):
        now = time.monotonic()
        while (news := self.news.get()) is not None:
            try:
                if isinstance(news, Exception):
                    raise news
                if hasattr(news, "shape"):
                    now += 1 / sampler.window.rate
                    news = sampler.add(now, sampler.take(now, news, bgr=False))
                if news:
                    yield news
            finally:
                self.news.task_done()

    def has_overdue_status(self):
        return False

    def stop(self):
        self.is_stopped = True
        self.news.put(None)


class Site:
    """`events` and `messages` hold what the service announced and reported."""

    def __init__(self, folder, text, model=None, **options):
        self.path, self.model = folder / "site.toml", model or RedModel()
        self.path.write_text(text, encoding="utf-8")
        self.events, self.looks, self.messages, self.sources = [], [], [], {}
        options.setdefault("find_source", self._find_source)
        options.setdefault("load", lambda keys: self.model)
        self.service = Service(
            read_config(self.path), listen=self._listen, report=self.messages.append, **options
        )

    def source(self, camera):
        wait_for(lambda: camera in self.sources and not self.sources[camera].is_stopped)
        return self.sources[camera]

    def show(self, camera, *news):
        """Hand a camera colours, or any news of `HandFed`, and wait until it has dealt with all."""
        source = self.source(camera)
        for one in news:
            source.news.put(solid(one) if isinstance(one, tuple) else one)
        wait_for(lambda: not source.news.unfinished_tasks or source.is_stopped)

    def visit(self, camera):
        """A start and its end."""
        self.show(camera, RED, BLUE)

    def kinds(self, camera=None):
        return [event["event"] for event in self.events if camera in (None, event["camera"])]

    def _listen(self, event):
        (self.looks if event["event"] == "look" else self.events).append(event)

    def _find_source(self, settings):
        self.sources[settings.name] = HandFed()
        return self.sources[settings.name]


@contextmanager
def running(folder, text, model=None, **options):
    site = Site(folder, text, model, **options)
    with site.service:
        yield site
