"""`decide`: a class's fields become questions, and the answers an instance of it."""

import enum
from dataclasses import InitVar, dataclass, field, make_dataclass
from typing import Annotated, Literal

import pydantic
import pytest

import d3_apple
from d3_apple import BackendError, RequestError
from d3_apple._core.limits import Limits
from d3_apple._core.questions import make_answer, parse_questions

MESSAGE = "I was charged twice for my subscription. This is outrageous! I want my money back."
MOODS = ["calm", "annoyed", "furious"]


class Team(enum.Enum):
    BILLING, SHIPPING, TECHNICAL = "billing", "shipping", "technical"


class Size(enum.IntEnum):
    small, large = 10, 20


@dataclass(frozen=True)
class Ticket:
    refund: Annotated[bool, "Does the customer want a refund?"]
    team: "Annotated[Team, 'Which team should handle this?']"
    mood: Annotated[float, "How upset is the customer?", MOODS]
    notes: list[str] = field(default_factory=list)
    reviewed: bool = False


class PydanticTicket(pydantic.BaseModel, strict=True):
    refund: bool = pydantic.Field(description="Does the customer want a refund?", alias="Refund")
    team: Annotated[Team, pydantic.Field(description="Which team should handle this?")]
    mood: Annotated[float, "How upset is the customer?", MOODS]
    notes: list[str] = pydantic.Field([], description="What an agent wrote.")
    reviewed: bool = False


@pytest.mark.parametrize("schema", [Ticket, PydanticTicket])
def test_the_sample_model_fills_in_a_ticket(schema):
    team = {"type": "choice", "criteria": dict.fromkeys(["billing", "shipping", "technical"])}
    questions = {
        "refund": {"type": "noul", "instructions": "Does the customer want a refund?"},
        "team": {**team, "instructions": "Which team should handle this?"},
        "mood": {"type": "score", "instructions": "How upset is the customer?", "criteria": MOODS},
    }
    with d3_apple.load("sample") as model:
        decision, response = model.decide(schema, MESSAGE), model.system_one(MESSAGE, questions)
    ticket, answers = decision.value, response["answers"]
    assert decision.response == response
    assert type(ticket) is schema
    assert (ticket.refund, ticket.team, ticket.notes) == (True, Team.BILLING, [])
    assert ticket.mood == answers["mood"]["score"] > 1.5
    assert decision.probabilities["refund"][True] == answers["refund"]["noul"]
    assert list(decision.probabilities["team"]) == list(Team)


class Rising(d3_apple.Model):
    """Each option is more probable than the one before."""

    weight = 1.0

    def system_one(self, state=None, questions=None, images=None, videos=None):
        self.asked, answers = questions, parse_questions(questions, Limits())
        for key, question in answers.items():
            if not isinstance(question, dict):
                weights = [self.weight * 3**n for n in range(len(question.keys))]
                answers[key] = make_answer(question, weights)
        return {"answers": answers}

    def close(self):
        pass


def one_field(hint):
    return make_dataclass("Form", [("it", hint)])


@pytest.mark.parametrize(
    ("hint", "kind", "criteria", "value"),
    [
        (Annotated[bool, "Q"], "noul", None, True),
        (Annotated[bool, "Q", {True: "so"}], "noul", {"false": None, "true": "so"}, True),
        (Annotated[Annotated[bool, "an alias's"], "Q"], "noul", None, True),
        (Annotated[Literal["a", 2], "Q", {2: "two"}], "choice", {"a": None, "2": "two"}, 2),
        (
            Annotated[Size, "Q", {Size.small: "s"}],
            "choice",
            {"small": "s", "large": None},
            Size(20),
        ),
        (Annotated[float, "Q", ["low", "high"]], "score", ["low", "high"], 0.75),
        (Annotated[int, "Q", ("low", "high")], "score", ["low", "high"], 1),
        (Annotated[Literal[1, 5], "Q", ["low", "high"]], "score", ["low", "high"], 5),
        (Annotated[bool | None, "Q"], "noul", None, True),
        (Annotated[bool, "Q"] | None, "noul", None, True),
        (Annotated[int, "Q", pydantic.Field(ge=1, lt=4)], "score", ["1", "2", "3"], 3),
        (Annotated[int, "Q", MOODS, pydantic.Field(ge=1, le=3)], "score", MOODS, 3),
        (Annotated[float, "Q", ["a", "b"], pydantic.Field(ge=1, le=5)], "score", ["a", "b"], 4.0),
    ],
)
def test_each_kind_of_field(hint, kind, criteria, value):
    model = Rising()
    found = model.decide(one_field(hint)).value.it
    assert (found, type(found)) == (value, type(value))
    asked = model.asked["it"]
    assert (asked["type"], asked["instructions"], asked.get("criteria")) == (kind, "Q", criteria)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (one_field(bool), "Form.it: it has no question"),
        (one_field(Annotated[str, "Q"]), "Form.it: the model cannot fill in this type"),
        (one_field(Annotated[float, "Q"]), "Form.it: .*float or int with a list of levels"),
        (one_field(Annotated[float, "Q", ["only"]]), "Form.it: score criteria must be"),
        (one_field(Annotated[Size, "Q", MOODS]), "Form.it: it has 2 values, but 3 levels"),
        (one_field(Annotated[Literal["1", 1], "Q"]), "Form.it: two of its values read the same"),
        (one_field(Annotated[Literal[b"a"], "Q"]), "Form.it: b'a' cannot be an option"),
        (one_field(Annotated[Size, "Q", {"big": ""}]), "'big' is described, but is not one of"),
        (one_field(Annotated[Team | None, "Q"]), "Form.it: the model never picks None"),
        (one_field(Annotated[int, "Q", pydantic.Field(ge=0, le=99)]), "cannot fill in this type"),
        (one_field("Unknown"), "Form: name 'Unknown' is not defined"),
        (make_dataclass("Form", []), "Form has no field with a question"),
        (dict, "dict is neither a dataclass nor a pydantic model"),
        ("the state", "decide takes a class first, not a str"),
    ],
)
def test_a_mistake_names_its_field(schema, message):
    with pytest.raises(RequestError, match=message):
        Rising().decide(schema)


def test_an_overflow_is_the_backends_error():
    model = Rising()
    model.weight = float("nan")
    with pytest.raises(BackendError, match=r"Ticket\.refund: the model's output is not finite"):
        model.decide(Ticket)


def test_inherited_and_init_only_fields():
    @dataclass(slots=True, kw_only=True)
    class Base:
        first: Annotated[bool, "Q"]
        notes: list[str] = field(default_factory=list)

    @dataclass(kw_only=True)
    class Derived(Base):
        second: InitVar[Annotated[Team, "Q"]]

        def __post_init__(self, second):
            self.notes.append(second)

    value = Rising().decide(Derived).value
    assert (value.first, value.notes) == (True, [Team.TECHNICAL])


def test_a_pydantic_dataclass():
    @pydantic.dataclasses.dataclass
    class Review:
        stars: int = pydantic.Field(description="Q", ge=1, le=5, alias="Stars")

    assert Rising().decide(Review).value.stars == 5


def test_annotations_kept_as_text_may_name_a_functions_own_classes():
    Colour = enum.StrEnum("Colour", ["red", "green"])

    @dataclass
    class Light:
        colour: "Annotated[Colour, 'Q']"

    assert Rising().decide(Light).value.colour is Colour.green
