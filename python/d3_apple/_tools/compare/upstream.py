"""A checkpoint's own PyTorch runtime as a target. This runs its code."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._core.errors import BackendError, CheckpointError
from ..._core.types import Floats
from ..._host.prompts.snapshot import CODE_FILES, has_prompt_code, import_snapshot
from ..._host.prompts.tokenizer import split_like_reference
from .cases import Case
from .recording import PINNED_TRANSFORMERS, UPSTREAM, Answerer, Outcome, Prompt, Source

DTYPES = ("bfloat16", "float32")
_INSTALL = f"pip install torch torchvision accelerate transformers=={PINNED_TRANSFORMERS}"
# Transformers 5.18 keeps combining marks inside their words, as in the first three. The last has
# what else a tokenizer might change: contractions, digits, spaces and an accent to compose.
_PROBES = ("สวัสดี", "नमस्ते", "مَرْحَبًا", "IT'S 2026  cafe\u0301!\n\n ok")


@contextmanager
def open_upstream(folder: Path, dtype: str | None) -> Iterator["Upstream"]:
    if not has_prompt_code(folder):
        raise CheckpointError(
            f"{folder} lacks {' or '.join(CODE_FILES)}; backend={UPSTREAM} needs a published "
            "checkpoint, such as d3-edge"
        )
    with _imported(folder.absolute()) as module:
        with _calling():
            runtime = module.D3.from_pretrained(str(folder))
            if dtype == "float32":
                runtime.backbone.float()  # it always loads in bfloat16
            target = Upstream(runtime, dtype or DTYPES[0], folder)
        del runtime
        try:
            yield target
        finally:
            target.release()


class Upstream(Answerer):
    gives_layers = True

    def __init__(self, runtime: Any, dtype: str, folder: Path) -> None:
        import transformers

        tokenizer = getattr(runtime, "tokenizer", None)
        if tokenizer is None:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._runtime = runtime
        self.source = Source(
            str(runtime.model_name),
            UPSTREAM,
            dtype,
            transformers=transformers.__version__,
            splits_differently=splits_differently(tokenizer.backend_tokenizer),
        )

    def answer(self, case: Case) -> Outcome:
        with _calling():
            try:
                prepared = self._runtime.prepare(**case.arguments())
            except ValueError as error:
                return Outcome.refused(case, error)
            prompts = {key: Prompt(int(length)) for key, length in prepared.lengths.items()}
            prompts |= {key: Prompt.of(ids) for key, ids in prepared.sequences.items()}
            return Outcome.of(self._runtime.system_one(**case.arguments()), prompts)

    def layers(self, case: Case, key: str) -> list[Floats]:
        """A lone question is a batch of one, so its states hold no padding."""
        states: list[Floats] = []

        def keep(layer: object, inputs: object, output: Any) -> None:
            states.append(output[0].detach().float().cpu().numpy().copy())

        with _calling(), ExitStack() as hooks:
            for layer in self._runtime.backbone.language_model.layers:
                hooks.callback(layer.register_forward_hook(keep).remove)
            self._runtime.system_one(**case.arguments(key))
        return states

    def release(self) -> None:
        del self._runtime


def splits_differently(theirs: Any) -> bool:
    """Whether a tokenizer cuts text into other words than ours, whatever its vocabulary."""

    def words(tokenizer: Any, text: str) -> list[str]:
        text = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
        return [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]

    ours = split_like_reference(theirs.model)
    return any(words(ours, probe) != words(theirs, probe) for probe in _PROBES)


@contextmanager
def _calling() -> Iterator[None]:
    """Someone else's code may print, and may raise anything."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except ImportError as error:
        raise BackendError(
            f"the checkpoint's runtime cannot import ({error}); {_INSTALL}"
        ) from error
    except Exception as error:
        raise BackendError(f"the checkpoint's runtime failed: {error!r}") from error


@contextmanager
def _imported(folder: Path) -> Iterator[ModuleType]:
    """The runtime can import its siblings for as long as it is in use, and leaves none behind."""
    siblings = {path.stem for path in folder.glob("d3_*.py")} - {"d3_apple"}
    displaced = {name: sys.modules.pop(name) for name in siblings if name in sys.modules}
    wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.append(str(folder))  # last, so that the checkpoint's files shadow nothing
    try:
        with redirect_stdout(sys.stderr):
            modules = import_snapshot(folder)
        sys.modules.update(modules)
        yield modules["d3_runtime"]
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote_no_bytecode
        for name in siblings:
            sys.modules.pop(name, None)
        sys.modules.update(displaced)
