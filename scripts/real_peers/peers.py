"""The programs that a site talks to, each as a process on a loopback port."""

import getpass
import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import cv2
import httpx
import yaml

PATIENCE = 120.0
SECRETS = {
    "BROKER_PASSWORD": "br0ker p@ss/#",
    "CAMERA_PASSWORD": "c@mera#pass",
    "NTFY_TOKEN": "tk_" + "secret0" * 4 + "x",
}
_VISITS = Path(__file__).parents[2] / "examples/eval/visits.mp4"


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.1)


class Peer:
    """It can be started again after it stops. Its output gathers in `log` and `errors`."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.log, self.errors = folder, folder / f"{name}.log", folder / f"{name}.err"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.kill()

    def run(self, *command: object) -> None:
        with self.log.open("ab") as log, self.errors.open("ab") as errors:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=os.environ | SECRETS,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=errors,
                bufsize=0,
            )

    def write(self, content: bytes) -> None:
        assert self.process and self.process.stdin
        self.process.stdin.write(content)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def lines(self) -> list[Any]:
        """Each whole line of JSON that it has printed."""
        return [json.loads(line) for line in self.log.read_bytes().split(b"\n")[:-1]]


class Server(Peer):
    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder, name)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port: int = listener.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"

    def serve(self, *command: object) -> None:
        self.run(*command)
        wait_for(self._is_listening)

    def _is_listening(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


class Mosquitto(Server):
    def start(self) -> None:
        """It wants a login, and keeps nothing from before."""
        (users := self.folder / "users").touch(0o600)
        for user in "d3", "home":
            password = SECRETS["BROKER_PASSWORD"]
            subprocess.run(["mosquitto_passwd", "-b", users, user, password], check=True)
        (settings := self.folder / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\npassword_file {users}\n"
        )
        self.serve("mosquitto", "-c", settings)


class Ntfy(Server):
    def start(self, *, attachments: bool) -> None:
        """Anyone may read, but publishing takes the token."""
        settings = {
            "listen-http": self.host,
            "base-url": f"http://{self.host}",
            "cache-file": "ntfy-cache.db",
            "auth-file": "ntfy-users.db",
            "auth-default-access": "read-only",
            "auth-users": [f"d3:$2a$10${'x' * 53}:admin"],  # a hash that no password has
            "auth-tokens": [f"d3:{SECRETS['NTFY_TOKEN']}"],
            "visitor-request-limit-exempt-hosts": "127.0.0.1",
            **({"attachment-cache-dir": "ntfy-files"} if attachments else {}),
        }
        (file := self.folder / "ntfy.yml").write_text(yaml.safe_dump(settings))
        self.serve("ntfy", "serve", "--config", file)

    def messages(self, topic: str) -> list[Any]:
        answer = httpx.get(f"http://{self.host}/{topic}/json?poll=1", trust_env=False)
        return [json.loads(line) for line in answer.raise_for_status().content.splitlines()]


class MediaMtx(Server):
    """With FFmpeg, a camera at /door, which shows a ball while `has_ball` is set."""

    has_ball = False

    def start(self) -> None:
        viewer = {"user": "viewer", "pass": SECRETS["CAMERA_PASSWORD"]}
        settings = {
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "rtspAddress": self.host,
            "rtspTransports": ["tcp"],
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {**viewer, "permissions": [{"action": "read"}]},
            ],
            "paths": {"door": None},
        }
        (file := self.folder / "mediamtx.yml").write_text(yaml.safe_dump(settings))
        self.serve("mediamtx", file)
        threading.Thread(target=self._publish, daemon=True).start()

    def _publish(self) -> None:
        """FFmpeg ends when the server does."""
        video = cv2.VideoCapture(str(_VISITS))
        frames = [video.read()[1] for _ in range(24)]  # The ball comes at the 16th.
        encode = (
            "ffmpeg -v error -f rawvideo -pixel_format bgr24 -video_size 160x96 -framerate 5 -i - "
            "-c:v libx264 -preset ultrafast -tune zerolatency -pix_fmt yuv420p -g 5 "
            f"-f rtsp -rtsp_transport tcp rtsp://{self.host}/door"
        )
        with Peer(self.folder, "ffmpeg") as ffmpeg, suppress(BrokenPipeError):
            ffmpeg.run(*encode.split())
            while True:
                ffmpeg.write(frames[-1 if self.has_ball else 0].tobytes())
                time.sleep(0.2)


class HomeAssistant(Peer):
    def start(self, python: Path, broker: Mosquitto) -> None:
        self.log.write_text("{}\n")
        self.run(python, Path(__file__).with_name("home_assistant.py"), "home", broker.port)

    def stop(self) -> None:
        assert self.process
        self.process.communicate(timeout=PATIENCE)

    @property
    def entities(self) -> dict[str, Any]:
        return dict(self.lines()[-1])

    def shows(self, entity: str, state: str) -> bool:
        return bool(self.entities.get(entity, {}).get("state") == state)


class Site(Peer):
    def d3(self, *arguments: str) -> None:
        self.run(sys.executable, "-m", "d3_apple", *arguments, "--config", "site.toml")

    def status(self) -> int:
        assert self.process
        return self.process.wait(PATIENCE)
