"""Ask about an image: `python examples/ask_image.py [MODEL [IMAGE]]`."""

import sys
from pathlib import Path

import d3_apple

name = sys.argv[1] if sys.argv[1:] else "sample"
image = sys.argv[2] if sys.argv[2:] else Path(__file__).parent / "requests/ball.png"
colour: d3_apple.ChoiceQuestion = {
    "type": "choice",
    "instructions": "What colour is the ball?",
    "criteria": dict.fromkeys(["red", "green", "blue", "none"]),
}

with d3_apple.load(name) as model:
    print(model.system_one(images=[image], questions={"colour": colour}))
