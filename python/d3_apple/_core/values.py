"""The JSON values that a request holds, and how they read in a prompt."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Any

from .errors import RequestError
from .limits import Limits, over_limit

# The plain types are tried first: asking for `Mapping` is slow, and a state can hold millions.
_SCALARS = (str, int, float)
_MAPPINGS = (dict, Mapping)
_CONTAINERS = (list, tuple, *_MAPPINGS)


def as_text(value: object) -> str:
    """A string as it is; anything else as Python's default JSON, with non-ASCII kept."""
    if isinstance(value, str):
        return str.__str__(value)  # a `(str, Enum)` member would print its name
    return json.dumps(value, ensure_ascii=False, default=dict)


def check_value(value: object, name: str, limits: Limits) -> None:
    """Refuse what is not strict JSON. Walks level by level, so depth cannot overflow the stack."""
    level, depth = [value], 0
    while level:
        # Keyed by identity: a value that holds itself twice must not double at every level.
        containers: dict[int, Any] = {}
        for item in level:
            if isinstance(item, _SCALARS) or not isinstance(item, _CONTAINERS):
                _check_scalar(item, name)
            else:
                containers[id(item)] = item
        depth += 1
        if containers and depth > limits.json_depth:
            raise over_limit(limits, "json_depth", f"{name} is nested at least {depth} deep")
        if containers and depth > sys.getrecursionlimit() // 2:
            raise RequestError(f"{name} is nested deeper than Python can write; flatten it")
        level = []
        for container in containers.values():
            if isinstance(container, _MAPPINGS):
                for key in container:
                    _check_scalar(key, name)
                level.extend(container.values())
            else:
                level.extend(container)


def _check_scalar(value: object, name: str) -> None:
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError as error:
            half = f"U+{ord(value[error.start]):04X}"
            raise RequestError(f"{name} holds {half}, which is not a whole character") from None
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise RequestError(f"{name} holds {value}, which JSON cannot express")
    elif isinstance(value, int):
        try:
            str(value)
        except ValueError:
            raise RequestError(f"{name} holds an integer too long to print") from None
    elif hasattr(value, "tolist"):  # NumPy calls its own boolean "bool"
        kind = f"{type(value).__module__}.{type(value).__name__}"
        raise RequestError(f"{name} holds a {kind}, which JSON cannot express; call its tolist()")
    elif value is not None:
        raise RequestError(f"{name} holds a {type(value).__name__}, which JSON cannot express")
