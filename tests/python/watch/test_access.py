"""Logins, certificates and proxies, which work alike for every URL that is opened."""

import ipaddress
import os
import socket
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest
from cryptography import x509
from PIL import Image

import d3_apple
from d3_apple import BackendError, Limits, MediaError, watch
from d3_apple._core import certificates, login
from d3_apple._core.urls import connection_hint, is_local, read_address
from d3_apple._media.download import download
from d3_apple._watch.sinks import DeliveryError
from d3_apple._watch.sinks.webhook import Webhook
from d3_apple._watch.sources import live
from d3_apple._watch.sources.streams import Stream
from support.access import Guard, serve_tls, write_certificate
from support.media import MEDIA, encoded
from support.watching import (
    PATIENCE,
    QUICK,
    RED,
    RULES,
    RedModel,
    file_server,
    mjpeg_camera,
    receiver,
    rtsp_camera,
    solid,
    until,
)

JPEG = encoded(Image.fromarray(solid(RED)), "JPEG")
STREAM = (MEDIA / "stream.ts").read_bytes()
FAILURES = (MediaError, DeliveryError)
ODD = "p#a/s?s@w:ö rd%"


def looking(url, **options):
    return closing(watch(RedModel(), url, RULES, timeout=PATIENCE, looks=True, **QUICK, **options))


def look(url, **options):
    with looking(url, **options) as events:
        assert next(events)["event"] == "look"


def fetch(url):
    assert download(url, Limits()) == JPEG


def post(url):
    with Webhook(url, ()) as webhook:
        webhook.send({"event": "start"})


# Each way of opening a URL: its scheme, its server and its use.
USES = {
    "rtsp": ("rtsp", rtsp_camera, look),
    "mjpeg": ("http", mjpeg_camera, look),
    "recording": ("http", lambda **access: file_server({"/it": STREAM}, **access), look),
    "download": ("http", lambda **access: file_server({"/it": JPEG}, **access), fetch),
    "webhook": ("http", receiver, post),
}
every_use = pytest.mark.parametrize("kind", USES)


@contextmanager
def site(kind, guard, password="hunter2", tls=False):
    scheme, server, use = USES[kind]
    with server(guard=guard, tls=tls) as running:
        yield running, f"{scheme}{'s' * tls}://admin:{password}@{running.host}/it", use


@pytest.fixture(autouse=True)
def no_refusal_is_remembered():
    login._account.cache_clear()  # A port may come round again.


@every_use
@pytest.mark.parametrize("schemes", [["Basic"], ["MD5"], ["SHA-512-256", "SHA-256"]], ids="+".join)
def test_any_login_works_with_a_password_as_typed(kind, schemes):
    with site(kind, guard := Guard(*schemes, password=ODD), ODD) as (_, url, use):
        use(url)
    assert guard.tries == (kind == "webhook" and schemes != ["Basic"])  # It alone does not wait.


@every_use
def test_a_wrong_password_is_named_and_not_tried_again(kind):
    with site(kind, guard := Guard("MD5", password="other")) as (server, url, use):
        with pytest.raises(FAILURES, match="the login was refused") as caught:
            use(url)
        assert guard.tries == 1 + (kind == "webhook")
        with pytest.raises(FAILURES, match="no USER:PASSWORD@"):
            use(url.replace("admin:hunter2@", ""))
    assert use is not look or server.host in str(caught.value)
    told = traceback.format_exception(caught.value)
    assert "hunter2" not in "".join(line for line in told if not line.startswith("  File"))


def test_all_who_share_a_wrong_password_try_three_times_and_then_rest(monkeypatch):
    with site("download", guard := Guard("MD5", password="other")) as (_, url, _):
        with ThreadPoolExecutor(8) as pool:
            errors = [pool.submit(fetch, url) for _ in range(8)]
        assert sum("not tried for 10 minutes" in str(one.exception()) for one in errors) == 5
        assert guard.tries == 3
        fetch(url.replace("hunter2", "other"))
        guard.password = "hunter2"
        monkeypatch.setattr(login, "_REST_SECONDS", 0)
        fetch(url)


def test_a_password_that_is_changed_ends_a_running_watch(monkeypatch):
    monkeypatch.setattr(live, "_REFUSED_PAUSE", 0)
    guard = Guard("MD5")
    with (
        file_server({"/now.jpg": JPEG}, guard=guard) as server,
        looking(f"http://admin:hunter2@{server.host}/now.jpg") as events,
    ):
        until(events, "look")
        guard.password = "other"
        assert "the login was refused" in until(events, "offline")[-1]["reason"]
        with pytest.raises(MediaError, match="the login was refused"):
            until(events, "online")
    assert guard.tries == 3


def test_a_login_that_has_worked_outlives_one_refusal(monkeypatch):
    monkeypatch.setattr(live, "_REFUSED_PAUSE", 0)
    guard, verdicts = Guard("Basic"), [True, False, True]
    guard.admits = lambda *request: request[-1] and (not verdicts or verdicts.pop())
    with file_server({"/it": JPEG}, guard=guard) as server:
        url = f"http://admin:hunter2@{server.host}/it"
        with closing(watch(RedModel(), url, RULES, timeout=PATIENCE)) as events:
            assert [event["event"] for event in until(events, "online")] == ["offline", "online"]


def test_a_server_that_hides_a_file_instead_of_asking_gets_the_login():
    with site("download", Guard("Basic", status=404)) as (_, url, _):
        fetch(url)


def test_an_unknown_digest_is_named_and_gets_no_password():
    with site("download", guard := Guard("SHA-512-256")) as (_, url, _):
        with pytest.raises(MediaError, match="set it to MD5 or SHA-256"):
            fetch(url)
        assert guard.tries == 0


@pytest.mark.parametrize("use", [fetch, look])
def test_a_login_follows_a_redirect_only_on_its_own_server(use):
    with file_server({"/it": JPEG}, guard=Guard("Basic")) as other:
        files = {"/near": "/it", "/it": JPEG, "/far": f"http://{other.host}/it"}
        with file_server(files, guard=Guard("Basic")) as server:
            use(f"http://admin:hunter2@{server.host}/near")
            with pytest.raises((MediaError, AssertionError), match=r"answered 401|'offline'"):
                use(f"http://admin:hunter2@{server.host}/far")


def test_every_link_of_a_playlist_gets_the_login_and_the_trust():
    with file_server({"/a/b.ts": STREAM}, guard=Guard("SHA-256"), tls=True) as server:
        links = ["b.ts", "/a/b.ts", f"https://{server.host}/a/b.ts"]
        parts = "".join(f"#EXTINF:1,\r\n{link}\r\n" for link in links)
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{parts}#EXT-X-ENDLIST\n"
        server.files["/a/all.m3u8"] = playlist.encode()
        url = f"https://admin:hunter2@{server.host}/a/all.m3u8"
        with Stream(url, PATIENCE, server.fingerprint).connect() as video:
            frames = len(list(video.stamps()))
        url = url.replace("all.m3u8", "b.ts")
        with Stream(url, PATIENCE, server.fingerprint).connect() as video:
            assert frames == 3 * len(list(video.stamps())) > 0


@every_use
def test_a_cameras_own_certificate_is_refused_until_it_is_named(kind):
    with site(kind, guard := Guard("MD5", password="other"), tls=True) as (server, url, use):
        remedy = f"{'--trust-certificate ' if use is look else '#certificate='}{server.fingerprint}"
        with pytest.raises(FAILURES, match=f"certificate is not trusted .*{remedy}"):
            use(url)
        with pytest.raises(FAILURES, match=f"not the one that you trust.*{remedy}"):
            use(f"{url}#certificate={'0' * 64}")
        assert guard.tries == 0
        guard.password = "hunter2"
        use(f"{url}#certificate={server.fingerprint}")


def test_the_option_takes_a_fingerprint_as_openssl_prints_it(d3):
    with file_server({"/it": STREAM}, tls=True) as server:
        url, typed = f"https://{server.host}/it", bytes.fromhex(server.fingerprint).hex(":").upper()
        look(url, trust_certificate=typed)
        done = d3("watch", url, "--noul", "Red?", "--model", "sample", "--trust-certificate", typed)
    assert done.status == 0
    with pytest.raises(MediaError, match="64 hex digits"):
        look(url, trust_certificate="camera.pem")
    with pytest.raises(MediaError, match="only an https:// or rtsps:// source"):
        look(url.replace("https", "http"), trust_certificate=typed)


def test_a_models_server_is_trusted_in_the_same_way():
    with file_server({}, tls=True) as server:
        url = f"https://{server.host}"
        with pytest.raises(BackendError, match=f"#certificate={server.fingerprint}"):
            d3_apple.load(url)
        with pytest.raises(BackendError, match="404"):
            d3_apple.load(f"{url}#certificate={server.fingerprint}")


def test_an_authority_vouches_only_for_the_name_that_it_signed(tmp_path, monkeypatch):
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    write_certificate(path := tmp_path / "own.pem", [loopback], (2020, 2120))
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    monkeypatch.setattr(certificates, "_authorities", certificates._authorities.__wrapped__)
    with file_server({"/it": JPEG}) as server:
        serve_tls(server, path)
        fetch(f"https://{server.host}/it")
        with pytest.raises(MediaError, match="mismatch"):
            fetch(f"https://localhost:{server.server_port}/it")


@pytest.fixture
def proxy(monkeypatch):
    """It knows one file, on a host that does not exist."""
    with file_server({"http://camera.invalid/it": JPEG}) as server:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", f"http://{server.host}")
        yield


@every_use
def test_loopback_goes_round_a_proxy(kind, proxy):
    with site(kind, Guard("Basic")) as (_, url, use):
        use(url)


@pytest.mark.parametrize("use", [fetch, look])
def test_the_internet_goes_through_it(use, proxy):
    use("http://camera.invalid/it")


def test_what_is_local():
    near = [
        "127.0.0.2",
        "::1",
        "10.0.0.9",
        "192.168.1.9",
        "fe80::1",
        "100.64.0.1",
        "nvr",
        "a.local",
    ]
    assert all(map(is_local, near))
    assert not any(map(is_local, ["8.8.8.8", "2606:4700::1", "example.com", "local.example"]))


@pytest.mark.parametrize(
    ("typed", "password", "rest"),
    [
        ("me:a%23b%2F@cam/live", b"a#b/", "cam/live"),
        ("me:a@b@cam:554", b"a@b", "cam:554"),
        ("me:123#@cam/live", b"123#", "cam/live"),
        ("me:a@b#c@cam/live", b"a@b#c", "cam/live"),
        ("me:/a?@[::1]/live?a=b", b"/a?", "[::1]/live?a=b"),
        ("me:a@[fe80::1%en0]:81/live", b"a", "[fe80::1%en0]:81/live"),
        ("[FE80::1%25en0]/a%25b", None, "[FE80::1%en0]/a%25b"),
        ("[fe80::1%25]/live", None, "[fe80::1%25]/live"),
        ("me:a@cam/logo@2x.png", b"a", "cam/logo@2x.png"),
        ("cam:80/logo@2x.png#top", None, "cam:80/logo@2x.png"),
    ],
)
def test_where_a_password_ends(typed, password, rest):
    address = read_address(f"http://{typed}")
    assert (address.url, address.login) == (f"http://{rest}", password and (b"me", password))


@pytest.mark.parametrize(
    "typed",
    [
        "admin:secret/live",
        "999.1.1.1",
        "cam:99999",
        "a..b",
        "xn--a",
        "cam/a\nb",
        "a%0D%0A:b@cam",
        "",
    ],
)
def test_a_url_that_cannot_work_is_refused_at_once(typed):
    with pytest.raises(MediaError, match=r"^the URL is not valid"):
        read_address(f"rtsp://{typed}")


def test_an_rtsp_path_keeps_a_hash_that_names_no_certificate():
    url, fingerprint = "rtsps://cam/user=me&password=a#b&channel=1", "0" * 64
    assert read_address(url).url == url
    address = read_address(f"{url}#certificate={fingerprint}")
    assert (address.url, address.fingerprint) == (url, fingerprint)


def test_a_password_that_could_end_in_two_places_must_be_encoded():
    with pytest.raises(MediaError, match=r"^the URL is not valid; in a password, percent-encode"):
        read_address("http://me:a#b@cam/logo@2x.png")
    assert "percent-encode" in connection_hint("rtsp://me:123/a@cam/live")


@pytest.mark.parametrize("kind", ["rtsp", "mjpeg"])
def test_a_relay_serves_nobody_but_its_ffmpeg(kind):
    with site(kind, Guard("Basic")) as (server, url, _):
        stream = Stream(url, PATIENCE)
        with stream.connect(), socket.socket() as other:
            other.connect(("127.0.0.1", httpx.URL(stream._relay.url).port))
            other.sendall(f"GET /{'0' * 32}/http/{server.host}/it HTTP/1.1\r\n\r\n".encode())
            assert other.recv(1) == b""


def test_a_tunnel_that_ffmpeg_is_asked_for_reaches_the_camera(monkeypatch):
    monkeypatch.setenv("OPENCV_FFMPEG_CAPTURE_OPTIONS", "rtsp_transport;http")

    def first_request():
        with camera, camera.accept()[0] as caller:
            return caller.recv(4096)

    with socket.create_server(("127.0.0.1", 0)) as camera, ThreadPoolExecutor(1) as thread:
        camera.settimeout(PATIENCE)
        stream = Stream(f"rtsp://127.0.0.1:{camera.getsockname()[1]}/live", 4)
        request = thread.submit(first_request)
        with stream.connect():
            assert request.result().startswith(b"GET /live HTTP/")
            assert b"x-rtsp-tunnelled" in request.result()
