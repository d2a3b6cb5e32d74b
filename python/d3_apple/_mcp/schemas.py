"""What the tools take and give, in words and shapes that lead an assistant to valid calls."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Self

from mcp import types
from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema

from .._core.errors import RequestError
from .._core.questions import MAX_LEVELS, MAX_OPTIONS
from .._watch import SEARCH_SKIP_STILL
from .._watch.rules import suggestion
from .._watch.settings import Settings

_DECIDE = """\
Answer typed questions about a text, JSON data, images or short videos with a classifier. \
It writes no text: each answer is a probability for every option. Put the thing to be judged in \
`state`, `images` or `videos`, and ask all the questions about it in one call, since they share \
one pass. Example: {"state": "I was charged twice.", "questions": {"refund": {"type": "noul", \
"instructions": "Does the customer want a refund?"}, "team": {"type": "choice", "instructions": \
"Which team should handle this?", "criteria": {"billing": "payments and invoices", "shipping": \
null}}, "mood": {"type": "score", "instructions": "How upset is the customer?", "criteria": \
["calm", "annoyed", "furious"]}}}. A video is seen as at most 32 frames; to learn when something \
happens in a long one, use find."""
_FIND = """\
Find when something happens in video files, of any length. Gives each span's file, and its start \
and end in seconds. Ask about what can be seen within two seconds, such as "Is someone at the \
door?". Long footage takes a while."""

# Advice alone: a question that breaks it gets an error as its answer, and the others are answered.
_QUESTION = {
    "type": "object",
    "properties": {
        "type": {
            "type": "string",
            "description": "noul: yes or no. choice: one of several options. score: a place on a "
            "scale. Only d3-turbo and d3-ultra also take box (where something is in the image, or "
            "`at` a moment of the video) and track (where it is throughout the video).",
            "enum": ["noul", "choice", "score", "box", "track"],
        },
        "instructions": {"type": "string", "description": "The question, in a full sentence."},
        "criteria": {
            "description": f"For choice, required: an object of up to {MAX_OPTIONS} options, each "
            f"with a description or null. For score, required: an array of 2 to {MAX_LEVELS} "
            'levels, lowest first. For noul, optional: {"true": "...", "false": "..."}.',
            "anyOf": [{"type": "object"}, {"type": "array", "items": {"type": "string"}}],
        },
        "at": {"type": "number", "description": "For box in a video: the moment, in seconds."},
        "rate": {"type": "integer", "description": "For track: boxes a second, 1 or 2."},
    },
    "required": ["type", "instructions"],
}
_ANSWER = {
    "type": "object",
    "description": "Has its question's `type`, and then: for noul, `noul`, the probability of yes; "
    "for choice, `choice`, `probabilities` and `confidence`; for score, `score` (the expected "
    "level, from 0), `probabilities`, `confidence` and `legend`; for box, `box` and `confidence`; "
    "for track, `track`. A question that failed has `error` and `message` instead.",
}
_RULE = {
    "type": "object",
    "properties": {
        "question": {"type": "string"},
        "options": {"type": "array", "items": {"type": "string"}, "description": "For a choice."},
        "option": {"type": "string", "description": "Which of the options to find."},
        "on": {"type": "number", "description": "The probability that starts a span, 0.8."},
        "off": {"type": "number", "description": "A span ends below this probability, 0.5."},
        "when": {"type": "string", "description": "Only within the spans of this other rule."},
    },
    "required": ["question"],
}


def _objects(each: Mapping[str, object]) -> WithJsonSchema:
    return WithJsonSchema({"type": "object", "additionalProperties": each})


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        """Null stands for an argument left out, as assistants often write it."""
        for name in given.keys() - cls.model_fields.keys():
            raise RequestError(f"unknown argument {name!r}; {suggestion(name, cls.model_fields)}")
        try:
            return cls(
                **{n: _as_meant(n, value) for n, value in given.items() if value is not None}
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise RequestError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _as_meant(name: str, value: object) -> object:
    """Some clients send a list or object as its JSON text, or one item in place of a list."""
    if not isinstance(value, str) or name in ("state", "question"):
        return value
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value), list | dict):
            return parsed
    return [value] if name in ("images", "videos") else value


class DecideArguments(_Arguments):
    state: Annotated[
        Any,
        WithJsonSchema(
            {"anyOf": [{"type": "string"}, {"type": "object"}, {"type": "array", "items": {}}]}
        ),
    ] = Field(None, description="The text or JSON data that the questions are about.")
    questions: Annotated[dict[str, Any], _objects(_QUESTION)] = Field(
        description="Each question under an id of your choice, which its answer will have too."
    )
    images: list[str] = Field([], description="Images that the questions are about.")
    videos: list[str] = Field([], description="Short videos that the questions are about.")


class FindArguments(_Arguments):
    videos: list[str] = Field(min_length=1, description="Video files, folders or globs.")
    question: str = Field("", description="A yes-or-no question. Its rule is named noul1.")
    rules: Annotated[dict[str, Any], _objects(_RULE)] = Field(
        {}, description="Named things to find in the same pass, beside or in place of `question`."
    )
    crop: list[float] = Field(
        [0, 0, 1, 1], description="The left, top, right and bottom of the part to see, 0 to 1."
    )
    skip_still: float = Field(
        SEARCH_SKIP_STILL,
        description="Seconds between looks while nothing moves. 0 skips none: it is far slower, "
        "but catches small or slow changes.",
    )
    window: float = Field(Settings.window, description="Seconds that each look covers.")
    step: float = Field(Settings.step, description="Seconds between looks.")
    rate: float = Field(Settings.rate, description="Frames a second that the model sees.")
    max_spans: int = Field(100, ge=1, le=1000, description="The search stops after so many.")


class Response(BaseModel):
    model: str
    answers: Annotated[dict[str, Any], _objects(_ANSWER)]
    usage: dict[str, Any]


class FoundSpan(BaseModel):
    file: str
    rule: str
    start: float = Field(description="Seconds into the file.")
    end: float
    probability: float = Field(description="The highest in the span.")


class Problem(BaseModel):
    file: str
    message: str


class Found(BaseModel):
    spans: list[FoundSpan]
    truncated: bool = Field(description="Whether there are more spans than max_spans.")
    files: int = Field(description="How many were searched to their end.")
    seconds: float = Field(description="How much video was searched.")
    looks_skipped: int = Field(description="Looks left out because nothing moved: see skip_still.")
    problems: list[Problem] = Field(description="The first files that could not be read whole.")
    problem_count: int


def describe_tools(access: str, caveat: str) -> list[types.Tool]:
    tools: dict[str, tuple[str, type[BaseModel], type[BaseModel]]] = {
        "decide": (_DECIDE, DecideArguments, Response),
        "find": (_FIND, FindArguments, Found),
    }
    return [
        types.Tool(
            name=name,
            description=f"{description} {access} {caveat}".rstrip(),
            input_schema=takes.model_json_schema(),
            output_schema=gives.model_json_schema(),
            annotations=types.ToolAnnotations(read_only_hint=True),
        )
        for name, (description, takes, gives) in tools.items()
    ]
