"""A real Chromium, for the pages."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def launched():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("no chromium on the path; on Debian: apt-get install chromium")
    arguments = ["--use-fake-device-for-media-stream=fps=5", "--disable-gpu"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@contextmanager
def watched(tab):
    """Fails its test on any script error, blocked load, or request that would leave the machine."""
    errors = []

    def note_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:", "blob:")):
            errors.append(request.url)

    def note_message(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    listeners = {
        "request": note_request,
        "console": note_message,
        "pageerror": lambda error: errors.append(error),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not errors
