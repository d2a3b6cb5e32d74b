"""A site's MQTT topics, and what tells Home Assistant of them."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from ..._core import __version__

_LONGEST = 48
# Without "--", so that no name can pass for what another was turned into.
PLAIN_NAME = re.compile(rf"(?!.*--)[A-Za-z0-9_-]{{1,{_LONGEST}}}")


@lru_cache(maxsize=1024)
def slug(name: str) -> str:
    """One level of a topic, or a file's name. It depends on no other name, and equals none's."""
    if PLAIN_NAME.fullmatch(name):
        return name
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return f"{'-'.join(re.findall('[a-z0-9]+', letters))[:_LONGEST] or 'x'}--{digest(name)}"


def digest(*names: str) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Topics:
    site: str

    @property
    def status(self) -> str:
        return f"d3/{self.site}/status"

    @property
    def events(self) -> str:
        return f"d3/{self.site}/events"

    @property
    def orders(self) -> str:
        return f"d3/{self.site}/cameras/+/paused/set"

    def camera(self, camera: str) -> str:
        return f"d3/{self.site}/cameras/{slug(camera)}"

    def rule(self, camera: str, rule: str) -> str:
        return f"{self.camera(camera)}/rules/{slug(rule)}"


@lru_cache(maxsize=256)
def discovery(prefix: str, topics: Topics, camera: str, rules: tuple[str, ...]) -> dict[str, str]:
    """A camera's device, as a message for each entity: an empty one then removes just that."""
    device = {
        "identifiers": [f"d3-{topics.site}-{digest(camera)}"],
        "name": camera,
        "manufacturer": "d3-apple",
        "model": "Watched camera",
    }
    shared = {"device": device, "origin": {"name": "d3-apple", "sw_version": __version__}}
    messages = {}
    for platform, topic, entity in _entities(topics, camera, rules):
        node, key = f"d3-{topics.site}", digest(topic)
        config = {**shared, **entity, "unique_id": f"{node}-{key}"}
        messages[f"{prefix}/{platform}/{node}/{key}/config"] = json.dumps(config)
    return messages


def _entities(
    topics: Topics, camera: str, rules: Iterable[str]
) -> Iterator[tuple[str, str, dict[str, object]]]:
    """Each one's platform, topic and settings."""
    base = topics.camera(camera)
    # The switch must work while its camera is off, and the last snapshot is still worth seeing.
    running = {"availability": [{"topic": topics.status}]}
    watching = {
        "availability": [{"topic": topics.status}, {"topic": f"{base}/available"}],
        "availability_mode": "all",
    }
    paused, health = f"{base}/paused", f"{base}/health"
    switch = {"name": "Paused", "command_topic": f"{paused}/set", "icon": "mdi:pause"}
    yield "switch", paused, {**running, **switch, "state_topic": paused}
    diagnostic = {"name": "Health", "entity_category": "diagnostic", "icon": "mdi:cctv"}
    yield "sensor", health, {**running, **diagnostic, "state_topic": health}
    for rule in rules:
        state, probability, snapshot = (
            f"{topics.rule(camera, rule)}/{leaf}" for leaf in ("state", "probability", "snapshot")
        )
        yield "binary_sensor", state, {**watching, "name": rule, "state_topic": state}
        percent = {"unit_of_measurement": "%", "state_class": "measurement"}
        sensor = {"name": f"{rule} probability", "state_topic": probability, **percent}
        yield "sensor", probability, {**watching, **sensor}
        image = {"name": f"{rule} snapshot", "image_topic": snapshot, "content_type": "image/jpeg"}
        yield "image", snapshot, {**running, **image}
