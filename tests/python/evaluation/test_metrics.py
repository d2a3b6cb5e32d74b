"""The command's figures, held to scikit-learn's and SciPy's on the same probabilities."""

import numpy as np
import pytest
from scipy import stats
from sklearn import calibration, metrics

COUNT = 200
QUESTIONS = {
    "noul": {"type": "noul"},
    "choice": {"type": "choice", "criteria": dict.fromkeys("abcd")},
    "score": {"type": "score", "criteria": ["low", "middle", "high"]},
}
KEYS = {"noul": ["true", "false"], "choice": list("abcd"), "score": list("012")}
NAMES = {"noul": ["yes", "no"], "choice": list("abcd"), "score": ["low", "middle", "high"]}


def draw(key):
    """A model's probabilities, a teacher's, and labels that the model gets right fairly often."""
    random, width = np.random.default_rng(len(key)), len(KEYS[key])
    probabilities, teacher = random.dirichlet([0.6] * width, (2, COUNT))
    probabilities[0], teacher[1] = np.eye(width)[1], np.eye(width)[0]
    labels = np.array([random.choice(width, p=row) for row in 0.7 * probabilities + 0.3 * teacher])
    return probabilities, teacher, labels


DRAWN = {key: draw(key) for key in QUESTIONS}


@pytest.fixture
def figures(scripted, evaluate):
    rows = [{"state": {}, "questions": QUESTIONS, "gold": {}} for _ in range(COUNT)]
    for key, drawn in DRAWN.items():
        for row, probabilities, teacher, label in zip(rows, *drawn, strict=True):
            row["state"][key] = dict(zip(KEYS[key], probabilities, strict=True))
            spread = dict(zip(KEYS[key], teacher, strict=True))
            row["gold"][key] = {"label": KEYS[key][label], "probabilities": spread}
    return evaluate(rows).json


def check_calibration(figures, right, confidence):
    accuracies, confidences = calibration.calibration_curve(right, confidence, n_bins=10)
    counts = np.histogram(confidence, 10, (0, 1))[0]
    counts = counts[counts > 0]
    bins = figures["reliability"]
    assert [bin_["count"] for bin_ in bins] == counts.tolist()
    assert [bin_["accuracy"] for bin_ in bins] == pytest.approx(accuracies)
    assert [bin_["confidence"] for bin_ in bins] == pytest.approx(confidences)
    error = np.average(abs(accuracies - confidences), weights=counts)
    assert figures["calibration_error"] == pytest.approx(error)


@pytest.mark.parametrize("key", QUESTIONS)
def test_one_question(figures, key):
    (probabilities, teacher, labels), ours = DRAWN[key], figures["questions"][key]
    answers = probabilities.argmax(axis=1)
    assert ours["accuracy"] == pytest.approx(metrics.accuracy_score(labels, answers))
    brier = metrics.brier_score_loss(labels, probabilities, scale_by_half=False)
    assert ours["brier"] == pytest.approx(brier)
    soft = metrics.mean_squared_error(teacher, probabilities) * len(KEYS[key])
    assert ours["soft_brier"] == pytest.approx(soft)
    divergence = stats.entropy(teacher, probabilities.clip(1e-12), axis=1).mean()
    assert ours["kl"] == pytest.approx(divergence, rel=1e-4)
    table = [[ours["confusion"][label].get(a, 0) for a in NAMES[key]] for label in NAMES[key]]
    assert table == metrics.confusion_matrix(labels, answers).tolist()
    check_calibration(ours, answers == labels, probabilities.max(axis=1))


def test_all_questions_together(figures):
    right = np.concatenate([p.argmax(axis=1) == labels for p, _, labels in DRAWN.values()])
    check_calibration(figures, right, np.concatenate([p.max(axis=1) for p, *_ in DRAWN.values()]))
    assert figures["accuracy"] == pytest.approx(right.mean())
    interval = stats.binomtest(right.sum(), right.size).proportion_ci(method="wilson")
    assert figures["accuracy_interval"] == pytest.approx(interval)
    briers = [question["brier"] for question in figures["questions"].values()]
    assert figures["brier"] == pytest.approx(np.mean(briers))
    for_labels = np.concatenate([p[range(COUNT), labels] for p, _, labels in DRAWN.values()])
    worst = [mistake["label_probability"] for mistake in figures["worst"]]
    assert worst == pytest.approx(np.sort(for_labels[~right])[:20])


def test_a_confidence_on_an_edge_is_in_the_lower_bin(scripted, evaluate):
    states = [{"q": {"true": yes, "false": 10 - yes}} for yes in (5, 7, 10)]
    rows = [{"state": s, "questions": {"q": {"type": "noul"}}, "expected": True} for s in states]
    bins = [(bin_["low"], bin_["high"]) for bin_ in evaluate(rows).json["reliability"]]
    assert bins == [(0.4, 0.5), (0.6, 0.7), (0.9, 1)]


def test_a_tie_goes_to_the_first_option_and_to_yes(scripted, evaluate):
    labels = {"noul": "yes", "choice": "a", "score": "low"}
    assert evaluate([{"questions": QUESTIONS, "expected": labels}]).json["accuracy"] == 1
