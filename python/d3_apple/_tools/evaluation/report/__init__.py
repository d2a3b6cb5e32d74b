"""A run as one HTML page."""

from pathlib import Path

from ...._media import MediaOptions
from ...pages import Page
from .. import formatting
from ..run import Run
from ..summary import CaseSummary
from . import exhibits


class Report:
    def __init__(self, path: Path, media: MediaOptions) -> None:
        self._page, self._media = Page(path, __name__), media

    def write(self, run: Run) -> Path:
        return self._page.write(
            "cases.html" if isinstance(run.results, CaseSummary) else "clips.html",
            command="d3 eval",
            title=Path(run.file).name,  # The page may be shared, and its folder says too much.
            model=run.model,
            backend=run.backend,
            extent=formatting.counted(run.rows, "row"),
            run=run,
            media=self._media,
            words=formatting,
            exhibits=exhibits,
        )
