"""Leaving a site running: a LaunchAgent on macOS, and a systemd user unit elsewhere.

Neither has the environment of the user's shell. The variables that the service needs are copied
into a file that only the user can read, and never onto a command line.
"""

import os
import plistlib
import re
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from .._core.errors import D3Error
from .._core.files import read_text, replacing
from .._core.urls import KEY_VARIABLE
from .config import Config
from .outputs.topics import digest, slug
from .table import variables_in

# Besides those that the config file names: what finds the model, the code, and the network.
_ALSO_COPIED = re.compile(
    rf"D3_\w+|HF_\w+|{KEY_VARIABLE}|XDG_CACHE_HOME|PYTHONPATH|TZ|SSL_CERT_(FILE|DIR)"
    r"|(?i:(https?|all|no)_proxy)",
    re.ASCII,
)
_UNSTORABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufeff\ufffe\uffff]")
_EXIT_SECONDS = 20


def needed_variables(config: Config) -> dict[str, str]:
    named = variables_in(read_text(config.path))
    found = {k: v for k, v in os.environ.items() if k in named or _ALSO_COPIED.fullmatch(k)}
    for name, value in found.items():
        if _UNSTORABLE.search(value):
            raise D3Error(f"the variable {name} holds a control character, or is not UTF-8")
    return dict(sorted(found.items()))


def job_for(path: Path) -> "Job":
    return (LaunchAgent if sys.platform == "darwin" else UserUnit)(path)


class Job(ABC):
    """One for each config file, which need not exist any longer for it to be removed."""

    file: Path
    secrets_file: Path

    def __init__(self, config: Path) -> None:
        self._config = config.parent.resolve() / config.name
        self.name = f"d3-{slug(config.stem).partition('--')[0]}-{digest(str(self._config))}"
        # -P, or a folder such as ~/mlx would be imported in place of the package.
        self._command = [sys.executable, "-P", "-m", "d3_apple", "watch", "--config"]
        self._command.append(str(self._config))

    @abstractmethod
    def install(self, variables: Mapping[str, str]) -> None:
        """Write the job and start it, in place of any earlier one."""

    @abstractmethod
    def advice(self, config: Config) -> list[str]:
        """Where its log is, and what else it takes to keep it running."""

    @abstractmethod
    def _stop(self) -> None: ...

    def remove(self) -> None:
        """The secrets go even if the service manager cannot be reached."""
        if not self.file.exists():
            raise D3Error(f"{self._config} is not set to start by itself: there is no {self.file}")
        try:
            self._stop()
        finally:
            for file in self.file, self.secrets_file:
                file.unlink(missing_ok=True)


class LaunchAgent(Job):
    def __init__(self, config: Path) -> None:
        super().__init__(config)
        library = Path.home() / "Library"
        self.file = self.secrets_file = library / "LaunchAgents" / f"{self.name}.plist"
        self._log = library / "Logs" / "d3-apple" / f"{self.name}.log"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self.name}"

    def install(self, variables: Mapping[str, str]) -> None:
        if _UNSTORABLE.search("".join(self._command)):
            raise D3Error(f"a LaunchAgent cannot hold the path {self._config}; rename it")
        agent = {
            "Label": self.name,
            "ProgramArguments": self._command,
            "EnvironmentVariables": dict(variables),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": _EXIT_SECONDS,
            "ProcessType": "Interactive",  # or else the processor and the disk are throttled
            # Events are left out: the store has them, and nothing trims this file.
            "StandardErrorPath": str(self._log),
        }
        self._log.parent.mkdir(0o700, parents=True, exist_ok=True)
        _write_privately(self.file, plistlib.dumps(agent))
        self._stop()
        _run("launchctl", "enable", self._target)
        _run("launchctl", "bootstrap", self._domain, str(self.file))

    def advice(self, config: Config) -> list[str]:
        advice = [
            f"its log is {self._log}",
            "macOS keeps it from cameras and brokers on your network, even those that Terminal "
            "reaches, until you allow Python in System Settings > Privacy & Security > "
            "Local Network",
            "a Mac that sleeps watches nothing; sudo pmset -c sleep 0 keeps it awake",
            "it starts when you log in; to outlast a power cut, turn on automatic login, and "
            "starting up after a power failure",
        ]
        if any(camera.source.isdecimal() for camera in config.cameras.values()):
            advice.append("Terminal's permission to use the camera may not extend to it")
        needed = [self._config, config.store, Path(sys.executable)]
        for folder in (Path.home() / name for name in ("Desktop", "Documents", "Downloads")):
            if any(path.is_relative_to(folder) for path in needed):
                advice.append(f"macOS may keep it out of {folder}; move its files elsewhere")
        return advice

    def _stop(self) -> None:
        if not self._is_loaded():
            return
        # This can return, even with an error, before the job has gone, and none starts till then.
        _run("launchctl", "bootout", self._target, may_fail=True)
        deadline = time.monotonic() + _EXIT_SECONDS + 5
        while self._is_loaded():
            if time.monotonic() > deadline:
                raise D3Error(f"it is still running; try launchctl bootout {self._target}")
            time.sleep(0.1)

    def _is_loaded(self) -> bool:
        return _run("launchctl", "print", self._target, may_fail=True)


class UserUnit(Job):
    def __init__(self, config: Path) -> None:
        super().__init__(config)
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
        self.file, self.secrets_file = folder / f"{self.name}.service", folder / f"{self.name}.env"

    def install(self, variables: Mapping[str, str]) -> None:
        escaped = {name: re.sub(r'[\\"$`]', r"\\\g<0>", value) for name, value in variables.items()}
        lines = "".join(f'{name}="{value}"\n' for name, value in escaped.items())
        _write_privately(self.secrets_file, lines.encode())
        with replacing(self.file) as draft:
            draft.write_text(self._unit(), encoding="ascii")
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self.file.name)
        _run("systemctl", "--user", "restart", self.file.name)

    def advice(self, config: Config) -> list[str]:
        return [
            f"its log: journalctl --user-unit {self.file.name}",
            "it runs while you are logged in; loginctl enable-linger makes it run from boot",
            "a machine that sleeps watches nothing; turn off automatic suspend",
        ]

    def remove(self) -> None:
        super().remove()
        _run("systemctl", "--user", "daemon-reload")

    def _stop(self) -> None:
        _run("systemctl", "--user", "disable", "--now", self.file.name)

    def _unit(self) -> str:
        command = self._command
        if re.search(r"""["'\\$\x00-\x1f\x7f]""", command[0]):  # Only arguments may hold these.
            command = ["/bin/sh", "-c", 'exec "$@"', "d3", *command]
        return (
            "[Unit]\n"
            f"Description=d3 watch ({self.name})\n"
            "StartLimitIntervalSec=0\n"
            "\n[Service]\n"
            f"ExecStart={' '.join(map(_systemd_word, command))}\n"
            f"EnvironmentFile=%E/systemd/user/{self.secrets_file.name}\n"
            "SyslogIdentifier=d3\n"
            "Restart=on-failure\n"
            "RestartSec=10\n"
            "KillMode=mixed\n"
            f"TimeoutStopSec={_EXIT_SECONDS}\n"
            "\n[Install]\n"
            "WantedBy=default.target\n"
        )


def _systemd_word(text: str) -> str:
    """As systemd.service(5) quotes: escapes as in C, and % and $ doubled."""
    plain = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(text))
    return '"' + plain.decode().replace("%", "%%").replace("$", "$$") + '"'


def _write_privately(file: Path, content: bytes) -> None:
    with replacing(file) as draft:
        draft.touch(0o600)
        draft.write_bytes(content)


def _run(*command: str, may_fail: bool = False) -> bool:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise D3Error(
            f"there is no {command[0]}; have your own supervisor run d3 watch --config"
        ) from None
    if done.returncode and not may_fail:
        raise D3Error(f"{' '.join(command)} failed: {' '.join(done.stderr.split())}")
    return not done.returncode
