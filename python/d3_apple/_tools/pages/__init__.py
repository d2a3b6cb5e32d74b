"""The frame and theme of every `--report`: one HTML page that needs no script and no other file."""

import base64
import io
from pathlib import Path

from PIL import Image

from ..._checkpoints.catalog import SAMPLE
from ..._core import __version__
from ..._core.errors import D3Error, RequestError
from ..._core.files import replacing, writable_folder
from ..._core.types import Pixels
from ..._sample import NOTICE


class Page:
    """Making one finds out at once whether it can be written. Its templates are in `package`."""

    def __init__(self, path: Path, package: str) -> None:
        try:
            import jinja2
        except ImportError as error:
            raise D3Error("--report needs the eval extra: pip install 'd3-apple[eval]'") from error

        self._path = writable_folder(path.parent) / path.name
        if self._path.is_dir():
            raise RequestError(f"--report takes a file, and {path} is a folder")
        self._templates = jinja2.Environment(
            loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p, ".") for p in (package, __name__)]),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )

    def write(self, template: str, *, model: str, **values: object) -> Path:
        """`layout.html`, which the template extends, needs a command, title, backend and extent."""
        page = self._templates.get_template(template).render(
            values, model=model, caveat=NOTICE if model == SAMPLE else None, version=__version__
        )
        with replacing(self._path) as draft:
            draft.write_text(page, "utf-8", "backslashreplace")
        return self._path


def data_url(frame: Pixels) -> str:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
