"""A Mosquitto of the test's own, on a loopback port, and a client that keeps what it hears."""

import getpass
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from support.site import wait_for
from support.watching import PATIENCE, free_port

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin:/opt/homebrew/sbin")
needs_mosquitto = pytest.mark.skipif(not MOSQUITTO, reason="install Mosquitto to test MQTT")


class Broker:
    """It keeps nothing across a restart. `settings` are further lines of its configuration."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self.port, self._file, self._process = free_port(), folder / "mosquitto.conf", None
        self.host = f"127.0.0.1:{self.port}"
        # As root it would otherwise become a user who cannot read the test's files.
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", settings]
        self._file.write_text("\n".join([*lines, "set_tcp_nodelay true", "log_dest none\n"]))

    def __enter__(self):
        self._process = subprocess.Popen([MOSQUITTO, "-c", self._file])
        wait_for(self._is_listening)
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()

    def signal(self, number):
        self._process.send_signal(number)

    def _is_listening(self):
        assert self._process.poll() is None, "Mosquitto did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    @contextmanager
    def listener(self):
        """Hears everything, beginning with what is retained."""
        listener = Listener()
        listener.client.connect("127.0.0.1", self.port)
        listener.client.subscribe("#", qos=0)
        listener.client.loop_start()
        try:
            listener.catch_up()
            yield listener
        finally:
            listener.client.disconnect()
            listener.client.loop_stop()


class Listener:
    def __init__(self):
        self.heard, self._marks = [], []
        self.client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        self.client.on_message = self._hear

    def _hear(self, _, __, message):
        kept = self._marks if message.topic == "mark" else self.heard
        kept.append((message.topic, message.payload))

    def say(self, topic, payload, retain=False):
        self.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(PATIENCE)

    def catch_up(self):
        mark = os.urandom(8)
        self.say("mark", mark)
        wait_for(lambda: ("mark", mark) in self._marks)

    @property
    def latest(self):
        """Each topic's last payload, unless that removed it."""
        return {topic: payload for topic, payload in dict(self.heard[:]).items() if payload}

    def payloads(self, topic):
        return [payload for heard, payload in self.heard[:] if heard == topic]

    def wait_for(self, topic, payload):
        wait_for(lambda: self.latest.get(topic) == payload)

    def events(self, site="home"):
        return [json.loads(payload) for payload in self.payloads(f"d3/{site}/events")]

    def entities(self):
        """Home Assistant's, by their device's name and their own."""
        configs = [json.loads(v) for k, v in self.latest.items() if k.endswith("/config")]
        return {(config["device"]["name"], config["name"]): config for config in configs}
