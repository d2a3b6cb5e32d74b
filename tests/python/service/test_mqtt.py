import json
import re
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest

from d3_apple import D3Error, RequestError
from d3_apple._core import urls
from d3_apple._service.config import read_config
from d3_apple._service.dashboard.status import troubles
from d3_apple._service.outputs import mqtt
from d3_apple._service.outputs.topics import slug
from d3_apple._watch.sinks.mqtt import Client
from support.access import write_certificate
from support.broker import Broker, needs_mosquitto
from support.site import cameras, running, wait_for
from support.watching import BLUE, RED

pytestmark = needs_mosquitto

STATUS, PORCH = "d3/home/status", "d3/home/cameras/porch"
STATE, PROBABILITY, SNAPSHOT = (
    f"{PORCH}/rules/red/{leaf}" for leaf in ("state", "probability", "snapshot")
)


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(mqtt, "_FIRST_PAUSE", 0.02)
    monkeypatch.setattr(mqtt, "_LONGEST_PAUSE", 0.02)


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker


@pytest.fixture
def hub(broker):
    with broker.listener() as listener:
        yield listener


def config(broker, *names, keys='name = "home"'):
    return f'[mqtt]\nurl = "mqtt://{broker.host}"\n{keys}\n{cameras(*names or ["porch"])}'


def check(folder, url, keys=""):
    (path := folder / "check.toml").write_text(f'[mqtt]\nurl = "{url}"\n{keys}\n{cameras("a")}')
    read_config(path).outputs["mqtt"].build(None).check()


def test_a_visit_reaches_the_entities_and_the_events(tmp_path, broker, hub):
    with running(tmp_path, config(broker)) as site:
        hub.wait_for(STATUS, b"online")
        entities = hub.entities()
        assert {name for _, name in entities} == {
            *("Paused", "Health", "red", "red probability", "red snapshot")
        }
        assert entities["porch", "red"]["state_topic"] == STATE
        assert entities["porch", "red probability"]["state_topic"] == PROBABILITY
        assert entities["porch", "red snapshot"]["image_topic"] == SNAPSHOT
        site.show("porch", RED)
        hub.wait_for(STATE, b"ON")
        snapshot = site.service.store.snapshot(site.events[0]["id"])
        assert hub.heard.index((SNAPSHOT, snapshot)) < hub.heard.index((STATE, b"ON"))
        hub.wait_for(PROBABILITY, b"%.0f" % (100 * site.events[0]["probability"]))
        for needed in entities["porch", "red"]["availability"]:
            hub.wait_for(needed["topic"], b"online")
    hub.wait_for(STATUS, b"offline")
    assert (hub.latest[STATE], hub.payloads(f"{PORCH}/paused")) == (b"OFF", [b"OFF"])
    assert hub.events() == site.events and site.kinds() == ["start", "end"]


def test_visits_quicker_than_the_broker_each_turn_the_sensor_on(tmp_path, broker, hub):
    with running(tmp_path, config(broker)) as site:
        hub.wait_for(STATUS, b"online")
        broker.signal(signal.SIGSTOP)
        site.show("porch", *[RED, BLUE] * 3)
        broker.signal(signal.SIGCONT)
    hub.wait_for(STATUS, b"offline")
    assert hub.payloads(STATE) == [b"OFF", *[b"ON", b"OFF"] * 3]


def test_the_switch_pauses_and_an_old_order_does_not(tmp_path, broker, hub):
    hub.say(f"{PORCH}/paused/set", "ON", retain=True)
    with running(tmp_path, config(broker)) as site:
        hub.wait_for(STATUS, b"online")
        site.visit("porch")
        switch = hub.entities()["porch", "Paused"]
        assert switch["availability"] == [{"topic": STATUS}]
        for order in b"\xff", b"ON", b"OFF":
            hub.say(switch["command_topic"], order)
            hub.wait_for(switch["state_topic"], b"ON" if order == b"ON" else b"OFF")
        wait_for(lambda: site.kinds() == ["start", "end", "paused", "resumed"])


def test_home_assistants_birth_brings_everything_again(tmp_path, broker, hub):
    with running(tmp_path, config(broker)):
        hub.wait_for(f"{PORCH}/health", b"connecting")
        hub.wait_for(STATUS, b"online")
        before = hub.latest
        hub.heard.clear()
        hub.say("homeassistant/status", "online")
        hub.wait_for(STATUS, b"online")
        assert hub.latest == before | {"homeassistant/status": b"online"}


def test_a_broker_that_forgot_everything_is_told_the_present(tmp_path):
    with running(tmp_path, config(broker := Broker(tmp_path))) as site:
        with broker, broker.listener() as hub:
            site.show("porch", RED)
            hub.wait_for(STATE, b"ON")
            hub.wait_for(STATUS, b"online")
            entities = hub.entities()
        site.show("porch", BLUE)
        with broker, broker.listener() as hub:
            hub.wait_for(STATUS, b"online")
            assert (hub.entities(), hub.payloads(STATE)) == (entities, [b"OFF"])
            assert hub.latest[SNAPSHOT] == site.service.store.snapshot(site.events[0]["id"])


def test_a_snapshot_that_a_dying_broker_never_took_is_sent_to_the_next(tmp_path):
    with running(tmp_path, config(broker := Broker(tmp_path))) as site:
        (courier,) = site.service.couriers
        with broker:
            site.show("porch", BLUE)
            wait_for(lambda: courier.output._sent.get(PROBABILITY) == "10")
            wait_for(lambda: courier.output._sent.get(STATUS))
            broker.signal(signal.SIGSTOP)
            site.show("porch", RED)
            wait_for(lambda: len(courier.output._connection._client._out_messages) == 2)
        wait_for(lambda: "cannot connect" in (courier.output.trouble or ""))
        with broker, broker.listener() as hub:
            hub.wait_for(STATE, b"ON")
            assert hub.latest[SNAPSHOT] == site.service.store.snapshot(site.events[0]["id"])


def test_events_wait_in_order_through_a_restart_and_the_sensor_does_not_replay(tmp_path):
    with running(tmp_path, config(broker := Broker(tmp_path))) as first:
        first.visit("porch")
        first.visit("porch")
    assert "mqtt: cannot connect (Connection refused)" in first.messages
    with broker, broker.listener() as hub, running(tmp_path, config(broker)) as site:
        wait_for(lambda: len(hub.events()) == 4)
        hub.wait_for(STATUS, b"online")
        assert (hub.events(), hub.payloads(STATE)) == (first.events, [b"OFF"])
        assert hub.latest[SNAPSHOT] == site.service.store.snapshot(first.events[2]["id"])


def test_a_broker_that_is_away_shows_before_any_alarm_needs_it(tmp_path):
    with running(tmp_path, config(broker := Broker(tmp_path))) as site:
        wait_for(lambda: troubles(site.service) == ["mqtt: cannot connect (Connection refused)"])
        with broker:
            wait_for(lambda: not troubles(site.service))


def test_a_service_that_vanishes_leaves_its_will(tmp_path, broker, hub):
    with running(tmp_path, config(broker)) as site:
        hub.wait_for(STATUS, b"online")
        (courier,) = site.service.couriers
        courier.output._connection.cut()
        wait_for(lambda: hub.payloads(STATUS) == [b"online", b"offline", b"online"])


def test_a_broker_that_hangs_does_not_hold_up_the_end(tmp_path, broker, hub, monkeypatch):
    monkeypatch.setattr(mqtt, "_PARTING_SECONDS", 0.05)
    with running(tmp_path, config(broker)) as site:
        hub.wait_for(STATUS, b"online")
        (courier,) = site.service.couriers
        broker.signal(signal.SIGSTOP)
    wait_for(lambda: not courier.output._thread.is_alive())
    broker.signal(signal.SIGCONT)
    hub.wait_for(STATUS, b"offline")


@pytest.mark.parametrize("keys", ['name = "home"', 'name = "shop"', "discovery = false"])
def test_what_a_restart_no_longer_has_is_removed(tmp_path, broker, hub, keys):
    more = 'rules.old = { question = "Is it red?" }\n' + cameras("yard")
    with running(tmp_path, config(broker) + more) as site:
        site.visit("yard")
        wait_for(lambda: len(hub.entities()) == 13)
    hub.wait_for(STATUS, b"offline")
    with running(tmp_path, config(broker, keys=keys)):
        wait_for(
            lambda: any(k.endswith("status") and v == b"online" for k, v in hub.latest.items())
        )
    with broker.listener() as late:
        assert len(late.entities()) == (0 if "discovery" in keys else 5)
        assert not [topic for topic in late.latest if re.search("yard|/old/", topic)]
        assert len({topic.split("/")[1] for topic in late.latest if topic.startswith("d3/")}) == 1


def test_saved_edits_remove_a_camera_and_then_everything(tmp_path, broker, hub):
    def save(text):
        site.path.write_text(text)
        site.service.apply(read_config(site.path))

    with running(tmp_path, config(broker, "porch", "yard")) as site:
        hub.wait_for(STATUS, b"online")
        site.show("yard", RED)
        save(config(broker, "porch", "shed"))
        wait_for(lambda: {camera for camera, _ in hub.entities()} == {"porch", "shed"})
        save(cameras("porch"))
    hub.catch_up()
    with broker.listener() as late:
        assert late.heard == []


def test_two_services_with_the_same_file_keep_apart_and_each_keeps_its_name(tmp_path, broker, hub):
    def statuses():
        return {k: v for k, v in hub.latest.items() if k.endswith("/status")}

    text = config(broker, keys="")
    (other := tmp_path / "other").mkdir()
    for _ in range(2):
        with running(tmp_path, text) as one, running(other, text) as two:
            wait_for(lambda: list(statuses().values()) == [b"online"] * 2)
            assert len(one.messages) == len(two.messages) == 1
        wait_for(lambda: list(statuses().values()) == [b"offline"] * 2)
    configs = [json.loads(v) for k, v in hub.latest.items() if k.endswith("/config")]
    assert len({config["unique_id"] for config in configs}) == 10
    assert len({config["device"]["identifiers"][0] for config in configs}) == 2


def test_any_names_stay_text_and_apart(tmp_path, broker, hub):
    names = ["a/b", "a b", "a-b", slug("a b"), "#", "+", "x\ny\0", "门口", "é" * 300, "{{ 1 }}"]
    quoted = [json.dumps(name) for name in names]
    rules = "".join(f'rules.{name} = {{ question = "Is it red?" }}\n' for name in quoted)
    with running(tmp_path, config(broker, *quoted) + rules) as site:
        hub.wait_for(STATUS, b"online")
        entities = hub.entities()
        assert {(name, "red") for name in names} | {(names[-1], name) for name in names} <= {
            *entities
        }
        assert len({entity["unique_id"] for entity in entities.values()}) == 80
        assert all(re.fullmatch(r"[\w/-]+", topic, re.ASCII) for topic in hub.latest)
        hub.say(entities["a b", "Paused"]["command_topic"], "ON")
        wait_for(hub.events)
        assert [(event["camera"], event["event"]) for event in site.events] == [("a b", "paused")]


@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_a_snapshot_that_is_too_large_does_not_cost_the_alarm(tmp_path, limit):
    broker = Broker(tmp_path, f"allow_anonymous true\n{limit} 600")
    with broker, broker.listener() as hub, running(tmp_path, config(broker)) as site:
        hub.wait_for(STATUS, b"online")
        site.show("porch", RED)
        hub.wait_for(STATE, b"ON")
        wait_for(hub.events)
        assert SNAPSHOT not in hub.latest
        assert SNAPSHOT in "".join(site.messages)


def test_tls_and_a_login_whose_password_goes_nowhere_else(tmp_path, monkeypatch):
    monkeypatch.setenv("MQTT_PASSWORD", password := "p@ss/w#rd é%41")
    fingerprint = write_certificate(pem := tmp_path / "broker.pem")
    (users := tmp_path / "users").touch(0o600)
    subprocess.run([shutil.which("mosquitto_passwd"), "-b", users, "me", password], check=True)
    with Broker(tmp_path, f"certfile {pem}\nkeyfile {pem}\npassword_file {users}") as broker:
        url, trust = f"mqtts://me:${{MQTT_PASSWORD}}@{broker.host}", f"#certificate={fingerprint}"
        for wrong, message in [
            (url, f"not trusted .*{trust}"),
            (f"{url}#certificate={'0' * 64}", "not the one that you trust"),
            (f"mqtts://me:guess@{broker.host}{trust}", "refused the login"),
            (f"mqtt://{broker.host}", "whether it needs mqtts://"),
        ]:
            with pytest.raises(D3Error, match=message):
                check(tmp_path, wrong)
        check(tmp_path, url + trust)
        with running(tmp_path, f'[mqtt]\nurl = "{url}{trust}"\n{cameras("porch")}') as site:
            site.visit("porch")
            wait_for(lambda: not site.service.store.waiting_for("mqtt"))
    stored = b"".join(file.read_bytes() for file in (tmp_path / "events").glob("*.*"))
    assert b"porch" in stored and not re.search(
        rb"p(@|%40)ss", stored + str(site.messages).encode()
    )


def test_a_check_finds_a_missing_right_and_leaves_nothing(tmp_path):
    (rights := tmp_path / "rights").write_text("topic d3/#\ntopic mark\n")
    with Broker(tmp_path, f"allow_anonymous true\nacl_file {rights}") as broker:
        with pytest.raises(D3Error, match=r"refused homeassistant/.* \(Not authorized\)"):
            check(tmp_path, f"mqtt://{broker.host}")
        check(tmp_path, f"mqtt://{broker.host}", "discovery = false")
        with broker.listener() as late:
            assert late.heard == []


def test_a_blocked_lan_on_a_mac_names_the_permission(tmp_path, monkeypatch):
    def blocked(*_):
        raise OSError(65, "No route to host")

    monkeypatch.setattr(urls, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(Client, "connect", blocked)
    with pytest.raises(D3Error, match=r"No route to host.*Local Network"):
        check(tmp_path, "mqtt://broker.local")


@pytest.mark.parametrize(
    ("url", "keys", "message"),
    [
        ("mqtt://127.0.0.1:99999", "", "mqtt.url: the URL is not valid"),
        ("mqtt://127.0.0.1:9/home", "", "mqtt.url: a broker has no path"),
        ("mqtt://127.0.0.1:9", 'name = "a/b"', "mqtt.name: use"),
        ("mqtt://127.0.0.1:9", 'name = "${PATH}"', "mqtt.name: use"),
        ("mqtt://127.0.0.1:9", 'discovery = "ha/#"', "mqtt.discovery: give a topic"),
    ],
)
def test_a_mistake_is_named_by_its_key(tmp_path, url, keys, message):
    with pytest.raises(RequestError, match=message):
        check(tmp_path, url, keys)
