"""ID3 and C4.5, on Quinlan's 14 days of weather (Induction of Decision Trees, 1986) and on made-up tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy

import keyaki as ky


def spell(initials, *words):
    return [next(word for word in words if word[0] == initial) for initial in initials]


WEATHER = pd.DataFrame(
    {
        "outlook": spell("ssorrrossrsoor", "sunny", "overcast", "rain"),
        "temperature": spell("hhhmcccmcmmmhm", "hot", "mild", "cool"),
        "humidity": spell("hhhhnnnhnnnhnh", "high", "normal"),
        "wind": spell("wswwwsswwwssws", "weak", "strong"),
    }
)
PLAY = spell("nnyyynynyyyyyn", "yes", "no")


@pytest.mark.parametrize("kind", [ky.ID3Classifier, ky.C45Classifier])
def test_the_weather_tree_has_outlook_at_the_root_and_five_leaves(kind):
    assert kind().fit(WEATHER, PLAY).to_text().splitlines() == [
        "outlook = overcast: yes (100% of 4)",
        "outlook = sunny",
        "|   humidity = normal: yes (100% of 2)",
        "|   humidity = high: no (100% of 3)",
        "outlook = rain",
        "|   wind = strong: no (100% of 2)",
        "|   wind = weak: yes (100% of 3)",
    ]


def test_outlook_gains_a_quarter_of_a_bit():
    tree = ky.ID3Classifier().fit(WEATHER, PLAY)
    all_bits = entropy([9, 5], base=2)  # the leaves are pure, so the tree gains them all
    assert tree.feature_importances_[0] * all_bits == pytest.approx(0.247, abs=5e-4)


def test_a_row_without_a_value_is_shared_among_the_branches():
    row = WEATHER[:1].assign(outlook=None)  # humid with a weak wind: no if sunny, which 5 of 14 days are
    assert_allclose(ky.C45Classifier().fit(WEATHER, PLAY).predict_proba(row), [[5 / 14, 9 / 14]], rtol=1e-6)


def test_a_training_row_without_a_value_is_shared_too():
    X = pd.DataFrame({"side": ["a"] * 30 + ["b"] * 10 + [None] * 4})
    tree = ky.C45Classifier().fit(X, [0] * 30 + [1] * 10 + [0, 0, 0, 1])
    assert sorted(tree.to_text().splitlines()) == ["side = a: 0 (97.7% of 33)", "side = b: 1 (93.2% of 11)"]


def test_gain_ratio_resists_a_column_of_many_levels():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = pd.DataFrame({"pair": (np.arange(200) % 100).astype(str), "hint": y ^ (rng.random(200) < 0.05)})
    X["noise"] = rng.choice(["p", "q"], 200)
    assert ky.ID3Classifier().fit(X, y).to_text().startswith("pair")
    assert ky.C45Classifier().fit(X, y).to_text().startswith("hint")


def test_pruning_keeps_a_threshold_and_drops_the_noise():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.integers(100, size=900), **{name: rng.choice(list("abc"), 900) for name in "uvw"}})
    y = (X["x"] > 60) ^ (rng.random(900) < 0.1)
    assert [rule.conditions for rule in ky.C45Classifier().fit(X, y).rules()] == [["x ≤ 60.5"], ["x > 60.5"]]
    assert ky.C45Classifier(confidence=None).fit(X, y).get_n_leaves() > 10
