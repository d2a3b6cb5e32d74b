import os

import pytest

from d3_apple import CheckpointError
from d3_apple._service.edits import ConfigFile
from d3_apple._service.store.history import History
from support.site import cameras, running
from support.watching import BLUE, RED, RedModel


def save(site, text):
    file = ConfigFile(site.path)
    site.path.write_text(text)
    for _ in range(4):
        file.poll(site.service)


def test_an_edit_touches_only_the_cameras_that_it_changes(tmp_path):
    with running(tmp_path, cameras("same", "edited", "removed")) as site:
        for name in "same", "edited", "removed":
            site.show(name, RED)
        same = site.source("same")
        save(site, cameras("new", "same") + cameras("edited").replace("rules.red", "rules.other"))
        assert site.source("same") is same
        assert site.sources["removed"].is_stopped
        for name in "same", "edited", "new":
            site.show(name, RED, BLUE)
    assert site.kinds("same") == site.kinds("new") == site.kinds("removed") == ["start", "end"]
    edited = [(one["rule"], one.get("reason")) for one in site.events if one["camera"] == "edited"]
    assert edited == [("red", None), ("red", "its settings changed"), *[("other", None)] * 2]
    assert site.messages == [f"{site.path}: the new settings are in force"]


@pytest.mark.parametrize("bad", ["", "[oops", "stoer = 1", 'model = "typo"', 'store = "site.toml"'])
def test_a_bad_edit_leaves_the_old_settings_running(tmp_path, bad):
    def load(keys):
        if keys:
            raise CheckpointError("there is no such model")
        return RedModel()

    with running(tmp_path, cameras("porch"), load=load) as site:
        site.show("porch", RED)
        save(site, bad and bad + cameras("other"))
        site.show("porch", BLUE)
        assert site.messages == [f"{site.service.refused_edit}; the old settings stay in force"]
        assert list(site.service.cameras) == list(site.service.config.cameras) == ["porch"]
        save(site, cameras("porch"))
        assert site.service.refused_edit is None
    assert [event.get("reason") for event in site.events] == [None, None]


def test_half_of_a_save_is_not_applied(tmp_path):
    with running(tmp_path, cameras("a", "b")) as site:
        file = ConfigFile(site.path)
        site.show("b", RED)
        for text in cameras("a"), cameras("a", "b"):
            site.path.write_text(text)
            file.poll(site.service)
        file.poll(site.service)
        assert site.kinds() == ["start"]


def test_saving_again_retries_a_refused_edit(tmp_path):
    with running(tmp_path, cameras("a")) as site:
        file = ConfigFile(site.path)
        (tmp_path / "moved").touch()
        site.path.write_text('store = "moved"' + cameras("a"))
        for is_refused in True, False:
            file.poll(site.service)
            file.poll(site.service)
            assert bool(site.service.refused_edit) is is_refused
            if is_refused:
                (tmp_path / "moved").unlink()
                os.utime(site.path, (1, 1))


def test_the_model_and_the_store_can_change_too(tmp_path):
    models, closed = [], []

    def load(keys):
        models.append(model := RedModel())
        model.close = lambda: closed.append(model)
        return model

    with running(tmp_path, cameras("porch", "paused"), load=load) as site:
        site.service.pause("paused")
        site.show("porch", RED)
        save(site, 'model = "other"\nstore = "moved"\n' + cameras("porch", "paused"))
        assert closed == models[:1]
        site.visit("porch")
        assert site.service.cameras["paused"].health == "paused"
    assert [len(model.videos) for model in closed] == [1, 2]
    for folder, events in ("events", site.events[:3]), ("moved", site.events[3:]):
        with History(tmp_path / folder) as history:
            assert [record.event for record in history.events()] == events
