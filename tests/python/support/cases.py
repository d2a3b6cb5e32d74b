"""The requests that every backend is held to."""

import numpy as np

from d3_apple._core.questions import probabilities_of

STATE = {"ticket": "The parcel came late and the box was crushed.", "order": 58821}
QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": "Which team should take this, given all that the customer has said?",
        "criteria": {"billing": "Charges and refunds", "shipping": None, "other": {"note": "é"}},
    },
    "late": {"type": "noul", "instructions": "Was it late?"},
    "anger": {"type": "score", "instructions": "How angry?", "criteria": ["calm", "sore", "livid"]},
}
CORPUS = [str(STATE), str(QUESTIONS)]
# The keys of d3-ultra's decision_config.json, with values that are easy to tell apart.
ULTRA = {
    "temperature": 0.4,
    "prompt_layout": "header-v1",
    "temperature_by_questions": {"max_questions": [1, 2], "temperature": [2.0, 0.5, 1.3]},
    "systemone": {
        "question_types": ["box", "track"],
        "image_placements": ["state", "instructions", "criteria"],
        "track_rates": [1, 2],
        "box_calibration": [[0, 0.25], [1, 0.75]],
        "box_video_max_seconds": 20,
    },
}


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, (*shape, 3), np.uint8)


# Every size is one that needs no resizing, so that parity does not depend on a resampler.
REQUESTS = {
    "text": {},
    "picture": {"images": [noise(1, 224, 320)]},
    "video": {"videos": [noise(2, 4, 64, 96)]},
    "mixed": {
        "images": [noise(3, 320, 224), noise(4, 256, 256)],
        "videos": [noise(5, 3, 96, 64), noise(6, 2, 64, 64)],
    },
}
REQUESTS = {
    name: {"state": STATE, "questions": QUESTIONS, **media} for name, media in REQUESTS.items()
}


def probabilities(response):
    """Each question's probabilities, in the order of its options."""
    return {
        key: [*probabilities_of(answer).values()] for key, answer in response["answers"].items()
    }


def largest_gap(ours, theirs):
    """The largest difference between two results of `probabilities`."""
    assert list(ours) == list(theirs)
    return np.abs(np.concatenate([np.subtract(ours[key], theirs[key]) for key in ours])).max()
