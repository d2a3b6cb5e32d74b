"""How the site is now: for the page, for `/health`, and for Prometheus."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

import psutil
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ... import _sample
from ..._watch.rules import describe, trigger_of
from ..._watch.schedule import Fate
from ..camera import Camera, Health

if TYPE_CHECKING:
    from ..service import Service


def site_status(service: "Service") -> dict[str, Any]:
    name = service.model.name
    return {
        "now": service.clock(),
        "model": name,
        "notice": _sample.NOTICE if name == "sample" else None,
        "load": service.turns.load()._asdict(),
        "troubles": troubles(service),
        "cameras": [_camera_status(camera) for camera in service.cameras.values()],
    }


def troubles(service: "Service") -> list[str]:
    """What is wrong besides the cameras."""
    found = {"history": service.store.trouble, "the last edit was refused": service.refused_edit}
    found |= {one.key: one.output.trouble or one.trouble for one in service.couriers}
    return [service.hide(f"{what}: {why}") for what, why in found.items() if why]


def health(service: "Service") -> dict[str, Any]:
    """It needs no key, so it names nothing."""
    cameras = Counter(camera.health for camera in service.cameras.values())
    is_overloaded = service.turns.load().is_overloaded
    is_failing = any(camera.is_failing for camera in service.cameras.values())
    return {
        "status": "degraded" if is_overloaded or is_failing or troubles(service) else "ready",
        "cameras": cameras,
        "overloaded": is_overloaded,
    }


def _camera_status(camera: Camera) -> dict[str, Any]:
    look = camera.settings.look
    rules = [
        {
            "name": name,
            "question": describe(rule),
            "on": rule.on,
            "off": trigger_of(rule).off,
            "hold": rule.hold,
            "probability": state.probability,
            "is_active": state.start is not None,
            "is_in_hours": state.is_in_hours,
            # The longest that it goes unasked while the scene moves, and while it is still.
            "pace": (pace := rule.hold * max(look.step, rule.every or 0)),
            "still_pace": pace + (look.skip_still or 0),
        }
        for (name, rule), state in zip(
            camera.settings.rules.items(), camera.rules.values(), strict=True
        )
    ]
    return {
        "name": camera.name,
        "health": camera.health,
        "reason": camera.reason,
        "looks": camera.tally(),
        "longest_wait": max(camera.waits.copy(), default=0),
        "rules": rules,
    }


@dataclass(eq=False)
class SiteMetrics(Collector):
    """Read when scraped. Labels hold the names of cameras, rules and outputs, escaped."""

    service: "Service"

    def collect(self) -> Iterator[Metric]:
        yield from self._of_cameras()
        load, store = self.service.turns.load(), self.service.store
        gauges = {
            "d3_model_busy_ratio": ("The model's working share of the last minute.", load.busy),
            "d3_overloaded": ("Whether the model is too slow for the cameras.", load.is_overloaded),
            "d3_store_failing": ("Whether history is not being saved.", bool(store.trouble)),
            "process_resident_memory_bytes": (
                "Resident memory.",
                psutil.Process().memory_info().rss,
            ),
        }
        for name, (description, value) in gauges.items():
            yield GaugeMetricFamily(name, description, value)
        waiting = GaugeMetricFamily("d3_output_waiting", "Undelivered events.", labels=["output"])
        for courier in self.service.couriers:
            if courier.output.takes_events:
                waiting.add_metric([courier.key], store.waiting_for(courier.key))
        yield waiting

    def _of_cameras(self) -> list[Metric]:
        by_rule = ["camera", "rule"]
        healths = GaugeMetricFamily(
            "d3_camera_health", "1 for the present state.", labels=["camera", "health"]
        )
        looks = CounterMetricFamily(
            "d3_looks", "Looks that were due, by what became of them.", labels=["camera", "fate"]
        )
        active = GaugeMetricFamily("d3_rule_active", "1 from a start to its end.", labels=by_rule)
        newest = GaugeMetricFamily("d3_rule_probability", "At the last look.", labels=by_rule)
        for name, camera in self.service.cameras.items():
            for one in get_args(Health):
                healths.add_metric([name, one], camera.health == one)
            tally = camera.tally()
            # A lazy look may be asked later, and a counter must not fall.
            for fate in (fate for fate in get_args(Fate) if fate != "lazy"):
                looks.add_metric([name, fate], tally[fate])
            for rule, state in camera.rules.items():
                active.add_metric([name, rule], state.start is not None)
                if state.probability is not None:
                    newest.add_metric([name, rule], state.probability)
        return [healths, looks, active, newest]
