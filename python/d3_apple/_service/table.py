"""One table of the config file. Each mistake names its key, and none quotes a secret."""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from urllib.parse import quote, unquote

from .._core.errors import RequestError, naming
from .._core.urls import URL
from .._watch.rules import suggestion
from .._watch.trigger import is_number

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)\})?")
_SHORTEST_SECRET = 4  # Hiding a shorter one would garble messages, and so spell it out.


def variables_in(text: str) -> set[str]:
    return set(filter(None, _VARIABLE.findall(text)))


class Secrets:
    """Messages are written to hold no secret. This is the net under them."""

    def __init__(self) -> None:
        self._known: frozenset[str] = frozenset()

    def add(self, secret: str) -> None:
        if len(secret) >= _SHORTEST_SECRET:
            self._known |= {secret, quote(secret, safe=":"), unquote(secret), repr(secret)[1:-1]}

    def adopt(self, earlier: "Secrets") -> None:
        self._known |= earlier._known

    def hide(self, text: str) -> str:
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


class Table:
    """Call `allow` first. A key that is absent gives the default; without one, it is required."""

    def __init__(self, values: object, secrets: Secrets, path: str = "") -> None:
        if not isinstance(values, dict):
            raise RequestError(f"{path}: write this as a table, under a line [{path}]")
        self.values: dict[str, Any] = values
        self.secrets, self.path = secrets, path

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def allow(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                self.refuse(key, f"unknown key; {suggestion(key, keys)}")

    def name_of(self, key: str) -> str:
        """The key's dotted name, as TOML writes it."""
        is_bare = re.fullmatch(r"[A-Za-z0-9_-]+", key)
        written = key if is_bare else json.dumps(key, ensure_ascii=False)
        return f"{self.path}.{written}" if self.path else written

    def refuse(self, key: str, why: str) -> NoReturn:
        raise RequestError(f"{self.name_of(key)}: {why}")

    @contextmanager
    def naming(self, key: str | None = None) -> Iterator[None]:
        """Put the key, or else the table, before the message of a `RequestError`."""
        with naming(self.path if key is None else self.name_of(key)):
            yield

    def table(self, key: str) -> "Table":
        return Table(self.values.get(key, {}), self.secrets, self.name_of(key))

    def tables(self) -> Iterator[tuple[str, "Table"]]:
        """Each table inside this one, with its name."""
        for name in self.values:
            if not name.strip():
                self.refuse(name, "a name cannot be empty")
            if not isinstance(self.values[name], dict):
                self.refuse(name, f"this belongs in a named table, under a line [{self.path}.NAME]")
            yield name, self.table(name)

    def text(self, key: str, default: str | None = None) -> str:
        """Text, with each `${NAME}` read from the environment."""
        if key not in self:
            if default is None:
                self.refuse(key, f'this is missing; add {key} = "..."')
            return default
        if not isinstance(written := self.values[key], str):
            self.refuse(key, "this must be text, in quotes")
        text = _VARIABLE.sub(lambda found: self._expand(key, found), written)
        if not text.strip() or "\0" in text:
            self.refuse(key, "this must be some text")
        if login := re.match(r"\s*\w+://[^:/]*:(.+)@", text):
            self.secrets.add(login[1])
        return text

    def secret(self, key: str) -> str | None:
        """Optional text that no message may hold."""
        if key not in self:
            return None
        self.secrets.add(text := self.text(key))
        return text

    def url(self, key: str, schemes: Collection[str]) -> str:
        url = self.text(key).strip()
        if not (parts := URL.fullmatch(url)) or parts[1].lower() not in schemes or not parts[2]:
            starts = " or ".join(f"{scheme}://" for scheme in schemes)
            self.refuse(key, f"this must be a URL that starts with {starts}")
        return url

    def number(self, key: str, default: float, least: float, most: float) -> float:
        value = self.values.get(key, default)
        if isinstance(value, str):  # A variable. A port is no secret, and the log must show it.
            text = Table(self.values, Secrets(), self.path).text(key)
            value = float(text) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else None
        if not is_number(value) or not least <= value <= most:
            self.refuse(key, f"this must be a number from {least:g} to {most:g}")
        return float(value)

    def whole(self, key: str, default: int, least: int, most: int) -> int:
        if (value := self.number(key, default, least, most)) % 1:
            self.refuse(key, "this must be a whole number")
        return int(value)

    def flag(self, key: str, default: bool) -> bool:
        if not isinstance(value := self.values.get(key, default), bool):
            self.refuse(key, "this must be true or false, without quotes")
        return value

    def _expand(self, key: str, found: re.Match[str]) -> str:
        if found[0] == "$${":
            return "${"
        if not (name := found[1]):
            self.refuse(key, "write a variable as ${NAME}, and a plain ${ as $${")
        if not (value := os.environ.get(name)):
            self.refuse(key, f"the environment variable {name} is not set")
        self.secrets.add(value)
        before, after = found.string[: found.start()], found.string[found.end() :]
        is_login = re.fullmatch(r"\s*\w+://[^/]*", before) and re.match(r"[^/]*@", after)
        return quote(os.fsencode(value), safe=":") if is_login else value
