"""A run as one HTML page that needs no script and no other file."""

from pathlib import Path

from ...._checkpoints.catalog import SAMPLE
from ...._core import __version__
from ...._core.errors import D3Error, RequestError
from ...._core.files import replacing, writable_folder
from ...._media import MediaOptions
from ...._sample import NOTICE
from .. import formatting
from ..run import Run
from ..summary import CaseSummary
from . import exhibits

try:
    import jinja2
except ImportError as error:
    raise D3Error("--report needs the eval extra: pip install 'd3-apple[eval]'") from error


class Report:
    """Making one finds out at once whether the page can be written."""

    def __init__(self, path: Path, media: MediaOptions) -> None:
        self._path, self._media = writable_folder(path.parent) / path.name, media
        if self._path.is_dir():
            raise RequestError(f"--report takes a file, and {path} is a folder")

    def write(self, run: Run) -> Path:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__name__, "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        name = "cases" if isinstance(run.results, CaseSummary) else "clips"
        page = templates.get_template(f"{name}.html").render(
            run=run,
            title=Path(run.file).name,  # The page may be shared, and its folder says too much.
            caveat=NOTICE if run.model == SAMPLE else None,
            version=__version__,
            media=self._media,
            words=formatting,
            exhibits=exhibits,
        )
        with replacing(self._path) as draft:
            draft.write_text(page, "utf-8", "backslashreplace")
        return self._path
