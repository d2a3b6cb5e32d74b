import asyncio
import base64
import json
import shutil
import sys
import threading

import jsonschema
import mcp
import pytest

from d3_apple import CheckpointError
from d3_apple._core.jobs import check_wanted
from d3_apple._mcp import tools
from d3_apple._sample import DEMO_IMAGE, DEMO_TEXT, MEDIA_QUESTIONS, TEXT_QUESTIONS
from support.media import MEDIA
from support.watching import PATIENCE, RedModel

both_protocols = pytest.mark.parametrize("mode", ["auto", "legacy"])
SEARCH = {"videos": ["red.mp4"], "question": "Is it red?"}
ASK = {"state": "text", "questions": {"a": {"type": "noul", "instructions": "Is it?"}}}


class Echo(RedModel):
    def system_one(self, state=None, questions=None, images=None, videos=None):
        self.state = state
        answer = {"type": "track", "track": [{"time": 0, "box": {}, "visible": 1}]}
        return {"model": "echo", "answers": dict.fromkeys(questions, answer), "usage": {}}


@pytest.fixture
def sample(sample_model, monkeypatch):
    monkeypatch.setattr(sample_model, "close", lambda: None)  # Other tests share it.
    return sample_model


@both_protocols
def test_decide_gives_the_response_of_system_one_with_its_error_answers(call, sample, mode):
    questions = {**TEXT_QUESTIONS, **MEDIA_QUESTIONS, "bad": {"type": "essay"}, "worse": 3}
    request = {"state": DEMO_TEXT, "questions": questions}
    result = call(sample, "decide", {**request, "images": ["ball.png"], "videos": None}, mode=mode)
    assert result.structured_content == sample.system_one(**request, images=[DEMO_IMAGE])
    assert result.structured_content["answers"]["bad"]["error"] == "invalid_question"
    assert json.loads(result.content[0].text) == result.structured_content
    assert "question 'bad' has no `instructions`" in result.content[1].text


@pytest.mark.parametrize("state", ['{"a":  1}', "[1]", "null", "", {"a": [1]}])
def test_a_state_stays_as_it_was_sent_though_questions_may_come_as_text(call, state):
    questions = json.dumps({"a": {"type": "track", "instructions": "The ball", "rate": 2}})
    result = call(model := Echo(), "decide", {"state": state, "questions": questions})
    assert model.state == state
    assert result.structured_content["answers"]["a"]["type"] == "track"


def test_the_tools_are_listed_without_the_model_and_their_example_is_valid(session, sample, home):
    listed = session(lambda: pytest.fail("loaded"), lambda client: client.list_tools())
    decide, find = listed.tools
    assert (decide.name, find.name) == ("decide", "find")
    assert str(home / "shared") in find.description
    example, _ = json.JSONDecoder().raw_decode(decide.description.partition("Example: ")[2])
    assert all("error" not in one for one in sample.system_one(**example)["answers"].values())
    example["questions"]["where"] = {"type": "box", "instructions": "The ball", "at": 1.5}
    jsonschema.validate(example, decide.input_schema)


@both_protocols
def test_find_gives_spans_problems_and_rising_progress(session, home, mode, monkeypatch):
    monkeypatch.setattr(tools, "_SECONDS_BETWEEN_REPORTS", 0.001)
    (home / "shared/empty.mp4").touch()
    reports = []

    async def note(*report):
        reports.append(report)

    async def talk(client):
        return await client.call_tool("find", {**SEARCH, "videos": ["."]}, progress_callback=note)

    found = session(RedModel, talk, mode=mode).structured_content
    span = {"file": str(home / "shared/red.mp4"), "rule": "noul1", "probability": 0.9}
    assert found["spans"] == [{**span, "start": 2, "end": 5}, {**span, "start": 10, "end": 12}]
    assert [one["message"] for one in found["problems"]] == ["the file is empty"]
    assert (found["truncated"], found["files"], found["seconds"]) == (False, 1, 16)
    done = [report[0] for report in reports]
    assert len(done) > 1 and done == sorted(set(done))


def test_find_takes_rules_and_data_urls_and_stops_at_its_bound(call, home):
    url = (
        "data:video/mp4;base64," + base64.b64encode((home / "shared/red.mp4").read_bytes()).decode()
    )
    arguments = {"videos": [url, url], "rules": {"red": {"question": "Red?"}}, "max_spans": 3}
    found = call(RedModel(), "find", arguments, folders=[]).structured_content
    assert [(span["file"], span["rule"]) for span in found["spans"]] == [
        (f"data URL ({number})", "red") for number in (1, 1, 2)
    ]
    assert found["truncated"]


def test_find_searches_a_file_once_and_tells_what_its_decoder_warns_of(call, home):
    shutil.copy(MEDIA / "alpha.webm", home / "shared")
    arguments = {"videos": ["red.mp4", "."], "rules": {"red": "Red?"}}
    result = call(RedModel(), "find", arguments)
    assert result.structured_content["files"] == 2
    assert "alpha.webm: OpenCV cannot read this video's transparency" in result.content[1].text


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("decide", {"state": "text"}, "questions: Field required"),
        ("decide", {**ASK, "image": "ball.png"}, "did you mean 'images'?"),
        ("decide", {**ASK, "images": [0]}, "images.0: Input should be a valid string"),
        ("find", {"videos": "red.mp4"}, "say what to find"),
        ("find", {**SEARCH, "step": 0.3}, "make it a multiple of 0.5 s"),
        ("find", {**SEARCH, "max_spans": 10**6}, "less than or equal to 1000"),
        ("find", {**SEARCH, "rules": {"a": {"prompt": "?"}}}, "did you mean 'question'?"),
    ],
)
def test_a_mistake_is_an_error_that_the_assistant_can_read(call, tool, arguments, message):
    result = call(None, tool, arguments)
    assert result.is_error and message in result.content[0].text


def test_a_failed_load_is_told_and_tried_again(session):
    failures = [CheckpointError("the Hub is away")]

    def load():
        if failures:
            raise failures.pop()
        return Echo()

    async def talk(client):
        return [await client.call_tool("decide", ASK) for _ in range(2)]

    first, second = session(load, talk)
    assert (first.content[0].text, second.is_error) == ("the Hub is away", False)


@both_protocols
@pytest.mark.parametrize(("tool", "arguments"), [("decide", ASK), ("find", SEARCH)])
def test_cancelling_a_call_drops_its_work(session, tool, arguments, mode):
    began, dropped = threading.Event(), threading.Event()

    class Endless(RedModel):
        def system_one(self, *_, **__):
            began.set()
            try:
                while not dropped.wait(0.005):
                    check_wanted()
            finally:
                dropped.set()

    async def talk(client):
        task = asyncio.create_task(client.call_tool(tool, arguments))
        await asyncio.to_thread(began.wait, PATIENCE)
        task.cancel()
        return await asyncio.to_thread(dropped.wait, PATIENCE)

    assert session(Endless, talk, mode=mode)


def test_cancelling_a_call_does_not_lose_the_download(session):
    loads, release = [], threading.Event()

    def load():
        loads.append(release.wait(PATIENCE))
        return Echo()

    async def talk(client):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.call_tool("decide", ASK), 0.1)
        release.set()
        return await client.call_tool("decide", ASK)

    assert not session(load, talk).is_error and loads == [True]


# A model that writes to descriptor 1, as a native library might.
NOISY = """
import os
from d3_apple._cli import main, options
load = options.ModelFlags.load
options.ModelFlags.load = lambda flags: (os.write(1, b"noise"), load(flags))[1]
main()
"""


@both_protocols
def test_over_real_standard_streams(home, mode):
    arguments = ["-c", NOISY, "mcp", "--model", "sample", "--allow", str(home / "shared")]

    async def talk():
        server = mcp.StdioServerParameters(command=sys.executable, args=arguments)
        async with mcp.Client(server, mode=mode, read_timeout_seconds=PATIENCE) as client:
            request = {"questions": MEDIA_QUESTIONS, "images": ["ball.png"]}
            return await client.call_tool("decide", request)

    assert asyncio.run(talk()).structured_content["answers"]["colour"]["choice"] == "red"
