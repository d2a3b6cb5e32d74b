"""How far a conversion moved a model's answers, found without holding either model in memory."""

from collections.abc import Callable, Sequence
from contextlib import closing

from ..._checkpoints.checkpoint import Checkpoint
from ..._core.errors import BackendError
from ..._host.local import HostOptions, LocalModel
from .cases import KINDS, Case, builtin_cases
from .differences import Differences, Spread
from .recording import Outcome

_CASES_OF_EACH_KIND = 2


def movement_cases() -> list[Case]:
    """Some of `d3 compare`'s: at full size, each costs seconds."""
    cases = builtin_cases()
    of_each_kind = ([case for case in cases if case.kind == kind] for kind in KINDS)
    return [case for alike in of_each_kind for case in alike[:_CASES_OF_EACH_KIND]]


def measure_movement(
    source: Checkpoint,
    converted: Checkpoint,
    cases: Sequence[Case],
    advance: Callable[[], None] = lambda: None,
) -> dict[str, Spread]:
    """For each kind of request, and for "all". Calls `advance` after each layer of each model."""
    before, after = (_outcomes(checkpoint, cases, advance) for checkpoint in (source, converted))
    found = Differences.between(cases, before, after)
    for refusal in found.refused:
        who = "the source" if refusal.reference else "the bundle"
        reason = refusal.reference or refusal.candidate
        raise BackendError(f"{who} gave no answer to {refusal.question!r}: {reason}")
    groups = {kind: found.of_kind(kind) for kind in KINDS} | {"all": found.answered}
    return {name: Spread.of(group) for name, group in groups.items() if group}


def _outcomes(
    checkpoint: Checkpoint, cases: Sequence[Case], advance: Callable[[], None]
) -> list[Outcome]:
    from ..._backends.mlx.layerwise import LayerwiseBackend

    with closing(LayerwiseBackend(checkpoint)) as engine:
        model = LocalModel(checkpoint.parts, engine, HostOptions())
        for case in cases:
            model.system_one(**case.arguments())
        engine.compute(advance)
        return [Outcome.of(model.system_one(**case.arguments())) for case in cases]
