"""A real server on a thread of the test's own process, and small helpers for talking to it."""

import base64
import io
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import d3_apple
from d3_apple._server.listener import listen, url_of
from d3_apple._server.running import warm_server
from d3_apple._server.settings import Settings

PATIENCE = 120  # seconds; only a failing test waits this long
ONE = {"q": {"type": "noul", "instructions": "Is it so?"}}


@contextmanager
def serving(model, **settings):
    """Yields the URL."""
    with (
        listen("127.0.0.1", 0, beyond_loopback=False) as listener,
        warm_server(model, Settings(**settings)) as server,
    ):
        url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


@contextmanager
def limited(folder, **limits):
    """Yields a client of a server with these limits."""
    with (
        d3_apple.load(folder, dtype="float32", limits=d3_apple.Limits(**limits)) as model,
        serving(model) as url,
        httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client,
    ):
        yield client


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(one.value for one in samples if one.name == name and one.labels == labels)


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def b64(content):
    return base64.b64encode(content).decode()


def data_url(content, media_type="image/png"):
    return f"data:{media_type};base64,{b64(content)}"


def inline(content):
    """An asset. Its bytes decide the format, whatever it states."""
    return {"type": "image", "format": "jpg", "data_base64": b64(content)}


def close_to(value, tolerance=1e-6):
    """Equal to a JSON value but for its floats' last digits."""
    if isinstance(value, dict):
        return {key: close_to(item, tolerance) for key, item in value.items()}
    return pytest.approx(value, abs=tolerance) if isinstance(value, float) else value
