"""`--resume`: where a run's journal lies, and what makes two runs the same run."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .._checkpoints import hub
from .._core.errors import D3Error
from .._core.files import as_named, expanded
from .._core.urls import is_url
from .._model import info_of
from .._tools.tables.journal import BusyError, Journal, digest, journals_folder, warn_of_no_journal
from .._tools.tables.rows import RowFile
from .._tools.tables.writing import is_table
from .options import ModelFlags
from .terminal import complain

if TYPE_CHECKING:
    from .._model import Model

_CHANGING_NO_ANSWER = ("api_key", "request_timeout")
_MODEL_FILES = (".safetensors", ".json", ".bin", ".mlmodel", ".py")
_SAMPLED_BYTES = 2**16

Identity = dict[str, str | None]


def identity_of(file: RowFile, flags: ModelFlags, questions: object, options: object) -> Identity:
    """Only digests, so a journal holds neither the user's text nor a password."""
    content = None  # A pipe's is known only row by row.
    if file.path:
        with file.path.open("rb") as opened:
            content = hashlib.file_digest(opened, "sha256").hexdigest()[:16]
    elif file.is_of_media:
        content = digest([row.cells[0] for row in file])
    settings = {k: v for k, v in vars(flags).items() if v and k not in _CHANGING_NO_ANSWER}
    settings |= {"model": _model_mark(flags), "limit": sorted(settings.get("limit", ()))}
    settings.pop("revision", None)
    if "calibration" in settings:
        settings["calibration"] = file_mark(settings["calibration"], whole=True)
    return {
        "input": content,
        "questions": digest(questions),
        "options": digest(options),
        "model or its options": digest(settings),
    }


def _model_mark(flags: ModelFlags) -> object:
    if is_url(flags.model):
        return re.sub(r"//.*@", "//", flags.model).rstrip("/")
    with suppress(D3Error, OSError):  # Loading it will say what is wrong.
        if not isinstance(source := hub.resolve(flags.model, flags.revision), Path):
            return vars(source)
        files = sorted(path for path in source.rglob("*") if path.suffix in _MODEL_FILES)
        return [(str(f.relative_to(source)), f.stat().st_size, f.stat().st_mtime) for f in files]
    return flags.model


def loaded_mark(model: "Model") -> object:
    info = info_of(model)
    return (
        [getattr(model, name, None) for name in ("name", "_traits")],
        info.dtype,
        info.calibration,
    )


def file_mark(name: str | Path, *, whole: bool = False) -> str | None:
    """A file's size, start and end: that much tells media apart, and outlasts a copy."""
    with suppress(OSError, ValueError, D3Error):
        if (path := as_named(expanded(name))).is_file():
            with path.open("rb") as file:
                start = file.read(-1 if whole else _SAMPLED_BYTES)
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size - _SAMPLED_BYTES))
                return hashlib.sha256(b"%d" % size + start + file.read()).hexdigest()
    return None


def mark_of(value: object, media: Iterable[str | Path]) -> str:
    """A digest of a row, and of the files that it names."""
    return digest([value, [file_mark(item) for item in media]])


def journal_beside(output: Path, file: RowFile, identity: Identity, *, resume: bool) -> Journal:
    """There it goes wherever the unfinished output does."""
    is_needed = resume or is_table(output)  # which is written from it
    output = output.resolve()
    name = output.name if len(os.fsencode(output.name)) < 200 else digest(output.name)
    try:
        journal = Journal(output.with_name(f".{name}.journal"), identity, is_needed=is_needed)
    except BusyError as error:
        raise D3Error(f"cannot write {output}: {error}") from None
    if journal.is_unfinished and not resume:
        complain(f"{output.name} is unfinished, and is started again; --resume would continue it")
    if not (resume and output.exists()):
        journal.forget_finished()
    return _resumed(journal, file) if resume else journal


def journal_in_cache(file: RowFile, identity: Identity, *, resume: bool) -> Journal:
    """For a run without an output. Runs on one file with other settings each have their own."""
    stem = digest(str(file.path.resolve() if file.path else file.folder))
    path = journals_folder() / f"{stem}-{digest(identity)}.unfinished"
    try:
        journal = Journal(path, identity, is_needed=resume)
    except D3Error as error:
        if resume and os.path.exists(path):  # noqa: PTH110 (pathlib raises for a closed folder)
            raise D3Error(f"cannot resume {file.name}: {error}") from None
        if resume:
            warn_of_no_journal(error)
        return Journal(None, identity)
    if not resume:
        journal.forget_finished()
        return journal
    return _resumed(journal, file, others=journals_folder().glob(f"{stem}-*.unfinished"))


def _resumed(journal: Journal, file: RowFile, others: Iterable[Path] = ()) -> Journal:
    with ExitStack() as on_refusal:
        on_refusal.enter_context(journal).resume(file.total, others)
        on_refusal.pop_all()
    if len(journal):
        complain("resuming an earlier run")
    return journal
