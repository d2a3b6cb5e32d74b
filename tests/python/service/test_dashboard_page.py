"""The dashboard in a real browser, at a desktop's width and a phone's."""

import time
import zipfile
from unittest.mock import Mock

import pytest
from playwright.sync_api import expect

from d3_apple._service.turns import Load
from d3_apple._watch.sources import Status
from support.browser import launched, watched
from support.dashboard import AWKWARD, AWKWARD_CAMERA, KEY, visits, with_dashboard
from support.site import cameras
from support.watching import BLUE, PATIENCE, RED

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def tab():
    with launched() as browser:
        tab = browser.new_page(timezone_id="Asia/Kolkata")
        tab.set_default_timeout(PATIENCE * 1000)
        yield tab


@pytest.fixture
def page(tab):
    tab.set_viewport_size({"width": 1280, "height": 900})
    with watched(tab):
        yield tab


def expect_image(image):
    expect(image).to_have_js_property("naturalWidth", 96)


def test_from_the_key_to_a_suggestion_and_its_clips(page, tmp_path):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with with_dashboard(tmp_path, cameras("porch"), f'key = "{KEY}"') as site:
        visits(site, "porch", [1, 4])
        page.goto(site.url)
        page.fill("#key", "wrong")
        page.press("#key", "Enter")
        expect(page.locator("#wrong-key")).to_be_visible()
        page.fill("#key", KEY)
        page.press("#key", "Enter")
        expect_image(page.locator(".camera img"))
        expect(page.locator(".rule .plot > span")).to_have_text(["on 0.8", "off 0.5"])
        long, brief = (page.locator(".event").nth(place) for place in range(2))
        expect_image(brief.locator("img"))

        brief.get_by_label("False").click()
        with page.expect_response(lambda response: "/clip" in response.url) as clip:
            long.locator(".open").click()
        assert clip.value.headers["content-type"] == "image/webp"
        expect_image(page.locator("#detail img"))
        page.locator("#detail").get_by_label("Right").click()
        expect(page.locator(".gain")).to_contain_text("spared 1 of 1 false alarm and kept every")
        expect(page.locator(".settings dd")).to_have_text(["0.8", "0.5", "12"])  # 1, struck out
        page.keyboard.press("Escape")
        with page.expect_download() as download:
            page.click(".export")
        with zipfile.ZipFile(download.value.path()) as archive:
            assert archive.read("clips.jsonl").count(b"\n") == 2
    assert not [url for url in urls if KEY in url]
    expect(page.locator("#problem")).to_contain_text("does not answer")


def test_a_phone_shows_names_as_text_and_takes_a_missed_event(page, tmp_path):
    page.set_viewport_size({"width": 360, "height": 740})

    def assert_it_fits():
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    with with_dashboard(tmp_path, AWKWARD_CAMERA) as site:
        visits(site, AWKWARD, [1] * 9, pause=1)
        page.goto(site.url)
        expect_image(page.locator(".camera img"))
        assert page.locator(".camera h3, .rule .name").all_text_contents() == [AWKWARD] * 2
        assert_it_fits()
        page.click("#views [value=history]")
        page.select_option("#filters [name=camera]", AWKWARD)
        page.click("#older")
        expect(page.locator(".event")).to_have_count(1)
        assert_it_fits()
        page.select_option("#filters [name=show]", "missed")
        page.click("#add-missed")
        page.click("#missed .primary")
        expect(page.locator(".event[data-kind=missed]")).to_have_count(1)
        (event,) = page.request.get(f"{site.url}/api/events?show=missed").json()["events"]
        assert event["at"] == pytest.approx(time.time(), abs=600)  # in spite of the time zone
        page.click("#views [value=tuning]")
        expect(page.locator(".marks")).to_have_text("1 missed")
        assert_it_fits()
        assert page.locator("img[src=x]").count() == 0


def test_a_service_that_falls_silent_is_not_all_well(page, tmp_path):
    with with_dashboard(tmp_path, cameras("porch")) as site:
        page.goto(site.url)
        expect(page.locator("#verdict")).to_have_text("All well")
        with site.service.lock:  # The next answer waits for it.
            page.evaluate("""() => {
                const timeout = AbortSignal.timeout.bind(AbortSignal);
                AbortSignal.timeout = () => timeout(1);
            }""")
            expect(page.locator("#verdict")).to_have_text("Out of touch")


def test_it_shows_trouble_and_asks_nothing_while_hidden(page, tmp_path, monkeypatch):
    with with_dashboard(tmp_path, cameras("porch", "yard", "shed", "gate")) as site:
        site.show("porch", RED)
        site.show("yard", BLUE, Status(time.monotonic(), "unplugged"))
        monkeypatch.setattr(site.model, "system_one", Mock(side_effect=MemoryError))
        site.show("shed", BLUE)
        monkeypatch.setattr(site.service.turns, "load", lambda: Load(1, 0.4, 3, True))
        page.goto(site.url)
        page.locator(".pause").last.click()
        expect(page.locator(".health")).to_have_text(["overloaded", "offline", "blind", "paused"])
        expect(page.locator(".reason").nth(1)).to_contain_text("unplugged")
        expect(page.locator("#problem")).to_contain_text("too late for 40%")

        # The loop then waits for the page to come back, and has no timer running.
        page.evaluate("""() => {
            Object.defineProperty(document, "hidden", { value: true, configurable: true });
            const listen = document.addEventListener.bind(document);
            document.addEventListener = (name, ...rest) => {
                document.body.dataset.awaited = name;
                listen(name, ...rest);
            };
        }""")
        expect(page.locator("body")).to_have_attribute("data-awaited", "visibilitychange")
        with page.expect_request(lambda request: "/api/site" in request.url):
            page.evaluate(
                "delete document.hidden, document.dispatchEvent(new Event('visibilitychange'))"
            )
