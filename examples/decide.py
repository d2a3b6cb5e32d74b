"""Route a customer's message, with typed answers: `python examples/decide.py [MODEL]`."""

import sys
from dataclasses import dataclass
from typing import Annotated, Literal

import d3_apple


@dataclass
class Ticket:
    refund: Annotated[bool, "Does the customer want a refund?"]
    team: Annotated[Literal["billing", "shipping", "technical"], "Which team should handle this?"]
    mood: Annotated[float, "How upset is the customer?", ["calm", "annoyed", "furious"]]


with d3_apple.load(sys.argv[1] if sys.argv[1:] else "sample") as model:
    decision = model.decide(Ticket, "I was charged twice. This is outrageous! I want a refund.")

ticket = decision.value  # a Ticket, as type checkers know
print(f"{ticket.team} ({decision.probabilities['team'][ticket.team]:.0%})")
print(f"refund: {ticket.refund}; mood: {ticket.mood:.1f} of 2")
