"""Fitting a temperature and biases, and choosing among them by cross-validation.

All arrays are `[examples, options]`. `logits` holds the logarithms of the model's probabilities,
and each row of `targets` the share of the example's labels that each option has.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Method: TypeAlias = Literal["none", "temperature", "temperature+biases"]

FOLDS = 5
# The log loss, summed over held-out labels, that a richer method must save: it makes them about
# 20 times as likely. A t-test would not do, since a lucky run of right answers has no variance.
MARGIN = 3.0
# Penalties that pull towards changing nothing, and keep the fit finite on separable labels.
SLOPE_PENALTY, BIAS_PENALTY = 0.25, 1.0
LEAST_SLOPE = 0.01  # Below 0, a fit would turn the model's ranking upside down.
_MOST_STEPS = 100
_CLOSE_ENOUGH = 1e-10


@dataclass(frozen=True)
class Fit:
    """`slope` is one over the temperature. The loss is convex in it."""

    method: Method
    slope: float
    biases: Array

    def log_loss(self, logits: Array, targets: Array) -> float:
        """The sum over the examples."""
        return -float((targets * _log_softmax(self.slope * logits + self.biases)).sum())


def fit(logits: Array, targets: Array, method: Method) -> Fit:
    """The least penalised log loss."""
    options = logits.shape[1]
    if method == "none":
        return Fit(method, 1.0, np.zeros(options))
    # The biases sum to 0 over the options that have labels. Any other keeps 0: a free bias would
    # rule it out, though it may be the rare case that matters.
    seen = targets.any(axis=0) * float(method == "temperature+biases")
    free = np.zeros((1 + options, 1 + options))
    free[1:, 1:] = np.diag(seen) - np.outer(seen, seen) / max(seen.sum(), 1)
    free[0, 0] = 1
    best = _minimise(logits, targets, 1.0, free)
    if best[0] < LEAST_SLOPE:
        free[0, 0] = 0
        best = _minimise(logits, targets, LEAST_SLOPE, free)
    return Fit(method, float(best[0]), best[1:])


def select(logits: Array, targets: Array) -> Fit:
    """Fit the simplest method that no richer one beats out of fold by the margin."""
    chosen: Method = "none"
    to_beat = fit(logits, targets, chosen).log_loss(logits, targets)
    for method in "temperature", "temperature+biases":
        folds = held_out(logits, targets, partial(fit, method=method))
        loss = sum(fitted.log_loss(logits[fold], targets[fold]) for fold, fitted in folds)
        if loss <= to_beat - MARGIN:
            chosen, to_beat = method, loss
    return fit(logits, targets, chosen)


def held_out(
    logits: Array, targets: Array, learn: Callable[[Array, Array], Fit]
) -> list[tuple[NDArray[np.bool_], Fit]]:
    """Each fold's examples, with what was learnt without them. Each option is dealt evenly."""
    by_label = np.argsort(targets.argmax(axis=1), kind="stable")
    numbers = np.argsort(by_label) % FOLDS
    folds = (numbers == number for number in range(FOLDS))
    return [(fold, learn(logits[~fold], targets[~fold])) for fold in folds]


def _minimise(logits: Array, targets: Array, slope: float, free: Array) -> Array:
    """Newton's method on `[slope, *biases]`, moving only within what `free` projects onto."""
    size = len(free)
    unchanged = np.eye(1, size)[0]
    penalties = np.r_[SLOPE_PENALTY, np.full(size - 1, BIAS_PENALTY)]

    def evaluate(point: Array) -> tuple[float, Array]:
        logs = _log_softmax(point[0] * logits + point[1:])
        return penalties @ (point - unchanged) ** 2 / 2 - (targets * logs).sum(), np.exp(logs)

    point: Array = slope * unchanged
    loss, probabilities = evaluate(point)
    for _ in range(_MOST_STEPS):
        gradient, hessian = _derivatives(logits, targets, probabilities)
        gradient = free @ (gradient + penalties * (point - unchanged))
        step = np.linalg.solve(free @ hessian @ free + np.diag(penalties), gradient)
        while (promised := gradient @ step) > _CLOSE_ENOUGH:
            trial, trial_probabilities = evaluate(point - step)
            if trial <= loss - promised / 4:
                break
            step /= 2
        else:
            break
        point, loss, probabilities = point - step, trial, trial_probabilities
    return point


def _derivatives(logits: Array, targets: Array, probabilities: Array) -> tuple[Array, Array]:
    errors = probabilities - targets
    gradient = np.append((errors * logits).sum(), errors.sum(axis=0))
    centred = logits - (probabilities * logits).sum(axis=1, keepdims=True)
    hessian = np.empty((len(gradient), len(gradient)))
    hessian[0, 0] = (probabilities * centred**2).sum()
    hessian[0, 1:] = hessian[1:, 0] = (probabilities * centred).sum(axis=0)
    hessian[1:, 1:] = np.diag(probabilities.sum(axis=0)) - probabilities.T @ probabilities
    return gradient, hessian


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
