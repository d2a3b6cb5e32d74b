import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from d3_apple import D3Error
from d3_apple._service.store import Store, database, space
from d3_apple._service.store.history import CLIP, SNAPSHOT, History
from d3_apple._service.store.space import HistorySettings
from support.site import cameras, running

VERSION_1 = Path(__file__).parents[2] / "golden" / "store-1"
DAY = 86_400


def opened(folder, report=print, **settings):
    return closing(Store(folder, HistorySettings(**settings), report))


def visit(store, name, at, snapshot=None, *, ends=True):
    event = {"camera": "porch", "rule": "red", "time": at}
    store.add_reading(at, "porch", "red", 0.9)
    store.add(event | {"event": "start", "id": name}, at, snapshot)
    if ends:
        store.add(event | {"event": "end", "id": f"{name}-end", "start": name}, at)


def ids(folder):
    with History(folder) as history:
        return [record.event["id"] for record in history.events()]


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("later", [[], ["ALTER TABLE events ADD COLUMN later TEXT"]])
def test_a_store_of_version_1_opens_whole(tmp_path, monkeypatch, later):
    monkeypatch.setattr(database, "MIGRATIONS", database.MIGRATIONS + later)
    folder = shutil.copytree(VERSION_1, tmp_path / "events")
    with History(folder) as history:
        records = list(history.events())
        assert [one.event["event"] for one in records] == ["start", "end", "paused", "start"]
        assert history.media(records[0], SNAPSHOT) and history.media(records[0], CLIP)
        assert len(history.readings("porch", "red", 0, 1e10)) == 4
    assert (folder / database.FILE).read_bytes() == (VERSION_1 / database.FILE).read_bytes()
    with running(tmp_path, cameras("yard")) as site:
        assert site.service.cameras["yard"].health == "paused"
    (end,) = site.events  # of a rule that was active, on a camera that is gone
    assert (end["start"], end["reason"]) == (records[-1].event["id"], "the service restarted")
    with History(folder) as history:
        assert [one.event for one in history.events()] == [*(one.event for one in records), end]
        version = history.database.execute("PRAGMA user_version").fetchone()
    assert version == (len(database.MIGRATIONS),)


@pytest.mark.parametrize("way", [opened, History])
def test_a_newer_or_damaged_store_is_refused_and_left_alone(tmp_path, way):
    file = tmp_path / database.FILE
    with closing(sqlite3.connect(file)) as newer:
        newer.execute("PRAGMA user_version = 99")
    for content, message in (file.read_bytes(), "has format 99"), (b"oops" * 99, "cannot read"):
        file.write_bytes(content)
        with pytest.raises(D3Error, match=message):
            way(tmp_path)
        assert file.read_bytes() == content


def test_two_services_cannot_share_a_store(tmp_path):
    with opened(tmp_path), pytest.raises(D3Error, match="another d3 watch is using"):
        opened(tmp_path)
    with opened(tmp_path):
        pass


def test_a_delivery_that_ends_late_does_not_bring_later_events_back(tmp_path):
    with opened(tmp_path) as store:
        store.follow("phone")
        visit(store, "one", 1)
        for number in 2, 1:
            store.advance("phone", number)
        assert store.next_for("phone") is None


def test_what_is_too_old_goes_but_for_a_start_that_is_still_active(tmp_path):
    with opened(tmp_path, days=2) as store:
        visit(store, "active", 0, b"jpeg", ends=False)
        for number in range(120):
            visit(store, f"old{number}", number, b"jpeg")
        visit(store, "new", 2 * DAY, b"jpeg")
        while store.trim(3 * DAY):
            pass
    assert ids(tmp_path) == ["active", "new", "new-end"]
    assert sorted(path.stem for path in tmp_path.glob("media/*")) == ["active", "new"]
    with History(tmp_path) as history:
        assert history.readings("porch", "red", 0, 9 * DAY) == [(2 * DAY, 0.9)]


def test_the_oldest_media_make_room_and_the_size_is_never_passed(tmp_path):
    for run in range(2):
        with opened(tmp_path, max_bytes=10**7) as store:
            for number in range(30):
                visit(store, f"{run}-{number:02}", number, bytes(500_000))
                assert size(tmp_path) <= 10**7
    assert len(ids(tmp_path)) == 120
    kept = sorted(path.stem for path in tmp_path.glob("media/*"))
    assert kept == [f"1-{number:02}" for number in range(15, 30)]


def test_rows_alone_cannot_outgrow_the_size(tmp_path):
    with opened(tmp_path, max_bytes=10**7) as store:
        for at in range(24_000):
            store.add_reading(at, "a long name" * 40, "red", 0.5)
            if at % 1000 == 999:
                store.flush()
                while store.trim(at):
                    pass
    assert 3 * 10**6 < size(tmp_path) <= 5 * 10**6


def test_a_full_disk_stops_the_saving_and_never_the_alarm(tmp_path, monkeypatch):
    messages, names = [], [f"{number}" * 999 for number in range(9)]
    with opened(tmp_path, messages.append) as store:
        store.follow("phone")
        store._database.execute("PRAGMA max_page_count = 1")
        monkeypatch.setattr(space, "RESERVE_BYTES", 10**18)
        for name in names:
            visit(store, name, 1, b"jpeg", ends=False)
        assert len(ids(tmp_path)) < len(names) == store.waiting_for("phone")
        for name in names:
            waiting = store.next_for("phone")
            assert (waiting.event["id"], store.snapshot(name)) == (name, b"jpeg")
            store.advance("phone", waiting.number)
        assert "events are not being saved" in store.trouble
        store._database.execute("PRAGMA max_page_count = 999999")
        store.flush()
        assert ids(tmp_path) == names
    assert sum("events are" in message for message in messages) == 2


def test_a_service_starts_on_a_full_disk_and_saves_once_there_is_room(tmp_path):
    with opened(tmp_path) as store:
        store.follow("phone")
        visit(store, "before", 1, ends=False)
    program = """if True:
        import resource, sys, pathlib
        from d3_apple._service.store import Store, HistorySettings
        from d3_apple._service.store.history import History
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        store = Store(folder := pathlib.Path(sys.argv[1]), HistorySettings(), print)
        store.add({"event": "online", "id": "during", "camera": "porch"}, 2)
        assert store.trouble and store.waiting_for("phone") == 2
        with History(folder) as history:
            assert len(list(history.events())) == 1
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        store.close()
    """
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True, stdout=subprocess.PIPE)
    assert ids(tmp_path) == ["before", "during"]
