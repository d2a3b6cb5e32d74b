"""Push your own timestamped frames. These are drawn, and show a ball from 3 s to 7 s."""

from PIL import Image, ImageDraw

import d3_apple

model = d3_apple.load("sample")
watcher = d3_apple.Watcher(model, {"ball": d3_apple.Rule("Is there a ball?", hold=1)})
for index in range(120):
    time = index / 10
    frame = Image.new("RGB", (416, 224), "gainsboro")
    if 3 <= time < 7:
        ImageDraw.Draw(frame).circle((40 * time, 112), 36, "red")
    for event in watcher.push(frame, time):
        print(event)
