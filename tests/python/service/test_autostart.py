"""Against stand-ins for launchctl and systemctl, in a home of the test's own."""

import os
import plistlib
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from d3_apple._service import autostart
from support.site import cameras

ANALYZE = shutil.which("systemd-analyze")
PASSWORD = 'it\'s "a" $ecret\\ `x` 100% é\n#2'
AWKWARD = 'Ann\'s "site" 100%h ${HOME} $x \\n ; é\n&<'

# Like the real one, it refuses a job that is loaded, and is slow to let one go.
LAUNCHCTL = """#!/bin/sh
echo "$*" >> "$HOME/calls"
read state < "$HOME/state"
case "$1 $state" in
"print loaded") ;;
"print leaving") echo gone > "$HOME/state" ;;
"bootout loaded") echo leaving > "$HOME/state"; exit 36 ;;
"bootstrap gone") echo loaded > "$HOME/state" ;;
enable*) ;;
*) echo "Input/output error" >&2; exit 5 ;;
esac
"""
SYSTEMCTL = """#!/bin/sh
echo "$*" >> "$HOME/calls"
[ ! -e "$HOME/no-bus" ] || { echo "Failed to connect to bus" >&2; exit 1; }
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / "state").write_text("gone\n")
    for name, script in ("launchctl", LAUNCHCTL), ("systemctl", SYSTEMCTL):
        (home / name).write_text(script)
        (home / name).chmod(0o700)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", str(home))  # The real ones cannot be found.
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("BROKER_PASSWORD", PASSWORD)
    monkeypatch.setenv("UNRELATED_KEY", "stays behind")
    monkeypatch.setenv("HF_HOME", "/models")
    return home


@pytest.fixture
def on(monkeypatch):
    def pretend(platform, python=sys.executable):
        monkeypatch.setattr(autostart, "sys", SimpleNamespace(platform=platform, executable=python))

    return pretend


def write_site(folder, name="site.toml"):
    folder.mkdir(exist_ok=True)
    text = '[mqtt]\nurl = "mqtt://d3:${BROKER_PASSWORD}@127.0.0.1:9"\n' + cameras("porch")
    (folder / name).write_text(text)
    return folder.resolve() / name


def calls(home):
    made = (home / "calls").read_text().splitlines()
    (home / "calls").unlink()
    return made


def holders(home, word):
    return [file for file in home.rglob("*") if file.is_file() and word in file.read_text()]


def test_a_launch_agent_is_written_replaced_and_removed(d3, home, on, monkeypatch):
    on("darwin")
    config = write_site(home / "Documents", f"{AWKWARD}.toml")
    monkeypatch.chdir(config.parent)
    done = d3("autostart", "--config", config.name)
    file = Path(done.out.strip())
    agent = plistlib.loads(file.read_bytes())
    assert (done.status, file) == (0, home / f"Library/LaunchAgents/{agent['Label']}.plist")
    assert re.fullmatch(r"[a-z0-9-]+", agent["Label"]) and file.stat().st_mode & 0o777 == 0o600
    assert agent["ProgramArguments"][-3:] == ["watch", "--config", str(config)]
    variables = agent["EnvironmentVariables"]
    assert (variables["BROKER_PASSWORD"], variables["HF_HOME"]) == (PASSWORD, "/models")
    assert "UNRELATED_KEY" not in variables and holders(home, "$ecret") == [file]
    assert Path(agent["StandardErrorPath"]).parent.is_dir()
    assert all(word in done.err for word in ("Local Network", "sleep", "out of", "BROKER_PASSWORD"))
    assert "$ecret" not in done.err
    assert calls(home)[-1] == f"bootstrap gui/{os.getuid()} {file}"

    assert d3("autostart", "--config", config).out == done.out
    assert [call.split()[0] for call in calls(home)] == [
        *("print", "bootout", "print", "print", "enable", "bootstrap")
    ]

    config.unlink()
    assert d3("autostart", "--config", config, "--remove").status == 0
    assert not holders(home, "$ecret") and (home / "state").read_text() == "gone\n"
    assert "is not set to start" in d3("autostart", "--config", config, "--remove").err


def test_a_unit_keeps_its_secrets_apart_and_is_removed_with_them(d3, home, on):
    on("linux")
    done = d3("autostart", "--config", config := write_site(home / "a"))
    unit = Path(done.out.strip())
    assert unit.parent == home / ".config/systemd/user" and "enable-linger" in done.err
    assert calls(home) == [
        *("--user daemon-reload", f"--user enable {unit.name}", f"--user restart {unit.name}")
    ]
    (secrets,) = holders(home, "$ecret")
    assert secrets.stat().st_mode & 0o777 == 0o600
    assert f"EnvironmentFile=%E/systemd/user/{secrets.name}\n" in unit.read_text()
    # systemd.exec(5) reads a value in double quotes as a shell does.
    show = ["/bin/sh", "-c", '. "$0"; printf %s "$BROKER_PASSWORD"', secrets]
    assert subprocess.check_output(show, env={}, text=True) == PASSWORD

    other = Path(d3("autostart", "--config", write_site(home / "b")).out.strip())
    assert d3("autostart", "--config", config, "--remove").status == 0
    assert calls(home)[-2:] == [f"--user disable --now {unit.name}", "--user daemon-reload"]
    assert {file.stem for file in unit.parent.iterdir()} == {other.stem} != {unit.stem}


@pytest.mark.skipif(not ANALYZE, reason="install systemd to check the unit")
@pytest.mark.parametrize("folder", ["my 100%h é", AWKWARD])
def test_systemd_reads_any_path_back(d3, home, on, folder):
    config = write_site(home / folder)
    (python := config.with_name("python")).symlink_to(sys.executable)
    on("linux", str(python))
    unit = d3("autostart", "--config", config).out.strip()
    (runtime := home / "run").mkdir(0o700)
    checked = subprocess.run(
        [ANALYZE, "--user", "--man=no", "verify", unit],
        env={"HOME": home, "XDG_RUNTIME_DIR": runtime, "SYSTEMD_LOG_LEVEL": "debug"},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0 and f"{unit}:" not in checked.stderr
    assert f"EnvironmentFile: {Path(unit).with_suffix('.env')}" in checked.stdout
    # It prints the words quoted for a shell, with $$ not yet made single.
    line = re.search(r"Command Line: (.*)", checked.stdout)[1]
    words = re.findall(r'"((?:\\.|[^"])*)"|(\S+)', line)
    read = [
        re.sub(r"\\(.)", lambda one: one[1].replace("n", "\n"), quoted or bare).replace("$$", "$")
        for quoted, bare in words
    ]
    assert read[-7:] == [str(python), "-P", "-m", "d3_apple", "watch", "--config", str(config)]


@pytest.mark.parametrize("platform", ["darwin", "linux"])
@pytest.mark.parametrize(("value", "message"), [("", "is not set"), ("pw\r", "control character")])
def test_a_bad_variable_writes_nothing(d3, home, on, monkeypatch, platform, value, message):
    on(platform)
    monkeypatch.setenv("BROKER_PASSWORD", value)
    done = d3("autostart", "--config", write_site(home))
    assert done.status == 1 and re.fullmatch(f"d3: .*BROKER_PASSWORD .*{message}.*\n", done.err)
    assert not [*home.rglob("d3-*"), *home.glob("calls")]


def test_a_manager_that_fails_is_quoted_and_the_secrets_can_still_be_removed(d3, home, on):
    on("linux")
    (home / "no-bus").touch()
    done = d3("autostart", "--config", config := write_site(home))
    assert (done.status, done.out) == (1, "")
    assert done.err == "d3: systemctl --user daemon-reload failed: Failed to connect to bus\n"
    (home / "systemctl").unlink()
    assert "there is no systemctl" in d3("autostart", "--config", config, "--remove").err
    assert not holders(home, "$ecret")
