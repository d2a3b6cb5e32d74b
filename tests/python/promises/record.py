"""`make record-release`: keep the interface, files and answers of the installed d3-apple."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

import d3_apple

from . import interface, release
from .release import BUNDLES, CHECKPOINT, INPUTS, RELEASED, REQUESTS, d3


def record(folder):
    parts = {name: describe() for name, describe in interface.PARTS.items()}
    text = yaml.safe_dump(parts, default_flow_style=None, sort_keys=False, width=120)
    (folder / "interface.yaml").write_text(text)
    for name, arguments in BUNDLES.items():
        d3("convert", *arguments, CHECKPOINT, "--output", folder / name)
        with release.open_bundle(folder / name) as model:
            lines = [f"{json.dumps(response)}\n" for response in release.responses(model)]
        (folder / f"{name}.jsonl").write_text("".join(lines))
    recording = ("--requests", REQUESTS, "--record", folder / "recording.json")
    d3("compare", f"{CHECKPOINT},dtype=float32", *recording)
    rules = shutil.copy(INPUTS / "rules.toml", folder)
    (folder / "events.jsonl").write_text(release.watch_output(rules))


def main():
    source = Path(d3_apple.__file__).parents[2]

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=source, text=True).strip()

    if git("status", "--porcelain", "python", "converters"):
        sys.exit("commit the source first: a release is recorded under its commit's name")
    folder = RELEASED / git("rev-parse", "--short=7", "HEAD")
    if folder.exists():
        sys.exit(f"{folder} exists, and a release is never recorded again")
    with tempfile.TemporaryDirectory() as temporary:
        record(Path(temporary))
        shutil.copytree(temporary, folder)
    print(folder)


if __name__ == "__main__":
    main()
