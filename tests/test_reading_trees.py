"""A tree as text, rules, Graphviz and one row's path."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import keyaki as ky


@pytest.fixture(scope="module")
def shops():
    X = pd.DataFrame({"地域": ["東京", "大阪", "札幌", "東京"] * 5, "円": np.repeat([100, 200, 300, 400, 500], 4)})
    return X, np.where((X["地域"] == "東京") & (X["円"] > 200), "buy", "leave")


def test_text_rules_and_path_use_the_users_names_and_levels(shops):
    tree = ky.DecisionTreeClassifier().fit(*shops)
    assert tree.to_text().splitlines() == [
        "地域 = 東京",
        "|   円 ≤ 250: leave (100% of 4)",
        "|   円 > 250: buy (100% of 6)",
        "地域 in {大阪, 札幌}: leave (100% of 10)",
    ]
    assert tree.to_text(max_depth=1).splitlines()[0] == "地域 = 東京: buy (60% of 10) …"
    assert str(tree.rules()[1]) == "IF 地域 = 東京 AND 円 > 250 THEN buy (support 30%, confidence 100%)"
    assert tree.path(shops[0], -1).splitlines() == [
        "all rows: leave (70% of 20)",
        "地域 = 東京: buy (60% of 10)",
        "円 > 250: buy (100% of 6)",
    ]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.to_datetime(["1990-06-15", "2001-06-15", "2007-06-15", "2018-06-15"]), "x ≤ 2004-06-14"),
        (1_700_000_000 + np.arange(4), "x ≤ 1700000001.5"),
        (np.float32([0.1, 0.2, 0.3, 0.4]), "x ≤ 0.25"),
        ([False, False, True, True], "x = 0"),
        ([1, 1, np.nan, np.nan], "x is not missing"),
    ],
)
def test_thresholds_are_in_the_columns_own_terms(column, expected):
    tree = ky.DecisionTreeRegressor().fit(pd.DataFrame({"x": column}), [0, 0, 1, 1])
    assert tree.to_text().splitlines()[0] == f"{expected}: 0 (2)"


def test_a_rule_merges_the_conditions_on_a_column():
    tree = ky.DecisionTreeClassifier().fit(np.arange(9)[:, None], [0, 0, 1, 1, 1, 1, 1, 0, 0])
    assert tree.rules()[0].conditions == ["1.5 < x0 ≤ 6.5"]
    assert sum(rule.support for rule in tree.rules()) == pytest.approx(1)


@pytest.fixture
def hostile():
    X = pd.DataFrame({'a"];\x1b[2J': ["<b>&amp;\\N", "x\ny"] * 2})
    return ky.DecisionTreeClassifier().fit(X, ["\x07", "ok"] * 2)


def test_users_text_cannot_steer_a_terminal(hostile):
    assert all(line.isprintable() for line in hostile.to_text().split("\n"))
    assert len(hostile.to_text().split("\n")) == 2


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_users_text_as_it_is(hostile):
    drawn = subprocess.run(["dot", "-Tsvg"], input=hostile.to_graphviz().encode(), capture_output=True, check=True)
    assert b"a&quot;];\\x1b[2J = &lt;b&gt;&amp;amp;\\N" in drawn.stdout
