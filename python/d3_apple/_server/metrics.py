"""Prometheus metrics. No label holds anything that a client wrote."""

from collections.abc import Mapping, Sequence

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from .._core.types import Response
from .pipeline import Pipeline

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self, pipeline: Pipeline) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "d3_requests",
            "Requests, by status; 499 if the client left.",
            ["status"],
            registry=registry,
        )
        self._questions = Counter("d3_questions", "Questions answered.", registry=registry)
        self._tokens = Counter("d3_input_tokens", "Prompt tokens read.", registry=registry)
        self._seconds = Histogram(
            "d3_stage_seconds",
            "Time that answered requests spent in each stage, and in total.",
            ["stage"],
            buckets=_SECONDS,
            registry=registry,
        )
        gauges = {
            "d3_queue_requests": (
                "Requests accepted and not yet ended.",
                lambda: pipeline.requests,
            ),
            "d3_queue_bytes": ("Decoded bytes of their bodies.", lambda: pipeline.bytes),
            "process_resident_memory_bytes": (
                "Resident memory.",
                lambda: psutil.Process().memory_info().rss,
            ),
        }
        for name, (description, read) in gauges.items():
            Gauge(name, description, registry=registry).set_function(read)

    def count(self, path: str, status: int) -> None:
        if path == "/v1/systemone":
            self._requests.labels(status).inc()

    def answered(self, responses: Sequence[Response], seconds: Mapping[str, float]) -> None:
        for response in responses:
            self._questions.inc(len(response["answers"]))
            self._tokens.inc(response["usage"]["input_tokens"])
        for stage, spent in seconds.items():
            self._seconds.labels(stage).observe(spent)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
