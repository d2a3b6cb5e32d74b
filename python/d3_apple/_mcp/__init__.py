"""A model as tools for an assistant, over the Model Context Protocol.

It is built on the SDK's low-level server. The high-level one parses every string that looks like
JSON, which would change a state, and refuses a whole call for one invalid question.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import closing
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from .._core import __version__
from .._core.errors import D3Error, collecting_warnings, routing_warnings
from .._core.jobs import Worker
from .._model import Model
from .access import Access, as_unicode
from .schemas import DecideArguments, FindArguments, describe_tools
from .tools import MOST_NOTES, Progress, Tools


def make_server(tools: Tools) -> Server[Any]:
    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=describe_tools(tools.access.in_words(), tools.caveat))

    async def call_tool(
        context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        arguments, progress = call.arguments or {}, Progress(context.session.report_progress)
        result: object
        try:
            with collecting_warnings() as warnings:
                if call.name == "decide":
                    result = await tools.decide(DecideArguments.read(arguments), progress)
                elif call.name == "find":
                    result = await tools.find(FindArguments.read(arguments), progress)
                else:
                    message = f"there is no tool {call.name!r}; use decide or find"
                    raise MCPError(types.INVALID_PARAMS, message)
        except D3Error as error:
            return types.CallToolResult(content=_texts(str(error)), is_error=True)
        notes = (f"Warning: {warning}" for warning in list(dict.fromkeys(warnings))[:MOST_NOTES])
        content = _texts(json.dumps(result, ensure_ascii=False), *notes)
        return types.CallToolResult(content=content, structured_content=result)

    return Server("d3-apple", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)


def serve(load: Callable[[], Model], access: Access, caveat: str = "") -> None:
    """Answer on the standard streams until the client closes them."""

    async def run(server: Server[Any]) -> None:
        # Meanwhile the SDK points descriptor 1 at standard error, so native code cannot spoil it.
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    with routing_warnings(), closing(Tools(load, access, caveat)) as tools:
        # The SDK's read of standard input cannot be interrupted, so it gets a thread to block.
        Worker("d3-mcp").call(lambda: asyncio.run(run(make_server(tools))))


def _texts(*texts: str) -> list[types.ContentBlock]:
    return [types.TextContent(type="text", text=as_unicode(text)) for text in texts]
