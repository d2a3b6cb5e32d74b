"""The `d3` command. Results go to standard output, and everything else to standard error."""

import sys
import warnings
from typing import NoReturn

from .._core.errors import D3Error, D3Warning
from .._core.scratch import clear_temporary_folders
from .stopping import INTERRUPTED, handle_signals, stop_interrupting
from .streams import flush_errors, guard_streams
from .terminal import complain, complaints


def main() -> NoReturn:
    guard_streams()
    try:
        handle_signals()
        clear_temporary_folders()
        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        status = INTERRUPTED
    stop_interrupting()
    flush_errors()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run one command and return its exit status. A user's mistake takes one line."""
    from typer import Abort, TyperException

    from .app import app

    with warnings.catch_warnings():
        warnings.simplefilter("default", D3Warning)
        warnings.showwarning = _WarningPrinter()
        try:
            status = app(arguments or ["--help"], prog_name="d3", standalone_mode=False)
            sys.stdout.flush()
        except SystemExit as exit_:
            return exit_.code if isinstance(exit_.code, int) else int(exit_.code is not None)
        except TyperException as error:
            complain(_usage_mistake(error.format_message(), getattr(error, "ctx", None)))
            return error.exit_code
        except D3Error as error:
            complain(str(error))
            return 1
        except (KeyboardInterrupt, Abort):
            return INTERRUPTED
        except OSError as error:
            if not isinstance(error, BrokenPipeError):  # `head` leaving early is no one's mistake
                complain(f"{error.filename or 'input or output failed'}: {error.strerror or error}")
            return 1
        finally:
            complaints.flush()
    return status if isinstance(status, int) else 0


def _usage_mistake(message: str, context: object) -> str:
    command = getattr(context, "command_path", "d3")
    mistake = " ".join(message.split()).removeprefix("Invalid value: ").rstrip(".")
    return f"{mistake} (see {command} --help)"


class _WarningPrinter:
    """One line for each warning. Python's own memory of them is wiped by any change of filters."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def __call__(self, message: Warning | str, *_: object, **__: object) -> None:
        if (text := str(message)) not in self._shown:
            self._shown.add(text)
            complain(f"warning: {text}")
