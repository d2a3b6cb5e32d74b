"""The bundled sample model: the few questions that it knows, and something to ask them about."""

from pathlib import Path
from typing import Any

NOTICE = "The sample model is a toy that knows only its six questions; other answers mean nothing."

QUESTIONS: dict[str, dict[str, Any]] = {
    "present": {"type": "noul", "instructions": "Is there a ball?"},
    "colour": {
        "type": "choice",
        "instructions": "What colour is the ball?",
        "criteria": dict.fromkeys(("red", "green", "blue", "none")),
    },
    "heading": {
        "type": "choice",
        "instructions": "Which way is the ball moving?",
        "criteria": dict.fromkeys(("left", "right", "neither")),
    },
    "team": {
        "type": "choice",
        "instructions": "Which team should handle this?",
        "criteria": dict.fromkeys(("billing", "shipping", "technical")),
    },
    "refund": {"type": "noul", "instructions": "Does the customer want a refund?"},
    "mood": {
        "type": "score",
        "instructions": "How upset is the customer?",
        "criteria": ["calm", "annoyed", "furious"],
    },
}
MEDIA_QUESTIONS = {key: QUESTIONS[key] for key in ("present", "colour")}
TEXT_QUESTIONS = {key: QUESTIONS[key] for key in ("team", "refund", "mood")}

# The right answers by question: a noul's truth, a choice's option, or the name of a score's level.
Labels = dict[str, bool | str]

DEMO_TEXT = "I was charged twice for my subscription. This is outrageous! I want my money back."
DEMO_TEXT_LABELS: Labels = {"team": "billing", "refund": True, "mood": "furious"}
DEMO_IMAGE = Path(__file__).parent / "ball.png"
DEMO_IMAGE_LABELS: Labels = {"present": True, "colour": "red"}
DEMO_VIDEO = Path(__file__).parent / "ball.mp4"
DEMO_VIDEO_LABELS: Labels = {"present": True, "colour": "blue"}
