"""The dashboard's routes, over loopback."""

import io
import json
import re
import shlex
import socket
import time
import zipfile
from contextlib import contextmanager

import httpx
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import d3_apple
from d3_apple._sample import scenes
from d3_apple._service.config import read_config
from d3_apple._service.dashboard.timeline import PAGE
from d3_apple._service.service import open_source
from d3_apple._watch.sources import Status
from support.dashboard import AWKWARD, AWKWARD_CAMERA, KEY, visits, with_dashboard
from support.site import cameras, running, wait_for
from support.watching import BLUE, PATIENCE, RED


@contextmanager
def opened(folder, text, settings="", **options):
    with (
        with_dashboard(folder, text, settings, **options) as site,
        httpx.Client(base_url=site.url, trust_env=False, timeout=PATIENCE) as site.client,
    ):
        yield site


@pytest.fixture
def site(tmp_path):
    with opened(tmp_path, cameras("porch", "yard")) as site:
        yield site


def get(site, path, **query):
    return site.client.get(f"/api/{path}", params=query).raise_for_status().json()


def mark(site, id, verdict):
    site.client.put(f"/api/events/{id}/mark", params={"verdict": verdict}).raise_for_status()


def listed(site, **query):
    return [event["id"] for event in get(site, "events", **query)["events"]]


def test_it_tells_each_cameras_health_and_can_pause_one(site):
    site.show("porch", RED)
    site.show("yard", BLUE)
    assert site.client.get("/health").json()["status"] == "ready"
    site.show("yard", Status(time.monotonic(), "unplugged"))
    porch, yard = get(site, "site")["cameras"]
    assert (porch["health"], yard["health"], yard["reason"]) == ("online", "offline", "unplugged")
    (rule,) = porch["rules"]
    assert [rule[key] for key in ("on", "off", "probability", "is_active")] == [0.8, 0.5, 0.9, True]
    health = {"status": "degraded", "cameras": {"online": 1, "offline": 1}, "overloaded": False}
    assert site.client.get("/health").json() == health
    site.client.post("/api/pause", params={"camera": "yard", "paused": True})
    assert get(site, "site")["cameras"][1]["health"] == "paused"


def test_a_source_that_is_no_file_is_not_all_well(tmp_path):
    text = cameras("porch").replace("rtsp://", "")
    with opened(tmp_path, text, find_source=open_source) as site:
        wait_for(lambda: site.service.cameras["porch"].health == "finished")
        assert site.client.get("/health").json()["status"] == "degraded"


def test_a_live_image_is_sent_only_when_it_is_new(site):
    site.show("porch", RED)
    first = site.client.get("/api/live", params={"camera": "porch"})
    assert Image.open(io.BytesIO(first.content)).getpixel((9, 9)) == pytest.approx(RED, abs=5)
    again = {"camera": "porch", "unless": first.headers["x-frame"]}
    assert site.client.get("/api/live", params=again).status_code == 204
    site.show("porch", BLUE)
    assert site.client.get("/api/live", params=again).status_code == 200


def test_events_are_paged_and_filtered(site):
    porch = visits(site, "porch", [1] * (PAGE + 2), pause=1)
    site.show("yard", BLUE, Status(time.monotonic(), "unplugged"))
    first = get(site, "events", camera="porch")
    last = first["events"][-1]
    second = get(site, "events", camera="porch", before=last["at"], before_id=last["id"])
    assert [event["id"] for event in first["events"] + second["events"]] == porch[::-1]
    assert (first["has_more"], second["has_more"]) == (True, False)
    assert last["until"] - last["at"] == pytest.approx(1, abs=0.05)
    mark(site, porch[-1], "false")
    assert listed(site, show="false") == [porch[-1]]
    assert listed(site, show="unmarked")[0] == porch[-2]
    assert listed(site, camera="yard") == listed(site, rule="other") == []
    assert [event["reason"] for event in get(site, "events", show="health")["events"]] == [
        "unplugged"
    ]
    site.client.delete(f"/api/events/{porch[-1]}/mark")
    assert listed(site, show="false") == []


def test_a_plot_keeps_each_buckets_peak_and_the_active_spans(site):
    visits(site, "porch", [2], pause=2)
    site.show("porch", RED)
    (fine,) = get(site, "plots", since=time.time() - 60, bucket=0.5)
    assert [probability for _, probability in fine["points"]] == [0.1, 0.1, 0.9, 0.9, 0.1, 0.1, 0.9]
    assert [end and round(end - start) for start, end in fine["spans"]] == [2, None]
    (coarse,) = get(site, "plots", since=time.time() - 60, bucket=86_400)
    assert coarse["points"][-1][1] == 0.9


def test_a_clip_is_served_in_ranges(site):
    (id,) = visits(site, "porch", [2], pause=6)
    whole = site.client.get(f"/api/events/{id}/clip")
    assert Image.open(io.BytesIO(whole.content)).is_animated
    part = site.client.get(f"/api/events/{id}/clip", headers={"range": "bytes=0-1"})
    assert (part.status_code, part.content) == (206, whole.content[:2])


def test_marks_suggest_a_setting_and_last_as_long_as_the_history(tmp_path):
    with opened(tmp_path, cameras("porch")) as site:
        ids = visits(site, "porch", [1, 4, 2])
        mark(site, ids[0], "false")
        assert get(site, "advice")[0]["why_not"] == "nothing_to_catch"
        mark(site, ids[1], "right")
        mark(site, ids[2], "false")
    with opened(tmp_path, cameras("porch")) as site:
        (advice,) = get(site, "advice")
        assert (advice["suggested"], advice["spared"]) == ({"on": 0.8, "off": 0.5, "hold": 3}, 2)
    with opened(tmp_path, cameras("porch").replace("hold = 1", "hold = 3")) as site:
        assert get(site, "advice")[0]["why_not"] == "no_mistakes"
    with opened(tmp_path, cameras("porch").replace("Is it red?", "Is it hot?")) as site:
        assert get(site, "advice") == []
        while site.service.store.trim(time.time() + 31 * 86_400):
            pass
        with site.service.store.writing() as database:
            assert database.execute("SELECT * FROM marks").fetchall() == []


def test_exported_marks_are_clips_for_d3_eval(tmp_path, d3, monkeypatch):
    """The rule asks for red, so a blue ball is missed and a red one can be called false."""
    text = cameras("porch").replace("window = 1", "window = 2")
    rule = 'What colour is the ball?", options = ["red", "green", "blue", "none"], option = "red'
    empty, red, blue = (scenes.image(4, colour, (96, 160)) for colour in ("none", "red", "blue"))
    text = text.replace("Is it red?", rule)
    with opened(tmp_path, text, load=lambda keys: d3_apple.load("sample")) as site:
        export = {"url": "/api/export", "params": {"camera": "porch"}}
        assert "no marked event" in site.client.get(**export).json()["error"]
        site.show("porch", empty, empty, blue, blue, blue)
        right, false = visits(site, "porch", [3, 1], red, empty, pause=8)
        site.show("porch", red, empty, empty, red)
        crowded = site.events[-1]["id"]
        visits(site, "porch", [], red, empty, pause=7)
        for id, verdict in (right, "right"), (false, "false"), (crowded, "false"):
            mark(site, id, verdict)
        query = {"camera": "porch", "rule": "red", "at": site.looks[1]["time"], "seconds": 2}
        missed = site.client.post("/api/missed", params=query).json()["id"]
        assert listed(site, show="missed") == [missed]
        zipfile.ZipFile(io.BytesIO(site.client.get(**export).content)).extractall(tmp_path / "out")
    monkeypatch.chdir(tmp_path / "out")
    readme = (tmp_path / "out" / "README.txt").read_text()
    assert f"{crowded} (false), since its clip shows another event" in readme
    finished = d3(*shlex.split(readme.splitlines()[0])[1:], "--model", "sample", "--json")
    assert finished.status == 0, finished.err
    figures = json.loads(finished.out)["rules"]["red"]
    mistakes = {(mistake["id"], mistake["kind"]) for mistake in figures["mistakes"]}
    assert (figures["caught"], mistakes) == (1, {(false, "false alarm"), (missed, "miss")})


MISSED = "POST /api/missed?camera=porch&seconds=5"


def test_a_mistake_gets_one_line(site):
    now = time.time()
    for request, status, words in [
        ("GET /api/live?camera=attic", 404, "no camera 'attic'"),
        ("GET /api/events/gone/clip", 404, "no such event"),
        ("GET /api/events?show=some", 422, "show: "),
        ("GET /api/plots?since=0&bucket=1", 422, "buckets"),
        ("GET /api/plots?since=nan&bucket=1", 422, "since: "),
        ("GET /api/pause", 405, "Method Not Allowed"),
        (f"{MISSED}&rule=rid&at={now}", 422, "no rule 'rid'"),
        (f"{MISSED}&rule=red&at={now + 3600}", 422, "future"),
        (f"{MISSED}&rule=red&at=0", 422, "longer ago"),
    ]:
        response = site.client.request(*request.split())
        assert (response.status_code, words in response.json()["error"]) == (status, True), request


def test_names_stay_text_in_metrics(tmp_path):
    with opened(tmp_path, AWKWARD_CAMERA) as site:
        site.show(AWKWARD, RED)
        families = text_string_to_metric_families(site.client.get("/metrics").text)
    samples = [(one.name, one.labels, one.value) for family in families for one in family.samples]
    assert ("d3_rule_probability", {"camera": AWKWARD, "rule": AWKWARD}, 0.9) in samples
    assert ("d3_looks_total", {"camera": AWKWARD, "fate": "made"}, 1) in samples


def test_other_sites_are_refused(tmp_path):
    with opened(tmp_path, cameras("porch"), 'allow_hosts = ["studio.local"]') as site:
        refused = site.client.get("/api/site", headers={"host": "other.example"})
        assert (refused.status_code, "allow_hosts" in refused.json()["error"]) == (403, True)
        assert site.client.get("/api/site", headers={"host": "studio.local"}).status_code == 200
        for origin in "http://other.example", "http://127.0.0.1:3000":
            pause = site.client.post("/api/pause?camera=porch&paused=1", headers={"origin": origin})
            assert (pause.status_code, site.service.is_paused("porch")) == (403, False)


def test_a_key_guards_all_but_the_page_and_health(tmp_path):
    with opened(tmp_path, cameras("porch"), f'key = "{KEY}"') as site:
        (id,) = visits(site, "porch", [1], pause=6)
        for path in "/", "/page/site.js", "/page/theme.css", "/health":
            assert "porch" not in site.client.get(path).raise_for_status().text
        media = [f"/api/events/{id}/{kind}" for kind in ("snapshot", "clip")]
        for path in "/metrics", "/api/site", "/api/live?camera=porch", *media:
            assert site.client.get(path).status_code == 401
            assert site.client.get(path, headers={"authorization": f"Bearer {KEY}"}).is_success
    assert KEY not in repr((site.messages, site.service.config))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('host = "0.0.0.0"', "dashboard.host: this lets other machines in; add key = "),
        ('key = "two words"', "dashboard.key: this must be printable ASCII"),
        ('allow_hosts = ["http://studio.local"]', "dashboard.allow_hosts: list names alone"),
    ],
)
def test_unsafe_or_mistaken_settings_are_refused(tmp_path, settings, words):
    with (
        pytest.raises(d3_apple.D3Error, match=re.escape(words)),
        with_dashboard(tmp_path, cameras("porch"), settings),
    ):
        pass


def test_an_edit_can_add_a_key_on_the_same_port(site):
    port = httpx.URL(site.url).port
    site.client.get("/api/site")  # A page is open.
    site.path.write_text(f'[dashboard]\nport = {port}\nkey = "{KEY}"\n{cameras("porch")}')
    site.service.apply(read_config(site.path))
    assert httpx.get(f"{site.url}/api/site", trust_env=False).status_code == 401


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        text = f"[dashboard]\nport = {taken.getsockname()[1]}\n{cameras('porch')}"
        with pytest.raises(d3_apple.D3Error, match="choose another port"), running(tmp_path, text):
            pass
