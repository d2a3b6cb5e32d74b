"""Route a customer's message: `python examples/ask_text.py [MODEL]`."""

import sys

import d3_apple

MESSAGE = "I was charged twice for my subscription. This is outrageous!"
team: d3_apple.ChoiceQuestion = {
    "type": "choice",
    "instructions": "Which team should handle this?",
    "criteria": dict.fromkeys(["billing", "shipping", "technical"]),
}
mood: d3_apple.ScoreQuestion = {
    "type": "score",
    "instructions": "How upset is the customer?",
    "criteria": ["calm", "annoyed", "furious"],
}

with d3_apple.load(sys.argv[1] if sys.argv[1:] else "sample") as model:
    response = model.system_one(MESSAGE, {"team": team, "mood": mood})

for key, answer in response["answers"].items():
    match answer:
        case {"choice": value} | {"score": value}:
            print(f"{key}: {value}")
        case {"message": reason}:
            sys.exit(f"{key}: {reason}")
