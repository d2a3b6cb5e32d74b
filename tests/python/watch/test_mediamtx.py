"""A real RTSP and HLS server, on loopback. It needs `mediamtx` and `ffmpeg` on the PATH."""

import os
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager

import pytest
import yaml

from d3_apple import MediaError, watch
from support.access import write_certificate
from support.watching import PATIENCE, RULES, changes, free_port, until

pytestmark = pytest.mark.skipif(
    "D3_TEST_MEDIAMTX" not in os.environ, reason="set D3_TEST_MEDIAMTX=1 to run against MediaMTX"
)

PASSWORD = "p#ss@w0rd"
PUBLISH = (
    "ffmpeg -v quiet -nostdin -re -f lavfi -i color=red:160x96:10 -c:v libx264 -preset ultrafast "
    "-pix_fmt yuv420p -g 10 -f rtsp -rtsp_transport tcp"
)


@contextmanager
def process(*command, **options):
    with subprocess.Popen(command, **options) as child:
        try:
            yield
        finally:
            child.kill()


class MediaMtx:
    def __init__(self, folder, method):
        self._folder, self._log = folder, folder / "log"
        self.hosts = {scheme: f"127.0.0.1:{free_port()}" for scheme in ("rtsp", "rtsps", "https")}
        self.fingerprint = write_certificate(pem := folder / "camera.pem")
        settings = {
            **dict.fromkeys(["rtmp", "webrtc", "srt"], False),
            **dict.fromkeys(["rtspServerKey", "rtspServerCert"], str(pem)),
            **dict.fromkeys(["hlsServerKey", "hlsServerCert"], str(pem)),
            "rtspAddress": self.hosts["rtsp"],
            "rtspsAddress": self.hosts["rtsps"],
            "rtspEncryption": "optional",
            "rtspTransports": ["tcp"],
            "rtspAuthMethods": [method],
            "hlsAddress": self.hosts["https"],
            "hlsEncryption": True,
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": "admin", "pass": PASSWORD, "permissions": [{"action": "read"}]},
            ],
            "paths": {"door": None},
        }
        if method == "digest":  # MediaMTX then wants every user to have a password.
            settings["authInternalUsers"][0] |= {"user": "camera", "pass": "camera"}
        (folder / "mediamtx.yml").write_text(yaml.safe_dump(settings))

    def url(self, scheme, password=PASSWORD):
        playlist = "/index.m3u8" if scheme == "https" else ""
        return f"{scheme}://admin:{password}@{self.hosts[scheme]}/door{playlist}"

    @contextmanager
    def running(self):
        with self._log.open("w") as log, process("mediamtx", cwd=self._folder, stdout=log):
            self.wait_for("[HLS] listener opened")
            with process(*PUBLISH.split(), f"rtsp://camera:camera@{self.hosts['rtsp']}/door"):
                self.wait_for("is publishing")
                yield

    def wait_for(self, words):
        deadline = time.monotonic() + PATIENCE
        while words not in (log := self._log.read_text()):
            assert time.monotonic() < deadline and "ERR" not in log, log
            time.sleep(0.05)
        return log


@pytest.fixture(scope="module", params=["basic", "digest"])
def server(request, tmp_path_factory):
    server = MediaMtx(tmp_path_factory.mktemp("mediamtx"), request.param)
    with server.running():
        yield server


def watching(model, url, **options):
    return closing(watch(model, url, RULES, timeout=PATIENCE, **options))


def test_the_right_password(model, server):
    with watching(model, server.url("rtsp")) as events:
        assert changes(until(events, "start")) == ["start"]


def test_a_wrong_password_is_tried_once(model, server):
    with pytest.raises(MediaError, match="the login was refused"):
        next(watch(model, server.url("rtsp", "wrong"), RULES, timeout=PATIENCE))
    refusal = "closed: authentication failed"
    assert server.wait_for(refusal).count(refusal) == 1


@pytest.mark.parametrize("scheme", ["rtsps", "https"])
def test_its_own_certificate(model, server, scheme):
    with pytest.raises(MediaError, match=f"--trust-certificate {server.fingerprint}"):
        next(watch(model, server.url(scheme), RULES, timeout=PATIENCE))
    with watching(model, server.url(scheme), trust_certificate=server.fingerprint) as events:
        assert changes(until(events, "start")) == ["start"]


def test_a_restart(model, tmp_path):
    server = MediaMtx(tmp_path, "digest")
    with ExitStack() as first_run, watching(model, server.url("rtsp"), looks=True) as events:
        first_run.enter_context(server.running())
        until(events, "start")
        first_run.close()
        assert changes(until(events, "offline")) == ["offline"]
        with server.running():
            assert changes(until(events, "look")) == ["online"]
