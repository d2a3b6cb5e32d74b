"""`d3 mcp`: answer an assistant, over the Model Context Protocol."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from .._checkpoints.catalog import SAMPLE
from .._core.errors import D3Error
from .options import ModelFlags, with_model_flags


@with_model_flags
def mcp(
    flags: ModelFlags,
    allow: Annotated[
        list[str] | None,
        Option(metavar="FOLDER", help="Let the client read media under it. Repeat as needed."),
    ] = None,
    allow_urls: Annotated[
        bool, Option("--allow-urls", help="Let the client have http and https URLs fetched.")
    ] = False,
) -> None:
    """Give an assistant the tools decide and find, as an MCP server on standard input and output.

    It reads no file unless --allow names a folder that holds it.

    \b
      d3 mcp --allow ~/Pictures --allow ~/Movies
    """
    try:
        from .._mcp import serve
    except ModuleNotFoundError as error:
        raise D3Error(
            f"d3 mcp needs {error.name}, from the mcp extra: pip install 'd3-apple[mcp]'"
        ) from error
    from .._mcp.access import Access
    from .._sample import NOTICE

    access = Access(allow or [], urls=allow_urls, limits=flags.limits())
    with suppress(KeyboardInterrupt):  # which is how some clients end a server
        serve(flags.load, access, NOTICE if flags.model == SAMPLE else "")
