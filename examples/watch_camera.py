"""Print when a ball comes and goes: `python examples/watch_camera.py [URL or FILE]`."""

import sys

import d3_apple

source = sys.argv[1] if sys.argv[1:] else 0  # the webcam
model = d3_apple.load("sample")  # "d3-edge" for real scenes
for event in d3_apple.watch(model, source, {"ball": "Is there a ball?"}):
    print(event)
