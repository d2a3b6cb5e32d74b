"""The usual causes of a syntax error in JSON or YAML, which parsers report only as a position."""

import re

_ANYWHERE = {
    r"^\s*```": "remove the Markdown fence",
    r"^\s*\xa0|:\xa0": "replace the no-break space with a plain one",
}
# Each of these is matched where the parser stopped.
_IN_JSON = {
    r"//|/\*|#": "JSON has no comments, but YAML does",
    "['“”\u2018\u2019]": "JSON needs straight double quotes",
    r"True|False|None": "JSON spells these true, false and null",
}
_IN_YAML = {
    r"\t": "indent with spaces, not tabs",
    r":": "put text that holds a colon in quotes",
}


def json_advice(text: str, position: int) -> str:
    """A clause to add to the parser's complaint about `position`, or nothing."""
    before, rest = text[:position], text[position:]
    if before.rstrip().endswith(",") and rest.startswith(("}", "]")):
        return "; remove the last comma"
    return _advice([before.rpartition("\n")[2] + rest.partition("\n")[0]], rest, _IN_JSON)


def yaml_advice(text: str, line: int, column: int) -> str:
    """The same for a line and a column that count from 0. YAML often stops a line too late."""
    lines = text.split("\n")[max(0, line - 1) : line + 1]
    return _advice(lines, lines[-1][column:] if lines else "", _IN_YAML)


def _advice(lines: list[str], rest: str, causes: dict[str, str]) -> str:
    found = [
        *(advice for sign, advice in _ANYWHERE.items() for line in lines if re.search(sign, line)),
        *(advice for sign, advice in causes.items() if re.match(sign, rest)),
    ]
    return f"; {found[0]}" if found else ""
