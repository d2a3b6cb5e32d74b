"""`d3 watch`: its options, all checked before the model loads."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Context, Option

from .options import Json, ModelFlags, with_model_flags

if TYPE_CHECKING:
    from .._watch.rules import Rule


@with_model_flags
def watch(
    flags: ModelFlags,
    context: Context,
    # A list, so that a second URL is refused here; the parser would quote it, password and all.
    source: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE", help="A camera's number, a URL or a video file."),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Watch a site's cameras, in place of SOURCE.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="With --config: try each camera and output, and exit.")
    ] = False,
    noul: Annotated[
        list[str] | None, Option(metavar="QUESTION", help="Watch for a yes. Repeat as needed.")
    ] = None,
    rules: Annotated[
        str | None, Option(metavar="FILE", help="Rules in TOML. [default: the bundle's own]")
    ] = None,
    window: Annotated[float, Option(metavar="SECONDS", help="How much each look covers.")] = 2,
    step: Annotated[float, Option(metavar="SECONDS", help="The time between looks.")] = 1,
    rate: Annotated[float, Option(metavar="FPS", help="Frames a second for the model.")] = 2,
    crop: Annotated[
        str | None,
        Option(metavar="L,T,R,B", help="The edges to keep, from 0 to 1: 0.5,0,1,1 is the right."),
    ] = None,
    skip_still: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Skip the model while nothing moves, for up to this long."),
    ] = None,
    mask: Annotated[
        list[str] | None,
        Option(metavar="L,T,R,B", help="With --skip-still: ignore motion here. Repeat as needed."),
    ] = None,
    show_gate: Annotated[
        Path | None,
        Option(metavar="FILE", help="With --skip-still: draw what moves, in an MP4, PNG or JPG."),
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="The silence after which a source is offline.")
    ] = 4,
    trust_certificate: Annotated[
        str | None, Option(metavar="SHA256", help="The fingerprint of the camera's certificate.")
    ] = None,
    looks: Annotated[bool, Option("--looks", help="Ask at every look, and report each.")] = False,
    webhook: Annotated[str | None, Option(metavar="URL", help="POST each event as JSON.")] = None,
    save: Annotated[
        Path | None, Option(metavar="FOLDER", help="Keep the window's frames at each start.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw a file's probabilities: PNG, SVG or PDF.")
    ] = None,
    json: Json = False,
) -> None:
    """Turn a camera, a stream or a video file into events.

    A rule starts after two looks in a row at 0.8 or more, and ends after two below 0.5; a rule
    file can change that. The --noul rules are named noul1, noul2 and so on. Here --max-pixels is
    100352 by default.

    \b
      d3 watch 0 --noul "Is someone at the door?"
      d3 watch rtsp://camera.local/live --rules rules.toml --json
      d3 watch porch.mp4 --rules rules.toml --plot porch.png
      d3 watch --config site.toml
    """
    from .._watch.settings import MAX_PIXELS, Settings, check_seconds, read_box
    from .watch_run import Outputs, run_watch

    if config is not None:
        from .site_run import run_site

        typed = _typed_beside_config(context, flags)
        run_site(flags, typed, config, json=json, looks=looks, only_check=check)
        return
    if check:
        raise BadParameter("--check tries a config file; add --config FILE")
    if not source:
        raise BadParameter("give a SOURCE, or --config FILE")
    if len(source) > 1:
        raise BadParameter("give one source, and put quotes around a question or a URL")
    if (mask or show_gate) and skip_still is None:
        raise BadParameter("--mask and --show-gate belong to the motion gate; add --skip-still 60")
    named = _rules(rules, noul or [], flags)
    check_seconds("--timeout", timeout)
    settings = Settings(
        window=window,
        step=step,
        rate=rate,
        crop=None if crop is None else read_box(crop, "--crop"),
        max_pixels=MAX_PIXELS if flags.max_pixels is None else flags.max_pixels,
        skip_still=skip_still,
        masks=[read_box(box, "--mask") for box in mask or ()],
        save=save,
        looks=looks or plot is not None,
    )
    flags = replace(flags, max_pixels=None)  # The watch resizes the frames, even for a server.
    outputs = Outputs(json, looks, webhook, plot, show_gate)
    run_watch(flags, source[0], named, settings, timeout, outputs, trust_certificate)


def _typed_beside_config(context: Context, flags: ModelFlags) -> set[str]:
    origins = {name: context.get_parameter_source(name) for name in context.params}
    typed = {name for name, origin in origins.items() if origin and origin.name == "COMMANDLINE"}
    allowed = {"config", "check", "json", "looks", *vars(flags)} - {"max_pixels"}
    for name in sorted(typed - allowed):
        if context.params[name] not in (None, (), []):
            spelt = "SOURCE" if name == "source" else f"--{name.replace('_', '-')}"
            raise BadParameter(f"{spelt} is for one source; with --config, the file says it all")
    return typed


def _rules(file: str | None, questions: list[str], flags: ModelFlags) -> "dict[str, Rule]":
    from .._watch.rules import as_rules, from_tables, read_rules

    if file is None and not questions:
        from .._load import bundled_rules

        if tables := bundled_rules(flags.model, flags.revision):
            return from_tables(tables)
        raise BadParameter('say what to watch for, with --noul "QUESTION" or --rules FILE')
    written = {} if file is None else read_rules(file)
    asked = {f"noul{number}": question for number, question in enumerate(questions, start=1)}
    for name in sorted(written.keys() & asked.keys()):
        raise BadParameter(f"{file} has a rule {name}, which is also a --noul's name; rename it")
    return as_rules({**written, **asked})
