"""What a release is asked when it is recorded, and what today's code is asked in the same way."""

import json
import subprocess
import sys
from pathlib import Path

import d3_apple

ROOT = Path(__file__).parents[3]
RELEASED = ROOT / "tests" / "released"
INPUTS = RELEASED / "inputs"
RELEASES = sorted(path for path in RELEASED.iterdir() if path.is_dir() and path != INPUTS)
CHECKPOINT, REQUESTS = INPUTS / "checkpoint", INPUTS / "requests.jsonl"
CLIP = ROOT / "examples" / "eval" / "visits.mp4"
D3 = [sys.executable, "-m", "d3_apple"]

# Each bundle's arguments for `d3 convert`.
BUNDLES = {
    "coreml": ["coreml", "--text-buckets", "256", "--vision-buckets", "320"],
    "mlx": ["mlx"],
    "mlx-8bit": ["mlx", "--bits", "8"],
}


def d3(*arguments):
    """The standard output of a command that must succeed."""
    done = subprocess.run([*D3, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def open_bundle(folder):
    options = {"backend": "coreml-sim"} if folder.name == "coreml" else {"dtype": "float32"}
    return d3_apple.load(folder, **options)


def responses(model):
    """One for each request: about text, an image and a video."""
    requests = json_lines(REQUESTS.read_text(encoding="utf-8"))
    for request in requests:
        for kind in {"images", "videos"} & set(request):
            request[kind] = [INPUTS / name for name in request[kind]]
    return [model.system_one(**request) for request in requests]


def watch_output(rules):
    model = ("--model", "sample", "--dtype", "float32")
    return d3("watch", CLIP, *model, "--rules", rules, "--looks", "--json")
