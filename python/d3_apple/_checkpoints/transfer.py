"""The Hub's client, made to show one progress bar and to fail in one line."""

import errno
import logging
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import huggingface_hub
from huggingface_hub import RepoFile, errors, get_cached_repo_tree, snapshot_download
from huggingface_hub.file_download import REGEX_COMMIT_HASH, repo_folder_name
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from .._core.errors import CheckpointError
from .._core.scratch import unowned

_LIBRARY = "d3-apple"
_BYTES_BAR = "huggingface_hub.snapshot_download"  # of the three bars that a download makes
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR)


@dataclass(frozen=True)
class Selection:
    """Patterns for the files to `take` and those of them to `leave`, if a `marker` file exists."""

    marker: str
    take: list[str]
    leave: list[str] | None = None

    def snapshot(self, repo: str, revision: str | None, **options: Any) -> Path:
        patterns: dict[str, Any] = {"allow_patterns": self.take, "ignore_patterns": self.leave}
        return Path(
            snapshot_download(repo, revision=revision, library_name=_LIBRARY, **patterns, **options)
        )


def find(repo: str, revision: str | None, selections: list[Selection]) -> Path | None:
    """The snapshot's folder, if the cache has all the files of a selection."""
    for selection in selections:
        with suppress(OSError, errors.HFValidationError):
            root = selection.snapshot(repo, revision, local_files_only=True)
            if (root / selection.marker).exists():
                return root
    return None


def list_files(repo: str, revision: str | None, probe: str) -> tuple[str, dict[str, int]]:
    """The revision's commit, and the size of each of its files.

    Asking for `probe` first finds a hub that is down, which the rest would retry or await for long.
    """
    with _one_line_errors(repo):
        url = huggingface_hub.hf_hub_url(repo, probe, revision=revision)
        timeout = huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
        with suppress(errors.RemoteEntryNotFoundError):
            huggingface_hub.get_hf_file_metadata(url, timeout=timeout, library_name=_LIBRARY)
        api = huggingface_hub.HfApi(library_name=_LIBRARY)
        commit = revision or huggingface_hub.constants.DEFAULT_REVISION
        if not REGEX_COMMIT_HASH.fullmatch(commit):
            commit = str(api.repo_info(repo, revision=commit, timeout=timeout).sha)
        tree = api.list_repo_tree(repo, recursive=True, revision=commit)
        return commit, {file.path: file.size for file in tree if isinstance(file, RepoFile)}


def fetch(
    repo: str, revision: str | None, selection: Selection, *, force: bool, quiet: bool = False
) -> Path:
    """Download a selection into the cache, and give the snapshot's folder."""
    with _one_line_errors(repo):
        if not quiet:
            print(f"d3: downloading {repo}", file=sys.stderr)
        _clear_abandoned(repo)
        root = _download(repo, revision, selection, force=force, quiet=quiet)
        if force:
            # Forcing renews the cache's blobs, but leaves a file that does not link to its own.
            for name in filter_repo_objects(
                [file.path for file in get_cached_repo_tree(repo, revision=root.name)],
                allow_patterns=selection.take,
                ignore_patterns=selection.leave,
            ):
                (root / name).unlink()
            _download(repo, root.name, selection, force=False, quiet=quiet)
        return root


@contextmanager
def _one_line_errors(repo: str) -> Iterator[None]:
    try:
        with _quiet_retries():
            yield
    except Exception as error:  # the client lets its HTTP and transfer libraries' errors out
        raise CheckpointError(f"cannot download {repo}: {_explain(error)}") from error


def _clear_abandoned(repo: str) -> None:
    """The client names each attempt anew, and holds the file's lock for as long as it lasts."""
    cache = Path(huggingface_hub.constants.HF_HUB_CACHE)
    folder = repo_folder_name(repo_id=repo, repo_type="model")
    for part in (cache / folder / "blobs").glob("*.*.incomplete"):
        lock = cache / ".locks" / folder / f"{part.name.partition('.')[0]}.lock"
        with suppress(OSError), unowned(lock) if lock.exists() else nullcontext():
            part.unlink()


def _download(
    repo: str, revision: str | None, selection: Selection, *, force: bool, quiet: bool
) -> Path:
    """On Ctrl-C the client waits for its transfers, so it runs in a thread and is told to stop."""
    stop = threading.Event()
    with _progress_bar(stop, quiet) as bar, ThreadPoolExecutor(1) as pool:
        options = {"force_download": force, "tqdm_class": bar}
        transfer = pool.submit(selection.snapshot, repo, revision, **options)
        try:
            return transfer.result()
        finally:
            stop.set()
            while not transfer.done():  # a queued file may start after an abort
                _abort_xet()
                wait([transfer], timeout=0.1)


def _abort_xet() -> None:
    """Xet transfers run outside Python, where a progress bar cannot stop them."""
    with suppress(ImportError):  # the client keeps this name private
        from huggingface_hub.utils._xet import abort_xet_session

        abort_xet_session()  # type: ignore[no-untyped-call]


@contextmanager
def _progress_bar(stop: threading.Event, quiet: bool) -> Iterator[type[tqdm]]:
    """A class for the client's bars. Only one is shown, and none is left on the screen."""
    with ExitStack() as bars:

        class Bar(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                shown = options.get("name") == _BYTES_BAR and sys.stderr.isatty() and not quiet
                options |= {"disable": not shown, "desc": None, "bar_format": None, "leave": False}
                super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]
                bars.callback(self.close)

            def update(self, n: float | None = 1) -> Any:
                if stop.is_set():
                    raise CancelledError
                return super().update(n)

        yield Bar


@contextmanager
def _quiet_retries() -> Iterator[None]:
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    if level == logging.WARNING and not os.environ.get("HF_HUB_VERBOSITY"):
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _explain(error: BaseException) -> str:
    again = "run d3 pull again"
    cause: BaseException | None = error
    while cause is not None:
        match cause:
            case errors.HFValidationError():
                return "it is neither a folder nor a valid Hub id; check its spelling"
            case errors.OfflineModeIsEnabled():
                return "HF_HUB_OFFLINE is set; unset it, or give a model's folder"
            case errors.GatedRepoError():
                return "it is gated; accept its terms on the Hub and run `hf auth login`"
            case errors.RevisionNotFoundError():
                return "the Hub has no such revision; choose another with --revision"
            case errors.HfHubHTTPError():
                status = cause.response.status_code
                if isinstance(cause, errors.RepositoryNotFoundError) or status in (401, 403, 404):
                    return (
                        f"it is no folder here, and the Hub answered {status}; check the name, "
                        "and if the model is private run `hf auth login`"
                    )
                return f"the Hub answered {status}; {again} later"
            case httpx.TransportError():
                reason = str(cause).rstrip(".") or type(cause).__name__
                return f"the connection to the Hub failed ({reason}); check it and {again}"
            case OSError() if cause.errno in _DISK_ERRORS:
                return f"{cause.strerror}; make room in the cache, or set HF_HOME to another folder"
        error, cause = cause, cause.__cause__
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
    return f"{reason}; check the connection and {again}"
