"""Retake docs/images/dashboard.png from `d3 demo --cameras`, which it runs for two minutes."""

import io
import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx
from PIL import Image
from playwright.sync_api import ViewportSize, sync_playwright

TARGET = Path(__file__).parents[1] / "docs" / "images" / "dashboard.png"
DESKTOP, PHONE = ViewportSize(width=1280, height=996), ViewportSize(width=390, height=996)
SECONDS = 103  # A ball is then about to come to the porch for the third time.
BRIEF_SECONDS = 7  # of an alarm for a ball that only flew past


def mark_the_driveway(url: str) -> None:
    with httpx.Client(base_url=f"{url}/api", trust_env=False, timeout=60) as client:
        for event in client.get("/events", params={"camera": "Driveway"}).json()["events"]:
            if event["until"]:
                verdict = "false" if event["until"] - event["at"] < BRIEF_SECONDS else "right"
                client.put(f"/events/{event['id']}/mark", params={"verdict": verdict})


def photograph(url: str) -> Image.Image:
    """A desktop in the light, beside a phone in the dark."""
    began = time.monotonic()
    sheet = Image.new("RGB", (DESKTOP["width"] + PHONE["width"], DESKTOP["height"]))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport=DESKTOP)
        time.sleep(max(0, began + SECONDS - time.monotonic()))
        mark_the_driveway(url)
        page.goto(url)
        page.wait_for_selector(".advice")
        page.wait_for_selector(".camera:first-child[data-alarmed=true]")
        page.wait_for_timeout(1500)
        sheet.paste(Image.open(io.BytesIO(page.screenshot())))
        page.set_viewport_size(PHONE)
        page.emulate_media(color_scheme="dark")
        sheet.paste(Image.open(io.BytesIO(page.screenshot())), (DESKTOP["width"], 0))
    return sheet


command = [sys.executable, "-m", "d3_apple", "demo", "--cameras"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
    try:
        url = next(line for line in demo.stderr or () if "dashboard is at" in line).split()[-1]
        photograph(url).save(TARGET, optimize=True)
    finally:
        demo.terminate()
