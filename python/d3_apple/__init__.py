"""Ask the Decision 3.0 models typed questions about text, images and video.

    model = d3_apple.load("d3-edge")
    model.system_one(state="...", questions={"urgent": {"type": "noul", "instructions": "..."}})

The names in `__all__` are the whole public interface. Each is imported on first use, which keeps
`import d3_apple` instant.
"""

import importlib
from typing import TYPE_CHECKING

from ._core import __version__ as __version__

if TYPE_CHECKING:
    from ._core.errors import BackendError as BackendError
    from ._core.errors import CheckpointError as CheckpointError
    from ._core.errors import D3Error as D3Error
    from ._core.errors import D3Warning as D3Warning
    from ._core.errors import LimitError as LimitError
    from ._core.errors import MediaError as MediaError
    from ._core.errors import RequestError as RequestError
    from ._core.limits import Limits as Limits
    from ._core.typed import Decision as Decision
    from ._core.types import Answer as Answer
    from ._core.types import Box as Box
    from ._core.types import BoxAnswer as BoxAnswer
    from ._core.types import BoxQuestion as BoxQuestion
    from ._core.types import ChoiceAnswer as ChoiceAnswer
    from ._core.types import ChoiceQuestion as ChoiceQuestion
    from ._core.types import FailedAnswer as FailedAnswer
    from ._core.types import NoulAnswer as NoulAnswer
    from ._core.types import NoulQuestion as NoulQuestion
    from ._core.types import Response as Response
    from ._core.types import ScoreAnswer as ScoreAnswer
    from ._core.types import ScoreQuestion as ScoreQuestion
    from ._core.types import TrackAnswer as TrackAnswer
    from ._core.types import TrackPoint as TrackPoint
    from ._core.types import TrackQuestion as TrackQuestion
    from ._load import load as load
    from ._media import Video as Video
    from ._model import Model as Model
    from ._model import ModelInfo as ModelInfo
    from ._port import D3CoreMLImage as D3CoreMLImage
    from ._port import D3CoreMLText as D3CoreMLText
    from ._port import D3CoreMLVideo as D3CoreMLVideo
    from ._port import D3MLXVideo as D3MLXVideo
    from ._watch.events import Event as Event
    from ._watch.rules import Rule as Rule
    from ._watch.rules import read_rules as read_rules
    from ._watch.watching import Watcher as Watcher
    from ._watch.watching import watch as watch

_EXPORTS = {
    "_core.errors": (
        *("BackendError", "CheckpointError", "D3Error", "D3Warning"),
        *("LimitError", "MediaError", "RequestError"),
    ),
    "_model": ("Model", "ModelInfo"),
    "_core.limits": ("Limits",),
    "_core.typed": ("Decision",),
    "_load": ("load",),
    "_media": ("Video",),
    "_port": ("D3CoreMLImage", "D3CoreMLText", "D3CoreMLVideo", "D3MLXVideo"),
    "_watch.events": ("Event",),
    "_watch.rules": ("Rule", "read_rules"),
    "_watch.watching": ("Watcher", "watch"),
    "_core.types": (
        *("ChoiceQuestion", "NoulQuestion", "ScoreQuestion", "Response"),
        *("Answer", "ChoiceAnswer", "NoulAnswer", "ScoreAnswer", "FailedAnswer"),
        *("BoxQuestion", "TrackQuestion", "Box", "BoxAnswer", "TrackAnswer", "TrackPoint"),
    ),
}

if not TYPE_CHECKING:
    _HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
