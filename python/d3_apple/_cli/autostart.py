"""`d3 autostart`: having the system keep `d3 watch --config` running."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from .terminal import complain, printable


def autostart(
    config: Annotated[Path, Option(metavar="FILE", help="The site's config file.")],
    remove: Annotated[bool, Option("--remove", help="Stop it, and remove its files.")] = False,
) -> None:
    """Run d3 watch --config now, at each login, and again after a failure.

    This writes a LaunchAgent on macOS, or a systemd user unit on Linux, and prints its path. The
    variables that the file names are copied from this shell, so run it again when one changes.
    """
    from .._service.autostart import job_for, needed_variables
    from .._service.config import read_config

    job = job_for(config)
    if remove:
        job.remove()
        complain(f"stopped, and removed {job.file}")
        return
    if not config.is_file():
        raise BadParameter(f"there is no file {config}")
    settings = read_config(config)
    job.install(variables := needed_variables(settings))
    print(printable(str(job.file)), flush=True)
    complain("started; to undo this, add --remove")
    if variables:
        complain(f"copied {', '.join(variables)} to {job.secrets_file}, which only you can read")
    for line in job.advice(settings):
        complain(line)
