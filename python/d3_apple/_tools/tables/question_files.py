"""Named questions, kept in a YAML or JSON file."""

from pathlib import Path
from typing import Any

from ..._core.errors import RequestError, naming
from ..._core.files import read_text, source_name
from ..._core.limits import Limits
from ..._core.questions import as_text
from .cells import is_empty
from .json_text import TextError, json_values
from .request import Request, check_spelling

_SHAPE = 'it must map ids to questions, as in "refund: Does the customer want a refund?"'


def read_questions(source: str, limits: Limits) -> dict[str, Any]:
    """The file's questions, all valid. They are its whole content, or lie under "questions"."""
    name = source_name(source)
    if Path(source).suffix.lower() == ".toml":
        raise RequestError(f"{name}: questions are kept in YAML or JSON; TOML is for rules")
    try:
        documents = _documents(read_text(source), Path(source).suffix.lower(), limits)
    except TextError as error:
        raise RequestError(f"{name}, line {error.line}: {error}") from None
    with naming(name):
        match documents:
            case [{"questions": dict(given)}] | [dict(given)] if given:
                questions = {key: _spelt_out(key, question) for key, question in given.items()}
            case _:
                raise RequestError(_SHAPE)
        for key, message in Request(questions=questions).question_errors(limits).items():
            raise RequestError(f"question {key!r}: {message}")
    return questions


def _documents(text: str, suffix: str, limits: Limits) -> list[Any]:
    if suffix == ".json" or (suffix not in (".yaml", ".yml") and text.lstrip().startswith("{")):
        return [value for _, value in json_values(text, limits)]
    from .yaml_text import yaml_documents, yaml_value

    documents = []
    for node in yaml_documents(text, limits):
        request = yaml_value(node, limits)
        is_request = isinstance(request, dict) and "questions" in request
        documents.append(request if is_request else yaml_value(node, limits, ("questions",)))
    return documents


def _spelt_out(key: str, question: object) -> object:
    """Text alone is a noul, and a choice may list options that have no descriptions."""
    if is_empty(question):
        raise RequestError(f"question {key!r} is empty")
    if isinstance(question, str) and key not in ("type", "instructions"):
        return {"type": "noul", "instructions": question}
    if not isinstance(question, dict):
        raise RequestError(f"{key!r} is not a question's id; {_SHAPE}")
    check_spelling(key, question)
    if question.get("type") == "choice" and isinstance(options := question.get("criteria"), list):
        if not all(isinstance(option, str | int | float) for option in options):
            raise RequestError(f"question {key!r}: options with descriptions take no dashes")
        if len(criteria := dict.fromkeys(map(as_text, options))) < len(options):
            raise RequestError(f"question {key!r} has an option twice")
        return {**question, "criteria": criteria}
    return question
