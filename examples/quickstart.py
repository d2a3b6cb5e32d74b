"""Ask one question, offline: `python examples/quickstart.py`."""

import d3_apple

model = d3_apple.load("sample")  # or "d3-edge"
response = model.system_one(
    state="I was charged twice for my subscription. This is outrageous! I want my money back.",
    questions={"refund": {"type": "noul", "instructions": "Does the customer want a refund?"}},
)
match response["answers"]["refund"]:
    case {"noul": probability}:
        print(f"{probability:.2f}")  # 0.99
