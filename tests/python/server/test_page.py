"""The page and the API docs, in a real browser with a fake camera."""

import ast
import json
import subprocess

import pytest
from playwright.sync_api import expect

from d3_apple._sample import DEMO_IMAGE, DEMO_TEXT, DEMO_VIDEO, NOTICE, TEXT_QUESTIONS, scenes
from support.browser import launched, watched
from support.media import MEDIA
from support.serving import PATIENCE, b64, close_to, png, serving

AWKWARD = "<img src=x onerror=alert(1)> it's \"$HOME\" `id` \\n é 🙂 \x7f\nEOF\n'''"
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser


@pytest.fixture(scope="module")
def sample_url(sample_model):
    with serving(sample_model) as url:
        yield url


@pytest.fixture(scope="module")
def tab(browser):
    permissions = ["camera", "clipboard-read", "clipboard-write"]
    tab = browser.new_context(permissions=permissions, reduced_motion="reduce").new_page()
    tab.set_default_timeout(PATIENCE * 1000)
    return tab


@pytest.fixture
def page(tab):
    with watched(tab):
        yield tab


def settle(page):
    expect(page.locator("#asking")).to_have_attribute("aria-busy", "false")


def visit(page, url):
    page.goto(url)
    settle(page)


def shown(card):
    return [
        float(text.rstrip("%")) / 100 for text in card.locator(".probability").all_inner_texts()
    ]


def copied(page, language):
    page.click(f"#languages [value={language}]")
    page.evaluate("navigator.clipboard.writeText('')")
    page.click("#copy")
    while not (text := page.evaluate("navigator.clipboard.readText()")):
        page.wait_for_timeout(20)
    return text


def test_it_opens_with_what_the_sample_knows(page, sample_url, sample_model):
    visit(page, sample_url)
    expect(page.locator("#notice")).to_have_text(NOTICE)
    team = sample_model.system_one(DEMO_TEXT, TEXT_QUESTIONS)["answers"]["team"]
    card = page.locator(".question").first
    assert shown(card) == pytest.approx(list(team["probabilities"].values()), abs=6e-4)
    widths = [part.bounding_box()["width"] for part in card.locator(".winner, .winner .bar").all()]
    assert widths[1] / widths[0] == pytest.approx(max(shown(card)), abs=0.01)
    assert float(page.inner_text("#latency")) > 0

    page.fill("#state", "My parcel never arrived. I do not want a refund.")
    expect(page.locator(".verdict").nth(1)).to_have_text("no")
    for example, colour in (("Image", "red"), ("Clip", "blue")):
        page.click(f"#examples >> text={example}")
        expect(page.locator(".verdict")).to_have_text(["yes", colour])


def test_dropping_choosing_and_removing_files(page, sample_url):
    visit(page, sample_url)
    page.click("#examples >> text=Image")
    page.click("#files .remove")
    drop = """async (base64) => {
        const dataTransfer = new DataTransfer();
        const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
        dataTransfer.items.add(new File([bytes], "<b>green.png", {type: "image/png"}));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(drop, b64(png(scenes.image(1, "green"))))
    expect(page.locator(".verdict")).to_have_text(["yes", "green"])
    expect(page.locator("#files span")).to_have_text("<b>green.png")
    page.click("#files .remove")
    page.set_input_files("#picker", DEMO_VIDEO)
    expect(page.locator(".verdict")).to_have_text(["yes", "blue"])
    page.set_input_files("#picker", {"name": "a.png", "mimeType": "image/png", "buffer": b"text"})
    expect(page.locator("#problem")).to_contain_text("images[0]: this is not a JPEG")
    expect(page.locator(".verdict")).to_have_text(["", ""])


def test_boxes_are_drawn_over_the_picture_and_the_clip(page, ultra_model, sample_url):
    def drawn(media):
        """The outline as fractions of a square picture, which is centred in its element."""
        frame, outline = (page.locator(one).bounding_box() for one in (media, ".outline"))
        side = frame["height"]
        left = (outline["x"] - frame["x"] - (frame["width"] - side) / 2) / side
        top = (outline["y"] - frame["y"]) / side
        return [top, top + outline["height"] / side, left, left + outline["width"] / side]

    visit(page, sample_url)
    expect(page.locator("#add [value=box]")).to_be_hidden()
    box, image = (
        {"type": "box", "instructions": "the ball"},
        png(scenes.image(1, "red", (256, 256))),
    )
    with serving(ultra_model) as url:
        visit(page, url)
        page.fill("#state", "")
        while page.locator(".question").count():
            page.locator(".question .heading .remove").first.click()
        page.click("#add [value=box]")
        page.fill(".instructions", box["instructions"])
        expect(page.locator(".error")).to_have_text("a box question needs an image")
        page.set_input_files("#picker", {"name": "a.png", "mimeType": "image/png", "buffer": image})
        expect(page.locator(".outline")).to_be_visible()
        expected = ultra_model.system_one("", {"q": box}, [image])["answers"]["q"]["box"]
        assert drawn("#files img") == pytest.approx(list(expected.values()), abs=0.005)

        page.click("#files .remove")
        page.fill(".at input", "0")
        page.set_input_files("#picker", MEDIA / "no_count.webm")  # which every browser plays
        expect(page.locator(".found")).to_contain_text(" s")
        expect(page.locator(".outline")).to_be_visible()
        expect(page.locator("#files video")).to_have_js_property("paused", True)
        page.click("#add [value=track]")
        page.locator(".instructions").last.fill("the ball")
        expect(page.locator(".verdict").last).to_contain_text("in view")
        expect(page.locator("#files video")).to_have_js_property("paused", False)
        expect(page.locator(".outline")).to_have_count(2)


def test_the_camera_keeps_asking_until_it_is_switched_off(page, sample_url):
    def answered(condition):
        return page.expect_response(
            lambda response: response.ok and condition(response.request.post_data_json or {})
        )

    visit(page, sample_url)
    with answered(lambda request: "images" in request) as first:
        page.click("#examples >> text=Camera")
    images = first.value.request.post_data_json["images"]
    with answered(lambda request: request.get("images", images) != images):
        pass
    with answered(lambda request: len(request.get("videos", [[]])[0]) > 1):
        page.check("#as-clip")
    stream = page.evaluate_handle("document.querySelector('#preview').srcObject")
    page.click("#camera")
    assert stream.evaluate("stream => stream.getTracks()[0].readyState") == "ended"
    settle(page)


def test_a_bad_question_fails_alone(page, url):
    visit(page, url)
    expect(page.locator("#notice")).to_be_hidden()
    page.click("#add [value=score]")
    card = page.locator(".question").last
    for _ in range(2):
        card.locator(".option .remove").first.click()
    expect(card.locator(".error")).to_contain_text("2 to 10 levels")
    expect(page.locator(".winner")).to_have_count(3)
    card.locator(".id").fill("team")
    expect(card.locator(".error")).to_contain_text("an id of its own")


def test_with_a_key_awkward_text_is_copied_as_code_that_runs(page, tiny_model, monkeypatch, capsys):
    name = AWKWARD.splitlines()[0]
    criteria = {"2": "charges, invoices and refunds", "1": name, name: None, "__proto__": None}
    questions = {name: {"type": "choice", "instructions": name, "criteria": criteria}}
    expected = tiny_model.system_one(AWKWARD, questions, [DEMO_IMAGE])["answers"]
    monkeypatch.setenv("DECISION_API_KEY", "sesame")
    with serving(tiny_model, api_key="sesame") as url:
        visit(page, url)
        for _ in range(2):
            page.locator(".question .heading .remove").last.click()
        page.fill("#state", AWKWARD)
        page.fill(".id", name)
        page.fill(".instructions", name)
        page.click(".more")
        for row, (option, meaning) in zip(
            page.locator(".option").all(), criteria.items(), strict=True
        ):
            row.locator(".name").fill(option)
            row.locator(".meaning").fill(meaning or "")
        page.set_input_files("#picker", DEMO_IMAGE)
        expect(page.locator("#files img")).to_be_visible()
        page.fill("#key", "sesame")
        settle(page)
        probabilities = list(expected[name]["probabilities"].values())
        assert shown(page.locator(".question")) == pytest.approx(probabilities, abs=6e-4)
        assert page.locator("img[src=x]").count() == 0

        curl, python = copied(page, "curl"), copied(page, "python")
        assert "sesame" not in curl + python
        shell = subprocess.run(["sh"], input=curl.encode(), capture_output=True, check=True)
        assert json.loads(shell.stdout)["answers"] == close_to(expected)
        program = {}
        exec(python, program)
        program["model"].close()
        assert ast.literal_eval(capsys.readouterr().out) == close_to(expected)


def test_dark_and_phone_width(page, sample_url):
    visit(page, sample_url)
    background = "getComputedStyle(document.body).backgroundColor"
    light, size = page.evaluate(background), page.viewport_size
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.set_viewport_size({"width": 320, "height": 640})
    page.locator(".name").first.fill("W" * 80)
    settle(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(size)


def test_the_api_docs_work_offline(page, sample_url):
    page.goto(f"{sample_url}/docs#/default/systemOne")
    page.click("text=Try it out")
    with page.expect_response("**/v1/systemone") as sent:
        page.click("button.execute")
    assert list(sent.value.json()["answers"]) == list(TEXT_QUESTIONS)
