import threading
from dataclasses import dataclass, field, replace

import pytest

from d3_apple import D3Error
from d3_apple._service.outputs import Output, Undeliverable
from support.site import Site, cameras, wait_for
from support.watching import PATIENCE


@dataclass(eq=False)
class Inbox(Output):
    """It is its own settings. `fault` is called before each delivery."""

    fault: object = lambda event: None
    got: list = field(default_factory=list)
    is_open: bool = False

    def build(self, service):
        self.store = service.store
        return self

    def open(self):
        self.is_open = True

    def deliver(self, event):
        self.fault(event)
        self.got.append((event, self.store.snapshot(event["id"])))

    def close(self):
        self.is_open = False

    @property
    def events(self):
        return [event for event, _ in self.got]


def refuse(event):
    raise D3Error("it is away")


def site_with(folder, **outputs):
    site = Site(folder, cameras("porch"))
    site.service.config = replace(site.service.config, outputs=outputs)
    return site


def test_undelivered_alarms_survive_a_restart_and_delay_no_other_output(tmp_path):
    first = site_with(tmp_path, away=Inbox(refuse), here=(here := Inbox()))
    with first.service:
        first.visit("porch")
        wait_for(lambda: len(here.got) == 2)
    assert first.messages == [
        "away: it is away; its events wait in the store",
        "away: events not yet delivered: 2",
    ]
    back, here, new = Inbox(), Inbox(), Inbox()
    second = site_with(tmp_path, away=back, here=here, new=new)
    with second.service:
        second.visit("porch")
    assert back.events == first.events + second.events
    assert back.got[0][1].startswith(b"\xff\xd8")
    assert here.events == new.events == second.events


def test_an_output_that_blocks_holds_up_no_alarm(tmp_path):
    let = threading.Event()
    site = site_with(tmp_path, stuck=(stuck := Inbox(lambda event: let.wait(PATIENCE))))
    with site.service:
        site.visit("porch")
        assert (site.kinds(), stuck.got) == (["start", "end"], [])
        let.set()
    assert stuck.events == site.events


def test_an_event_that_can_never_be_delivered_makes_way(tmp_path):
    def fault(event):
        if event["event"] == "start":
            raise Undeliverable("answered 400")

    site = site_with(tmp_path, hook=(hook := Inbox(fault)))
    with site.service:
        site.visit("porch")
    assert hook.events == site.events[1:]


def test_an_edit_replaces_an_output_and_one_that_cannot_open_changes_nothing(tmp_path):
    same, old, new, broken = Inbox(), Inbox(refuse), Inbox(), Inbox()
    broken.open = lambda: refuse(None)
    site = site_with(tmp_path, same=same, hook=old)
    with site.service as service:
        site.visit("porch")
        with pytest.raises(D3Error, match="hook: it is away"):
            service.apply(replace(service.config, outputs={"hook": broken}))
        assert same.is_open and old.is_open
        service.apply(replace(service.config, outputs={"same": same, "hook": new}))
        assert new.is_open and not old.is_open
    assert same.events == new.events == site.events
