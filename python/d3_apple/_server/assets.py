"""Pictures that the text refers to by a placeholder, as the official client sends them.

The model sees all media ahead of the text, so each placeholder becomes "image 1", "image 2" and so
on, by first mention. Placeholders are often random, and must not move an answer.
"""

import re
from typing import Any

from .._core.errors import MediaError, RequestError
from .._core.limits import Limits, over_limit
from .._core.values import check_value
from .attachments import Attachments
from .errors import quoted

_CLIENT_MADE = r"<image:[0-9a-f]{32}>"
_LONGEST_PLACEHOLDER = 1000


class Assets:
    def __init__(
        self, assets: object, parts: dict[str, bytes], media: Attachments, limits: Limits
    ) -> None:
        assets = {} if assets is None else assets
        if not isinstance(assets, dict):
            raise RequestError("assets must map each placeholder to a picture")
        if len(assets) > limits.pictures:
            raise over_limit(limits, "pictures", f"the request has {len(assets):,} assets")
        check_value(list(assets), "a placeholder", limits)
        self._media = media
        self._contents = {name: _content(name, asset, parts) for name, asset in assets.items()}
        if unclaimed := parts.keys() - {asset.get("part") for asset in assets.values()}:
            raise MediaError(f"no entry of assets names the part {quoted(min(unclaimed))}")
        self._wordings: dict[str, str] = {}
        names = [_whole(name) for name in sorted(assets, key=len, reverse=True)]
        either = "|".join([*names, _CLIENT_MADE])
        # Some clients write "image:" before the name that is their key.
        prefix = r"(?:image:(?=\w))??" if names else ""
        self._mention = re.compile(f"{prefix}({either})", re.ASCII)

    def reword(self, value: Any) -> Any:
        """A JSON value with every placeholder in it replaced."""
        if isinstance(value, str):
            return self._mention.sub(lambda found: self._wording(found[1]), value)
        if isinstance(value, list):
            return [self.reword(item) for item in value]
        if not isinstance(value, dict):
            return value
        reworded = {self.reword(key): self.reword(item) for key, item in value.items()}
        if len(reworded) < len(value):
            raise RequestError("a placeholder used as a key reads the same as another key")
        return reworded

    def attach_unmentioned(self) -> None:
        for name in self._contents:
            self._wording(name)

    def _wording(self, name: str) -> str:
        if name not in self._contents:
            raise MediaError(
                f"the text mentions {name}, but no such asset was sent; pass the Image itself in "
                "the state, or list it in assets"
            )
        if name not in self._wordings:
            self._wordings[name] = self._media.add_image(_origin(name), self._contents[name])
        return self._wordings[name]


def _content(name: str, asset: object, parts: dict[str, bytes]) -> object:
    if not name.strip() or len(name) > _LONGEST_PLACEHOLDER:
        raise MediaError(
            f"{_origin(name)}: a placeholder has 1 to {_LONGEST_PLACEHOLDER} characters"
        )
    if not isinstance(asset, dict) or asset.get("type") != "image":
        raise MediaError(f'{_origin(name)}: only assets of "type": "image" are served')
    part, inline = asset.get("part"), asset.get("data_base64")
    if (part is None) == (inline is None):
        raise MediaError(f"{_origin(name)}: give either part or data_base64")
    if part is not None and not (isinstance(part, str) and part in parts):
        raise MediaError(f"{_origin(name)}: the body has no part {quoted(str(part))}")
    return inline if part is None else parts[part]


def _whole(name: str) -> str:
    """The pattern of a placeholder, by which "cat" is not found in "category"."""
    before, after = (r"\b" if re.match(r"\w", end, re.ASCII) else "" for end in (name[0], name[-1]))
    return before + re.escape(name) + after


def _origin(name: str) -> str:
    return f"assets[{quoted(name)}]"
