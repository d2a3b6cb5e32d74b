"""A live watch outlives its model's failures, and says that it is blind."""

from contextlib import closing

import pytest

from d3_apple import BackendError, RequestError, Rule, Watcher, watch
from d3_apple._watch.evaluator import RuleEvaluator
from d3_apple._watch.following import follow
from d3_apple._watch.settings import Settings
from support.watching import BLUE, PATIENCE, QUICK, RED, RULES, RedModel, mjpeg_camera, solid, until


class Failing(RedModel):
    error = None

    def system_one(self, *request, **media):
        if error := self.error:
            raise error
        return super().system_one(*request, **media)


@pytest.mark.parametrize("error", [BackendError("cannot reach it"), RequestError("too long")])
def test_a_failed_look_is_told_once_and_never_reads_as_no(error):
    model = Failing()
    with (
        mjpeg_camera() as camera,
        closing(watch(model, f"http://{camera.host}", RULES, timeout=PATIENCE, **QUICK)) as events,
    ):
        until(events, "start")
        model.error = error
        blind = next(events)
        assert (blind["event"], blind["reason"]) == ("blind", str(error))
        model.error, camera.frame = None, solid(BLUE)
        assert [event["event"] for event in until(events, "end")] == ["sighted", "end"]


def test_rules_that_cannot_be_asked_at_all_stop_the_watch():
    model = Failing()
    model.error = RequestError("too long")
    with mjpeg_camera() as camera, pytest.raises(RequestError):
        next(watch(model, f"http://{camera.host}", RULES, timeout=PATIENCE, **QUICK))


def test_a_file_is_not_watched_with_looks_missing(red_clip):
    model = Failing()
    model.error = BackendError("out of memory")
    with pytest.raises(BackendError):
        list(watch(model, red_clip, RULES))


class Partial(RedModel):
    """Fails the rule "bad" in its first passes, as a server does with a prompt that is too long."""

    def __init__(self, error, passes=1000):
        super().__init__()
        self.error, self.passes = error, passes

    def system_one(self, state, questions, videos):
        response = super().system_one(state, questions, videos=videos)
        if "bad" in questions and len(self.videos) <= self.passes:
            response["answers"]["bad"] = {"type": "noul", "error": self.error, "message": "why"}
        return response


class Visit:
    """A live source that waits for the model. It is red from 5 s to 15 s, of 25."""

    name, is_live = "visit", True

    def windows(self, sampler):
        for time in (index / 2 for index in range(50)):
            frame = sampler.take(time, solid(RED if 5 <= time < 15 else BLUE), bgr=False)
            yield from filter(None, [sampler.add(time, frame)])

    def has_overdue_status(self):
        return False


def told(model, bad):
    evaluator = RuleEvaluator(model, {"red": Rule("Red?"), "bad": bad}, Settings())
    events = [event for event in follow(Visit(), evaluator) if event["event"] != "look"]
    return [f"{event['event']} {event.get('rule', event.get('reason', ''))}" for event in events]


@pytest.mark.parametrize("hold", [1, 2])
def test_a_rule_that_fails_while_another_is_active_does_not_keep_that_from_ending(hold):
    assert told(Partial("max_length_exceeded"), Rule("?", when="red", hold=hold)) == [
        *("start red", "blind rule 'bad': why", "sighted ", "end red")
    ]


def test_a_rule_whose_answers_overflow_blinds_only_itself_and_only_meanwhile():
    assert told(Partial("invalid_model_output"), Rule("?")) == [
        *("blind rule 'bad': why", "start red", "end red")
    ]
    assert told(Partial("invalid_model_output", passes=1), Rule("?")) == [
        *("blind rule 'bad': why", "sighted ", "start red", "start bad", "end red", "end bad")
    ]


def test_a_rule_that_is_refused_in_the_first_pass_stops_the_watch():
    with pytest.raises(RequestError, match="rule 'bad': why"):
        told(Partial("max_length_exceeded"), Rule("?"))


@pytest.mark.parametrize("later", [{"when": "red"}, {"hold": 600}, {"every": 3600}])
def test_a_local_model_refuses_a_rule_at_the_first_window(tiny_model, later):
    watcher = Watcher(tiny_model, {**RULES, "long": Rule("?", state="word " * 40_000, **later)})
    assert not any(watcher.push(solid(BLUE), time) for time in (0, 0.5, 1))
    with pytest.raises(RequestError, match=r"^rule 'long': "):
        watcher.push(solid(BLUE), 1.5)
