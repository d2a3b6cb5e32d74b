import pytest

from d3_apple import RequestError
from d3_apple._core.limits import Limits
from d3_apple._core.questions import parse_question
from d3_apple._tools.evaluation.cases import option_names, read_label


def question(kind, criteria=None):
    criteria = dict.fromkeys(criteria) if kind == "choice" else criteria
    return parse_question({"type": kind, "criteria": criteria}, Limits())


NOUL = question("noul")
TEAM = question("choice", ["billing", "Café", "2"])
CASED = question("choice", ["us", "US"])
YES_OR_NO = question("choice", ["Yes", "No", "Unsure"])
MOOD = question("score", ["calm", "annoyed", "furious"])
STARS = question("score", ["1", "2", "3"])


@pytest.mark.parametrize(
    ("asked", "labels", "meant"),
    [
        (NOUL, [True, "true", "TRUE", " Yes ", "y", 1, 1.0, "1", {"label": "true"}], "yes"),
        (NOUL, [False, "false", "False", "no", "N", 0, 0.0, "0", {"label": "false"}], "no"),
        (TEAM, ["billing", "Billing", "billing\u00a0"], "billing"),
        (TEAM, ["Café", "cafe\u0301"], "Café"),
        (TEAM, ["2", 2, 2.0], "2"),
        (CASED, ["US"], "US"),
        (YES_OR_NO, [False, "no"], "No"),
        (MOOD, [0, "0", 0.0, "calm", "CALM", {"label": "0"}, {"label": "calm"}], "calm"),
        (MOOD, [2, "2.0", "furious"], "furious"),
        (STARS, [2, "2", 2.0, {"label": "1"}, {"label": 1}], "2"),
    ],
)
def test_labels_as_people_write_them(asked, labels, meant):
    read = [option_names(asked)[read_label(asked, label).option] for label in labels]
    assert read == [meant] * len(labels)


@pytest.mark.parametrize(
    ("asked", "label", "advice"),
    [
        (NOUL, "maybe", "use one of yes, no"),
        (NOUL, 0.7, "use one of yes, no"),
        (TEAM, "biling", "did you mean 'billing'"),
        (TEAM, 0, "matches no option"),
        (TEAM, ["billing", "2"], "matches no option"),
        (CASED, "Us", "matches no option"),
        (MOOD, 3, "use one of calm, annoyed, furious"),
        (MOOD, -1, "matches no option"),
        (MOOD, 1.5, "matches no option"),
        (MOOD, True, "matches no option"),
        (STARS, 0, "use one of 1, 2, 3"),
        (NOUL, {"probabilities": {"true": -1}}, "probability for 'true' is -1"),
        (NOUL, {"probabilities": {"true": float("inf")}}, "probability for 'true' is inf"),
        (NOUL, {"probabilities": {"true": 0}}, "not all 0"),
        (NOUL, {"probabilities": {"true": 1e308, "false": 1e308}}, "must map options"),
        (NOUL, {"probabilities": [0.2, 0.8]}, "must map options"),
        (NOUL, {"probabilities": {"perhaps": 1}}, "'perhaps' matches no option"),
    ],
)
def test_a_label_is_never_guessed(asked, label, advice):
    with pytest.raises(RequestError, match=advice):
        read_label(asked, label)


def test_a_stored_label_stands_against_its_own_probabilities():
    tied = {"2": 0.4, "1": 0.4, "0": 0.2}
    assert read_label(MOOD, {"label": "2", "probabilities": tied}).option == 2
    alone = read_label(MOOD, {"probabilities": tied})
    assert (alone.option, alone.spread) == (1, pytest.approx((0.2, 0.4, 0.4)))
