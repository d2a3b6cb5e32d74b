"""The commands. Each module imports what it needs only when it runs, so that help is instant."""

from typing import Annotated

import typer

from .._core import __version__
from .ask import ask
from .autostart import autostart
from .bench import bench
from .calibrate import calibrate
from .compare import compare
from .convert import convert
from .demo import demo
from .doctor import doctor
from .eval import evaluate
from .events import events
from .find import find
from .mcp import mcp
from .models import models, pull
from .row_flags import QuestionsCommand
from .serve import serve
from .watch import watch

app = typer.Typer(
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"d3-apple {__version__}")
        raise typer.Exit


@app.callback()
def d3(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Ask Decision 3.0 models typed questions about text, images and video, on this machine."""


app.command()(demo)
app.command(cls=QuestionsCommand)(ask)
app.command()(watch)
app.command()(find)
app.command()(events)
app.command()(autostart)
app.command()(serve)
app.command()(mcp)
app.command("eval", cls=QuestionsCommand)(evaluate)
app.command(cls=QuestionsCommand)(calibrate)
app.command()(pull)
app.command()(models)
app.command()(doctor)
app.command()(compare)
app.command()(bench)
app.add_typer(convert, name="convert")
