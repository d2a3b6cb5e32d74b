"""`d3 watch`: its options, all checked before the model loads."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Context, Option

from .looks import LookFlags
from .options import Json, ModelFlags, with_flags, with_model_flags


@with_model_flags
@with_flags("look", LookFlags)
def watch(
    flags: ModelFlags,
    look: LookFlags,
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
    from .._watch.settings import check_seconds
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
    if (look.mask or show_gate) and look.skip_still is None:
        raise BadParameter("--mask and --show-gate belong to the motion gate; add --skip-still 60")
    named = look.named_rules(flags)
    check_seconds("--timeout", timeout)
    settings = look.settings(flags, save=save, looks=looks or plot is not None)
    flags = replace(flags, max_pixels=None)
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
