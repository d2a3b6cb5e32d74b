"""A dataclass or pydantic model as questions, and their answers as one of its instances."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from inspect import currentframe, signature
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from .errors import BackendError, RequestError, naming
from .questions import MAX_LEVELS, as_text, probabilities_of
from .types import Response

T = TypeVar("T")

_TYPES = "bool, a Literal, an Enum, or float or int with a list of levels"


@dataclass(frozen=True)
class Decision(Generic[T]):
    """What `Model.decide` found. A field's probabilities are keyed by the values it can take."""

    value: T
    probabilities: dict[str, dict[Any, float]]
    response: Response


@dataclass(frozen=True)
class _Asked:
    question: dict[str, Any]
    values: dict[str, Any]  # by the key of their option in an answer
    is_mean: bool = False  # or else it takes the most probable value


class Form(Generic[T]):
    def __init__(self, schema: type[T]) -> None:
        self._schema, self._asked = schema, dict[str, _Asked]()
        for name, kind, notes, is_required in _fields(schema):
            with naming(f"{schema.__name__}.{name}"):
                if asked := _ask(kind, notes, is_required):
                    self._asked[name] = asked
        if not self._asked:
            raise RequestError(f"{schema.__name__} has no field with a question")
        self.questions = {name: asked.question for name, asked in self._asked.items()}

    def filled(self, response: Response) -> Decision[T]:
        values, probabilities = {}, {}
        for name, asked in self._asked.items():
            answer: Mapping[str, Any] = response["answers"][name]
            if "error" in answer:
                kind = BackendError if answer["error"] == "invalid_model_output" else RequestError
                raise kind(f"{self._schema.__name__}.{name}: {answer['message']}")
            found = {asked.values[key]: p for key, p in probabilities_of(answer).items()}
            values[name] = max(found, key=found.__getitem__)
            if asked.is_mean:
                low, *_, high = asked.values.values()
                step = (high - low) / (len(found) - 1)
                values[name] = float(min(low + step * answer["score"], high))
            probabilities[name] = found
        schema: Any = self._schema
        if dataclasses.is_dataclass(self._schema):
            for name, info in getattr(schema, "__pydantic_fields__", {}).items():
                if name in values and isinstance(info.validation_alias, str):
                    values[info.validation_alias] = values.pop(name)
            return Decision(schema(**values), probabilities, response)
        value = schema.model_validate(values, by_alias=False, by_name=True)
        return Decision(value, probabilities, response)


def _fields(schema: Any) -> Iterator[tuple[str, Any, list[Any], bool]]:
    """Each field's name, type and annotations, and whether it lacks a default."""
    if not isinstance(schema, type):
        raise RequestError(f"decide takes a class first, not a {type(schema).__name__}")
    if hasattr(schema, "__pydantic_fields__"):  # a model, or one of its dataclasses
        for name, info in schema.__pydantic_fields__.items():
            kind, notes = _unwrapped(info.annotation)
            yield name, kind, [*notes, *info.metadata, info], info.is_required()
    elif dataclasses.is_dataclass(schema):
        try:
            hints = get_type_hints(schema, localns=_neighbours(schema), include_extras=True)
        except NameError as error:
            raise RequestError(
                f"{schema.__name__}: {error}; define or import it at the top of its module"
            ) from None
        for name, parameter in signature(schema).parameters.items():  # InitVars are no `fields`
            if name in hints:
                yield name, *_unwrapped(hints[name]), parameter.default is parameter.empty
    else:
        raise RequestError(f"{schema.__name__} is neither a dataclass nor a pydantic model")


def _neighbours(schema: type) -> dict[str, Any] | None:
    """For annotations kept as text: the names in the running function that defined the class."""
    function, frame = schema.__qualname__.rpartition(".<locals>.")[0], currentframe()
    while function and frame:
        if frame.f_code.co_qualname == function:
            nested = {name: it for name, it in vars(schema).items() if isinstance(it, type)}
            return {**frame.f_locals, **nested}
        frame = frame.f_back
    return None


def _unwrapped(hint: Any) -> tuple[Any, list[Any]]:
    """The type and its annotations, among which `NoneType` means that it is optional."""
    if get_origin(hint) is Annotated:
        kind, notes = _unwrapped(hint.__origin__)
        for note in hint.__metadata__:  # pydantic's `Field` keeps its bounds inside
            notes += [*getattr(note, "metadata", ()), note]
        return kind, notes
    if get_origin(hint) in (Union, UnionType):
        match [each for each in get_args(hint) if each is not NoneType]:
            case [only]:
                kind, notes = _unwrapped(only)
                return kind, [*notes, NoneType]
    if isinstance(hint, dataclasses.InitVar):
        return _unwrapped(hint.type)
    if type(hint).__name__ == "TypeAliasType":  # a `type` statement
        return _unwrapped(hint.__value__)
    return hint, []


def _ask(kind: Any, notes: Sequence[Any], is_required: bool) -> _Asked | None:
    """A string among the notes is the question, a dict describes options, and a list is levels."""
    written = _last(notes, str)
    described = _last([getattr(note, "description", None) for note in notes], str)
    criteria = _last(notes, Mapping | list | tuple)
    values = _values(kind, criteria, notes)
    if not (written or is_required or (described and values)):
        return None  # It keeps its default.
    if values is None:
        raise RequestError(f"the model cannot fill in this type; use {_TYPES}, or give a default")
    if not (instructions := written or described):
        raise RequestError('it has no question; write its type as Annotated[TYPE, "Question?"]')
    if kind is int and not isinstance(criteria, list | tuple):
        criteria = [(criteria or {}).get(value, str(value)) for value in values]
    if isinstance(criteria, list | tuple):
        if len(criteria) != len(values):
            raise RequestError(f"it has {len(values)} values, but {len(criteria)} levels")
        question = {"type": "score", "instructions": instructions, "criteria": list(criteria)}
        return _Asked(question, {str(n): value for n, value in enumerate(values)}, kind is float)
    if kind is not bool and any(note is NoneType for note in notes):
        raise RequestError('the model never picks None; leave it out, or add an option "none"')
    options = {_option(value): value for value in values}
    if len(options) < len(values) or len(set(values)) < len(values):
        raise RequestError("two of its values read the same; rename one")
    descriptions = {_option(value): text for value, text in (criteria or {}).items()}
    for option in descriptions.keys() - options.keys():
        raise RequestError(f"{option!r} is described, but is not one of {', '.join(options)}")
    question = {"type": "noul" if kind is bool else "choice", "instructions": instructions}
    if descriptions or kind is not bool:
        question["criteria"] = dict.fromkeys(options) | descriptions
    return _Asked(question, options)


def _values(kind: Any, criteria: object, notes: Sequence[Any]) -> Sequence[Any] | None:
    if kind is bool:
        return False, True
    if get_origin(kind) is Literal:
        return get_args(kind)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return list(kind)
    if kind not in (float, int):
        return None
    low, high = _bound(notes, "ge", "gt", kind is int), _bound(notes, "le", "lt", -(kind is int))
    count = len(criteria) if isinstance(criteria, list | tuple) else None
    if kind is int and low is not None and high is not None:
        numbers = range(int(low), int(high) + 1)
        return numbers if count or high - low < MAX_LEVELS else None
    if count is None:
        return None
    first = low or 0
    step = 1 if high is None or kind is int else (high - first) / max(count - 1, 1)
    return [first + step * level for level in range(count)]


def _bound(notes: Sequence[Any], closed: str, open_: str, inwards: int) -> Any:
    """From `Field(ge=1, le=5)`, or the `annotated_types` that it stands for."""
    for note in reversed(notes):
        for name, shift in (closed, 0), (open_, inwards):
            if (bound := getattr(note, name, None)) is not None:
                return bound + shift
    return None


def _option(value: object) -> str:
    """What the model reads. A member's number would tell it nothing."""
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if not isinstance(value, str | int | None):
        raise RequestError(f"{value!r} cannot be an option; use a string")
    return as_text(value)


def _last(notes: Sequence[Any], kind: Any) -> Any:
    """The outermost annotation wins, so that a field can reword an alias's question."""
    return next((note for note in reversed(notes) if isinstance(note, kind)), None)
