"""The fit and its selection, on simulated models whose true probabilities are known."""

import random
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from d3_apple import Limits
from d3_apple._core.questions import parse_question
from d3_apple._tools.calibrate import findings as module
from d3_apple._tools.calibrate import fitting
from d3_apple._tools.calibrate.findings import findings_of
from d3_apple._tools.calibrate.fitting import fit, select
from d3_apple._tools.evaluation.cases import Case, Label, Origin
from d3_apple._tools.evaluation.decisions import Decision
from d3_apple._tools.tables.request import Request

BOTH = "temperature+biases"


def simulate(seed, count, options=3, temperature=1.0, biases=0.0):
    """A model's logits, and labels that this temperature and these biases would explain."""
    generator = np.random.default_rng(seed)
    truth = generator.normal(0, 1.5, (count, options))
    targets = generator.multinomial(1, softmax(truth, axis=1)).astype(float)
    return log_softmax((truth - biases) * temperature, axis=1), targets


def choice(keys, instructions="Which?"):
    given = {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(keys)}
    return parse_question(given, Limits())


def decisions(logits, targets, instructions="Which?", key="q"):
    question = choice("abcdef"[: logits.shape[1]], instructions)
    return [
        Decision(Case(Origin(row), Request(f"text {row}")), key, question, Label(label), tuple(p))
        for row, (p, label) in enumerate(
            zip(np.exp(logits).tolist(), targets.argmax(axis=1).tolist(), strict=True)
        )
    ]


@pytest.mark.parametrize("method", ["temperature", BOTH])
@pytest.mark.parametrize("options", [2, 5])
def test_the_optimum_is_scipys(method, options):
    logits, targets = simulate(0, 80, options, 3, np.linspace(-1, 1, options))

    def loss(point):
        slope, biases = point[0], point[1:] * (method == BOTH)
        fitness = (targets * log_softmax(slope * logits + biases, axis=1)).sum()
        return (slope - 1) ** 2 / 8 + (point[1:] ** 2).sum() / 2 - fitness

    found = fit(logits, targets, method)
    wanted = minimize(loss, np.zeros(1 + options), tol=1e-9).x
    assert [found.slope, *found.biases] == pytest.approx(wanted, abs=1e-4)


def test_with_many_labels_a_noul_gets_scikit_learns_logistic_regression():
    logits, targets = simulate(1, 10_000, 2, 2.5, np.array([0.5, -0.5]))
    found = fit(logits, targets, BOTH)
    wanted = LogisticRegression(C=1e9, tol=1e-8).fit(np.diff(logits), targets[:, 1])
    assert found.slope == pytest.approx(wanted.coef_.item(), abs=2e-3)
    assert np.diff(found.biases) == pytest.approx(wanted.intercept_, abs=2e-3)


@pytest.mark.parametrize(
    ("temperature", "biases", "method"),
    [(3, [0, 0, 0], "temperature"), (0.3, [0, 0, 0], "temperature"), (2, [1, 0, -1], BOTH)],
)
def test_a_known_miscalibration_is_recovered(temperature, biases, method):
    found = select(*simulate(2, 3000, 3, temperature, np.array(biases)))
    assert found.method == method
    assert 1 / found.slope == pytest.approx(temperature, rel=0.1)
    assert found.biases == pytest.approx(biases, abs=0.15)


def test_noise_on_a_calibrated_model_is_seldom_kept_and_the_margin_is_why(monkeypatch):
    runs = [simulate(seed, (10, 30, 200)[seed % 3], 2 + seed % 2) for seed in range(120)]
    assert sum(select(*run).method != "none" for run in runs) <= 3
    monkeypatch.setattr(fitting, "MARGIN", 0)
    assert sum(select(*run).method != "none" for run in runs[:40]) >= 5


def test_a_lucky_run_of_right_answers_is_not_kept():
    targets = np.tile(np.eye(2), (10, 1))
    assert select(np.log(0.1 + 0.8 * targets), targets).method == "none"


def test_separable_labels_sharpen_without_reaching_certainty():
    targets = np.tile(np.eye(2), (30, 1))
    found = select(logits := np.log(0.3 + 0.4 * targets), targets)
    assert found.method == "temperature"
    assert 0.9 < softmax(found.slope * logits[0])[0] < 0.995


def test_a_model_that_is_always_wrong_is_flattened_and_not_reversed():
    targets = np.tile(np.eye(2), (30, 1))
    assert select(np.log(0.9 - 0.8 * targets), targets).slope == fitting.LEAST_SLOPE


def test_an_option_without_labels_gets_no_bias():
    logits, targets = simulate(3, 400, 3, 1, np.array([1.5, -1.5, 0]))
    kept = targets[:, 2] == 0
    [found] = findings_of(decisions(logits[kept], targets[kept]))
    assert (found.kept, found.unseen, set(found.correction.biases)) == (BOTH, ("c",), {"a", "b"})


def test_few_labels_or_one_kind_change_nothing():
    logits, targets = simulate(4, 200, 2, 20)
    [few] = findings_of(decisions(logits[:9], 1 - targets[:9]))
    [alike] = findings_of(decisions(logits, np.tile([1.0, 0], (200, 1))))
    assert "fewer than 10" in few.reason
    assert "labels are the same" in alike.reason
    for found in few, alike:
        assert found.correction.changes_nothing
        assert found.after == found.before


def test_probabilities_of_exactly_0_and_1():
    targets = np.tile(np.eye(2), (50, 1))
    certain = np.where(np.arange(100)[:, None] < 20, 1 - targets, targets)
    [found] = findings_of(decisions(np.where(certain, 0, -np.inf), targets))
    # Right four times in five, so its certainty is worth 0.8.
    assert found.correction.temperature == pytest.approx(np.log(1e12) / np.log(4), rel=0.01)
    assert found.before.log_loss == pytest.approx(np.log(1e12) / 5)
    assert found.after.log_loss == pytest.approx(0.5, abs=0.03)


def test_the_figures_before_are_scikit_learns():
    logits, targets = simulate(5, 60, 3, 2)
    [found] = findings_of(decisions(logits, targets))
    labels, given = targets.argmax(axis=1), np.exp(logits)
    assert found.before.log_loss == pytest.approx(metrics.log_loss(labels, given))
    assert found.before.brier == pytest.approx(metrics.brier_score_loss(labels, given))


def test_no_label_helps_to_choose_the_correction_that_it_scores(monkeypatch):
    """A selection that knows its own labels by heart must look no better than it is."""

    def by_heart(logits, targets):
        known.append({row.tobytes() for row in logits})
        return fitting.Fit("temperature", 0.5 - len(known) / 1000, np.zeros(3))

    def corrected(decision, correction):
        scored.append((np.log(decision.probabilities).tobytes(), correction.temperature))
        return decision

    known, scored = [], []
    monkeypatch.setattr(module, "select", by_heart)
    monkeypatch.setattr(module, "_corrected", corrected)
    findings_of(decisions(*simulate(6, 40)))
    assert len(scored) == len(known[0] & {row for row, _ in scored}) == 40
    for row, temperature in scored:
        assert row not in known[round(1000 * (0.5 - 1 / temperature)) - 1]


def test_the_reported_gain_is_no_more_than_new_labels_get():
    fresh, reported, real = simulate(99, 20_000, 3, 1.8), [], []
    for seed in range(25):
        [found] = findings_of(decisions(*simulate(seed, 80, 3, 1.8)))
        biases = np.array([found.correction.biases.get(key, 0) for key in "abc"])
        fitted = fitting.Fit(found.kept, 1 / found.correction.temperature, biases)
        reported.append(found.before.log_loss - found.after.log_loss)
        real.append((fit(*fresh, "none").log_loss(*fresh) - fitted.log_loss(*fresh)) / 20_000)
    assert 0.02 < np.mean(reported) < np.mean(real) + 0.02


def test_copies_of_a_row_are_no_evidence():
    once = decisions(*simulate(7, 15))

    def copies(wording):
        return [
            replace(one, case=Case(one.case.origin, Request(wording(one.case.request.state, copy))))
            for copy in range(20)
            for one in once
        ]

    [found] = findings_of(copies(lambda text, copy: text.upper() + " " * copy))
    assert (found.labels, found.examples, found.kept) == (300, 15, "none")
    [fooled] = findings_of(copies(lambda text, copy: f"{text}/{copy}"))
    assert fooled.kept != "none"


def test_a_copied_image_is_the_same_input(tmp_path):
    rows = []
    for one, content in zip(decisions(*simulate(8, 3)), "xxy", strict=True):
        (path := tmp_path / f"{len(rows)}.png").write_text(content)
        rows.append(replace(one, case=Case(one.case.origin, Request(images=(str(path),)))))
    assert findings_of(rows)[0].examples == 2


def test_the_order_of_rows_and_of_options_changes_nothing():
    rows = decisions(*simulate(9, 150, 3, 2, np.array([1, 0, -1])))
    mixed = [
        replace(
            one,
            question=choice("cba"),
            label=Label(2 - one.label.option),
            probabilities=one.probabilities[::-1],
        )
        for one in rows[::2]
    ] + rows[1::2]
    random.Random(0).shuffle(mixed)
    [wanted], [found] = findings_of(rows), findings_of(mixed)
    assert wanted.kept == BOTH
    assert found.correction == wanted.correction
    assert vars(found.after) == pytest.approx(vars(wanted.after))


def test_questions_are_told_apart_by_what_they_ask():
    sharp = decisions(*simulate(10, 200, 3, 4), "Sharp?")
    sound = decisions(*simulate(11, 200), "Sound?")
    renamed = [replace(one, key="other") for one in sharp[100:]]
    found = findings_of([*sharp[:100], *sound, *renamed])
    assert [(one.ids, one.labels, one.kept) for one in found] == [
        (("q", "other"), 200, "temperature"),
        (("q",), 200, "none"),
    ]
