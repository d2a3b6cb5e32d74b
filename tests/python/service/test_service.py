from d3_apple._service.store.history import History
from support.site import cameras, running


def test_events_name_their_camera_and_an_end_names_its_start(tmp_path):
    with running(tmp_path, cameras("porch", "yard")) as site:
        site.visit("yard")
        site.visit("porch")
    start, end = site.events[:2]
    assert [event["camera"] for event in site.events] == ["yard", "yard", "porch", "porch"]
    assert (start["event"], end["event"], end["start"]) == ("start", "end", start["id"])
    assert len({event["id"] for event in site.events}) == 4
    with History(tmp_path / "events") as history:
        assert [record.event for record in history.events()] == site.events
