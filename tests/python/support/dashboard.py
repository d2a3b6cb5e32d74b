"""A site with a dashboard and a short history."""

import json
from contextlib import contextmanager

from support.site import cameras, running
from support.watching import BLUE, RED

KEY = "open-sesame"
AWKWARD = '<img src=x onerror=alert(1)> "a/b"\\ #?&%\né 🙂'
AWKWARD_CAMERA = cameras(json.dumps(AWKWARD, ensure_ascii=False)).replace(
    "rules.red", f"rules.{json.dumps(AWKWARD, ensure_ascii=False)}"
)


@contextmanager
def with_dashboard(folder, text, settings="", **options):
    """The site, with its dashboard's `url`."""
    with running(folder, f"[dashboard]\nport = 0\n{settings}\n{text}", **options) as site:
        (courier,) = site.service.couriers
        site.url = courier.output.url
        yield site


def visits(site, camera, lengths, full=RED, empty=BLUE, pause=12):
    """Alarms of so many frames each, with their clips. Gives their ids."""
    before = len(site.events)
    for length in lengths:
        site.show(camera, *[empty] * pause, *[full] * length)
    site.show(camera, *[empty] * pause)
    site.service.clips.finish()
    return [event["id"] for event in site.events[before:] if event["event"] == "start"]
