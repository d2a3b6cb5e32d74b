"""The options that mean the same in every command, and the model that they describe."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from .._backends.registry import BACKENDS
from .._checkpoints.catalog import DEFAULT_MODEL, SAMPLE
from .._core.errors import RequestError
from .._core.limits import Limits
from .terminal import complain

if TYPE_CHECKING:
    from .._model import Model

_LIMIT_NAMES = ", ".join(field.name for field in fields(Limits))

Json = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
Revision = Annotated[str | None, Option(help="A Hub revision, in place of the pinned one.")]


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    model: Annotated[
        str, Option("--model", "-m", help="A short name, a Hub id, a folder, a URL, or 'sample'.")
    ] = DEFAULT_MODEL
    backend: Annotated[
        str | None,
        Option(help=f"{', '.join(BACKENDS)}. [default: mlx, or coreml for a Core ML bundle]"),
    ] = None
    max_pixels: Annotated[
        int | None, Option(help="The most pixels of each image and frame. Fewer are faster.")
    ] = None
    revision: Revision = None
    dtype: Annotated[str | None, Option(help="On MLX: bfloat16, float16 or float32.")] = None
    compute_units: Annotated[
        str | None, Option(help="On Core ML: CPU_AND_GPU, CPU_ONLY, CPU_AND_NE or ALL.")
    ] = None
    limit: Annotated[
        list[str] | None, Option(metavar="NAME=N", help=f"Change a limit: {_LIMIT_NAMES}.")
    ] = None
    permutation_average: Annotated[
        bool, Option("--permutation-average", help="Ask each choice in both orders, and average.")
    ] = False
    like_upstream: Annotated[
        bool, Option("--like-upstream", help="Read media and text as the reference runtime does.")
    ] = False
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Let the checkpoint's code word the prompts.")
    ] = False
    calibration: Annotated[
        str | None, Option(metavar="FILE", help="Correct answers by a file from d3 calibrate.")
    ] = None
    api_key: Annotated[
        str | None, Option(help="The server's key. [default: $DECISION_API_KEY]")
    ] = field(default=None, repr=False)
    request_timeout: Annotated[
        float | None, Option(help="With a URL: seconds to wait for each answer. [default: 120]")
    ] = None

    def limits(self) -> Limits:
        changed = {}
        for setting in self.limit or ():
            name, _, number = setting.partition("=")
            name, number = name.strip().replace("-", "_"), number.strip().replace(",", "")
            if name not in vars(Limits()) or not number.isdecimal():
                raise RequestError(f"--limit {setting}: write NAME=N, with one of {_LIMIT_NAMES}")
            changed[name] = int(number)
        return Limits(**changed)

    def load(self) -> "Model":
        from .._load import load
        from .._sample import NOTICE

        if self.model == SAMPLE:
            complain(NOTICE)
        keywords = {name: value for name, value in vars(self).items() if name != "limit"}
        keywords["timeout"] = keywords.pop("request_timeout")
        return load(**keywords, limits=self.limits())


def with_flags(name: str, flags: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a dataclass's fields as options, which reach it as its argument `name`."""
    shared = inspect.signature(flags).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = flags(**{key: arguments.pop(key) for key in shared})
            command(**{name: given}, **arguments)

        parameters = [*own, *shared.values()]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        vars(run)["__signature__"] = inspect.Signature(parameters)
        return run

    return decorate


with_model_flags = with_flags("flags", ModelFlags)
