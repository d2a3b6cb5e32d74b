"""Reading YAML into JSON's values, with names kept as they were typed.

PyYAML only parses. Its constructors would turn `no` into false, `010` into 8 and `12:30` into 750.
"""

import json
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import yaml

from ..._core.limits import Limits, over_limit
from .json_text import TextError, repeated_key, too_deep
from .syntax_hints import yaml_advice

if TYPE_CHECKING:
    _BaseLoader = yaml.BaseLoader
else:
    _BaseLoader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

_Path: TypeAlias = tuple[str | int, ...]

_UNQUOTED = "unquoted"
_TAGS = (_UNQUOTED, *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")))
_NULLS = ("", "~", "null", "Null", "NULL")
_TRUTH = re.compile(r"true|True|TRUE|false|False|FALSE")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_WRAPPERS = 4  # a list of requests, a request, its questions and one question
_BYTES_A_VALUE = 128  # roughly what Python spends on one


class _Loader(_BaseLoader):
    def resolve(self, kind: type[yaml.Node], value: str, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _UNQUOTED
        return yaml.resolver.BaseResolver().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


def yaml_documents(text: str, limits: Limits) -> list[yaml.Node]:
    """The documents that hold something, once their depth and size are known to be safe."""
    try:
        _measure(text, limits)
        documents = list(yaml.compose_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line, column = (mark.line, mark.column) if mark else (0, 0)
        if "nesting depth" in str(error):  # LibYAML looks ahead, and may get there first
            raise TextError(too_deep(limits), line + 1) from None
        message = (
            f"not YAML: {error.problem} at column {column + 1}{yaml_advice(text, line, column)}"
        )
        raise TextError(message, line + 1) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise TextError(f"not YAML: it holds U+{error.character:04X}", line) from None
    except RecursionError:
        raise TextError(too_deep(limits), 1) from None
    return [node for node in documents if node.value != ""]


def yaml_value(node: yaml.Node, limits: Limits, path: _Path = ()) -> Any:
    """One request or row, or the part of one at `path`, as JSON would give it."""
    try:
        return _value(node, path)
    except RecursionError:  # aliases can nest deeper than the text does
        raise TextError(too_deep(limits), line_of(node)) from None


def line_of(part: Any) -> int:
    """The line on which a node or an event starts."""
    return int(part.start_mark.line) + 1


def _measure(text: str, limits: Limits) -> None:
    """Walk the parser's events, which takes no recursion and expands no alias."""
    deepest = min(limits.json_depth + _WRAPPERS, sys.getrecursionlimit())
    sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []  # each open collection's anchor and offset
    offset = repeated = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = _BYTES_A_VALUE + len(event.value)
            offset += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, offset))
            offset += _BYTES_A_VALUE
            if len(unfinished) > deepest:
                raise TextError(too_deep(limits), line_of(event))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unfinished.pop()
            sizes[anchor] = offset - start
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unfinished):
                raise TextError(f"*{event.anchor} is inside its own anchor", line_of(event))
            offset += sizes.get(event.anchor, 0)
            repeated += sizes.get(event.anchor, 0)
            if repeated > limits.body_bytes:
                found = f"the aliases expand to at least {repeated:,} bytes"
                raise TextError(over_limit(limits, "body_bytes", found), line_of(event))


def _value(node: yaml.Node, path: _Path) -> Any:
    if node.tag not in _TAGS:
        tag = node.tag.replace("tag:yaml.org,2002:", "!!")
        raise TextError(f"the tag {tag} is not read; remove it, or quote the text", line_of(node))
    if isinstance(node, yaml.MappingNode):
        return {key: _value(item, (*path, key)) for key, item in _fields(node).items()}
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, (*path, index)) for index, item in enumerate(node.value)]
    return _unquoted(node.value, path) if node.tag == _UNQUOTED else node.value


def _unquoted(word: str, path: _Path) -> Any:
    match path:
        case ("questions", _, "criteria", int()) | ("images" | "videos", int()):
            return word
        case _ if word in _NULLS:
            return None
        case ("state",) | ("questions", _, "instructions") | ("questions", _, "criteria", _):
            return word  # it goes into the prompt as text, where 1.50 should not become 1.5
    is_json = _TRUTH.fullmatch(word) or _NUMBER.fullmatch(word)
    return json.loads(word.lower()) if is_json else word


def _fields(mapping: yaml.Node) -> dict[str, yaml.Node]:
    """A mapping's entries in order, with those that `<<` merges in."""
    if not isinstance(mapping, yaml.MappingNode):
        raise TextError("<< takes a mapping, or a list of mappings", line_of(mapping))
    fields: dict[str, yaml.Node] = {}
    own = set()
    for key, item in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise TextError("a key must be text; put it in quotes", line_of(key))
        if key.value in own:
            raise TextError(repeated_key(key.value), line_of(key))
        own.add(key.value)
        if (key.tag, key.value) == (_UNQUOTED, "<<"):
            for name, merged in _merged(item):
                fields.setdefault(name, merged)
        else:
            fields[key.value] = item
    return fields


def _merged(node: yaml.Node) -> Iterator[tuple[str, yaml.Node]]:
    for mapping in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        yield from _fields(mapping).items()
