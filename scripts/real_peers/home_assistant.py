"""Home Assistant with only its MQTT integration, and no listener. Its own Python runs this.

Arguments: its folder, and the broker's port. It prints all entities' states as a line of JSON
after each change. A line of input is a switch's service and entity, such as `turn_on switch.x`.
"""

import asyncio
import hashlib
import json
import logging
import os
import sys
from pathlib import Path
from types import MappingProxyType
from typing import Any
from unittest.mock import Mock

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.setup import async_setup_component


async def main(folder: Path, port: int) -> None:
    hass = await _start(folder, port)

    async def show(_: object = None) -> None:
        states = {}
        for state in hass.states.async_all():
            states[state.entity_id] = {"name": state.name, "state": state.state}
            if state.domain == "image" and (
                image := hass.data["image"].get_entity(state.entity_id)
            ):
                jpeg = await image.async_image()
                states[state.entity_id]["sha256"] = jpeg and hashlib.sha256(jpeg).hexdigest()
        print(json.dumps(states), flush=True)

    hass.bus.async_listen("state_changed", show)
    await show()
    while line := await asyncio.to_thread(sys.stdin.readline):
        service, entity = line.split()
        await hass.services.async_call("switch", service, {"entity_id": entity}, blocking=True)
    await hass.async_stop()


async def _start(folder: Path, port: int) -> Any:
    folder.mkdir(exist_ok=True)
    (folder / "configuration.yaml").touch()
    hass = core.HomeAssistant(str(folder))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.http = Mock()
    hass.config.components.add("http")
    hass.config.components.add("file_upload")
    if hass.config_entries.async_entries("mqtt"):
        await async_setup_component(hass, "mqtt", {})
    else:
        login = {"username": "home", "password": os.environ["BROKER_PASSWORD"]}
        entry = config_entries.ConfigEntry(
            domain="mqtt",
            title="MQTT",
            version=2,
            minor_version=1,
            source="user",
            data={"broker": "127.0.0.1", "port": port, "protocol": "5", **login},
            options={},
            unique_id=None,
            discovery_keys=MappingProxyType({}),
            subentries_data=None,
        )
        await hass.config_entries.async_add(entry)
    await hass.async_start()
    return hass


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
