"""Run `d3 watch --config` between real MediaMTX, Mosquitto, Home Assistant and ntfy, on loopback.

    apt-get install mosquitto ffmpeg
    micromamba create -y -p /tmp/peers -c conda-forge python=3.14 uv ntfy mediamtx
    /tmp/peers/bin/uv pip install --python /tmp/peers/bin/python \\
        homeassistant==2026.12.2 paho-mqtt==2.1.0 aiohasupervisor==0.11.0
    python scripts/real_peers/run.py /tmp/peers

It prints each thing that it has seen, and stops at the first that it does not see. Home Assistant
will log that it lost the broker, which is killed on purpose.
"""

import argparse
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from peers import SECRETS, HomeAssistant, MediaMtx, Mosquitto, Ntfy, Site, wait_for

AWKWARD = "Vår/hage #1 + {{ 2 }}"
SENSOR, SWITCH = "binary_sensor.porch_ball", "switch.porch_paused"


def see(claim: str, condition: Callable[[], object]) -> None:
    try:
        wait_for(condition)
    except TimeoutError:
        raise SystemExit(f"NOT SEEN  {claim}") from None
    print(f"seen      {claim}", flush=True)


class Trial:
    def __init__(self, folder: Path, python: Path, cleanup: ExitStack) -> None:
        self.folder, self.python = folder, python
        self.broker = cleanup.enter_context(Mosquitto(folder, "mosquitto"))
        self.ntfy = cleanup.enter_context(Ntfy(folder, "ntfy"))
        self.camera = cleanup.enter_context(MediaMtx(folder, "mediamtx"))
        self.home = cleanup.enter_context(HomeAssistant(folder, "home-assistant"))
        self.site = cleanup.enter_context(Site(folder, "d3"))
        self.checker = cleanup.enter_context(Site(folder, "d3-check"))

    def save(self, *cameras: str) -> None:
        text = f"""
            model = "sample"
            rules.ball.question = "Is there a ball?"
            mqtt.url = "mqtt://d3:${{BROKER_PASSWORD}}@{self.broker.host}"
            ntfy = {{ url = "http://{self.ntfy.host}/alarms", token = "${{NTFY_TOKEN}}" }}
            [webhooks.log]  # ntfy keeps what is posted to it
            url = "http://{self.ntfy.host}/hook"
            token = "${{NTFY_TOKEN}}"
        """
        for name in cameras:
            source = f"rtsp://viewer:${{CAMERA_PASSWORD}}@{self.camera.host}/door"
            text += f'[cameras.{json.dumps(name)}]\nsource = "{source}"\n'
        (self.folder / "site.toml").write_text(text)

    def last_start(self) -> str:
        starts = [event for event in self.site.lines() if event["event"] == "start"]
        return str([event for event in starts if event["camera"] == "porch"][-1]["id"])

    def alarms(self) -> list[Any]:
        return [one for one in self.ntfy.messages("alarms") if one["message"].startswith("Started")]

    def snapshot(self) -> bytes:
        return (self.folder / "events/media" / f"{self.last_start()}.jpg").read_bytes()

    def home_has_the_snapshot(self) -> bool:
        shown = self.home.entities.get("image.porch_ball_snapshot", {}).get("sha256")
        return bool(shown == hashlib.sha256(self.snapshot()).hexdigest())

    def sensor(self, state: str, when: str) -> None:
        see(f"the sensor is {state} {when}", lambda: self.home.shows(SENSOR, state))

    def begin(self) -> None:
        self.broker.start()
        self.home.start(self.python, self.broker)
        self.ntfy.start(attachments=True)
        self.camera.start()
        self.save("porch", AWKWARD)
        wait_for(lambda: "is publishing" in self.camera.log.read_text())
        self.checker.d3("watch", "--check")
        see("--check passes", lambda: self.checker.status() == 0)
        self.site.d3("watch", "--json")
        see("two cameras are ten entities", lambda: len(self.home.entities) == 10)
        names = [entity["name"] for entity in self.home.entities.values()]
        see("an awkward name is shown as typed", lambda: f"{AWKWARD} ball" in names)
        self.sensor("off", "at first")

    def visit(self) -> None:
        self.camera.has_ball = True
        self.sensor("on", "when the ball comes")
        see("Home Assistant has the stored snapshot", self.home_has_the_snapshot)
        probability = "sensor.porch_ball_probability"
        see("it has the probability", lambda: int(self.home.entities[probability]["state"]) >= 80)
        titles = {"porch: ball", f"{AWKWARD}: ball"}
        see("ntfy has both alarms", lambda: {one["title"] for one in self.alarms()} == titles)
        (url,) = (one["attachment"]["url"] for one in self.alarms() if "porch" in one["title"])
        attached = httpx.get(url, trust_env=False).content
        see("ntfy has the stored snapshot", lambda: attached == self.snapshot())

    def edit(self) -> None:
        self.save("porch")
        see(
            "a camera deleted from the file loses its entities",
            lambda: len(self.home.entities) == 5,
        )

    def restart_the_peers(self) -> None:
        self.home.stop()
        self.home.start(self.python, self.broker)
        self.sensor("on", "after Home Assistant restarts")
        see("it has the snapshot again", self.home_has_the_snapshot)
        self.broker.kill()
        self.sensor("unavailable", "without the broker")
        self.camera.has_ball = False
        wait_for(lambda: self.site.lines()[-1].get("start") == self.last_start())
        self.broker.start()
        self.sensor("off", "once the broker is back, since the ball left meanwhile")
        self.camera.kill()
        self.sensor("unavailable", "without the camera")
        see("ntfy is told", lambda: "offline" in self.ntfy.messages("alarms")[-1]["message"])
        self.camera.start()
        self.sensor("off", "once the camera is back")

    def pause(self) -> None:
        self.home.write(f"turn_on {SWITCH}\n".encode())
        see("the switch pauses the camera", lambda: self.home.shows(SWITCH, "on"))
        self.sensor("unavailable", "while it is paused")
        self.home.write(f"turn_off {SWITCH}\n".encode())
        self.sensor("off", "when it is resumed")

    def crash(self) -> None:
        self.ntfy.kill()
        self.camera.has_ball = True
        self.sensor("on", "while ntfy is down")
        self.site.kill()
        self.sensor("unavailable", "after SIGKILL, by the will")
        self.camera.has_ball = False
        self.ntfy.start(attachments=False)
        self.site.d3("watch", "--json")
        self.sensor("off", "after the service restarts")
        see("the alarm that waited reaches ntfy", lambda: len(self.alarms()) == 3)
        see(
            "it is text, as attachments are now refused",
            lambda: "attachment" not in self.alarms()[2],
        )

    def end(self) -> None:
        assert self.site.process
        self.site.process.terminate()
        see("SIGTERM ends it with status 0", lambda: self.site.status() == 0)
        self.sensor("unavailable", "after that")
        posted = [json.loads(one["message"]) for one in self.ntfy.messages("hook")[1:]]
        see(
            f"the webhook had all {len(posted)} events, in order",
            lambda: posted == self.site.lines(),
        )
        logs = [*self.folder.glob("d3*"), *self.folder.glob("events/*.*")]
        written = b"".join(file.read_bytes() for file in logs)
        spellings = [one.encode() for s in SECRETS.values() for one in (s, quote(s, safe=""))]
        see("no log or store has a secret", lambda: not any(one in written for one in spellings))
        complaints = re.findall(r"(?:WARNING|ERROR):.*", self.home.errors.read_text())
        print("Home Assistant logged:", *sorted(set(complaints)) or ["nothing"], sep="\n  ")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peers", type=Path, help="the environment that has Home Assistant")
    programs = parser.parse_args().peers.absolute() / "bin"
    os.environ["PATH"] += f":/usr/sbin:{programs}"
    folder = Path(tempfile.mkdtemp(prefix="d3-real-peers-"))
    print(f"The logs are in {folder}", flush=True)
    with ExitStack() as cleanup:
        trial = Trial(folder, programs / "python", cleanup)
        trial.begin()
        trial.visit()
        trial.edit()
        trial.restart_the_peers()
        trial.pause()
        trial.crash()
        trial.end()


if __name__ == "__main__":
    main()
