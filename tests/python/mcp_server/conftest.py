import asyncio
import shutil
from contextlib import closing

import mcp
import pytest

from d3_apple import Limits
from d3_apple._core.errors import routing_warnings
from d3_apple._mcp import make_server
from d3_apple._mcp.access import Access
from d3_apple._mcp.tools import Tools
from d3_apple._sample import DEMO_IMAGE
from support.media import write_clip
from support.watching import BLUE, RED, solid


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The folders `shared` and `shared-not`, each with ball.png and a red.mp4 that is red twice."""
    for name in "shared", "shared-not":
        (folder := tmp_path / name).mkdir()
        shutil.copy(DEMO_IMAGE, folder)
        frames = [solid(RED if 4 <= n < 10 or 20 <= n < 24 else BLUE) for n in range(32)]
        write_clip(folder / "red.mp4", frames, 2)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "shared-not")
    return tmp_path.resolve()


@pytest.fixture
def session(home):
    """`session(load, talk)` runs the coroutine `talk(client)` against a server in this process."""

    def run(load, talk, folders=("~/shared",), urls=False, **options):
        async def connected(tools):
            async with mcp.Client(make_server(tools), **options) as client:
                return await talk(client)

        access = Access(folders, urls=urls, limits=Limits())
        with routing_warnings(), closing(Tools(load, access)) as tools:
            return asyncio.run(connected(tools))

    return run


@pytest.fixture
def call(session):
    def run(model, tool, arguments, **options):
        return session(lambda: model, lambda client: client.call_tool(tool, arguments), **options)

    return run
