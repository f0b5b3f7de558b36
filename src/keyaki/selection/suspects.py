"""Columns that may flatter a score: leaks, and the repeated ids and dates that shuffled folds ignore."""

import re

import numpy as np

from keyaki.selection.copies import number_groups
from keyaki.selection.ids import ID_NAME
from keyaki.selection.profiles import Profile
from keyaki.selection.sample import Sample
from keyaki.table.schema import CategoryType

_MOST_ROWS = 20_000
_FEWEST_PAIRS = 20
# What a column must explain alone. Size explains 88% of a diamond's price, and 93% of its rank.
_LEAK_OF_CLASSES, _LEAK_OF_VALUES, _LEAK_OF_RANKS = 0.9, 0.95, 0.98
_FEWEST_GROUPS, _FEWEST_GROUPS_WITHOUT_A_NAME = 5, 20
_LEAST_LIKENESS = 0.05
_OWNER_NAME = re.compile(
    r"(?i)(?:.*[ _.])?(?:customer|client|user|patient|subject|person|member|student|account|household|family|device"
    r"|session|store|shop|school|site|group|player|employee)(?:[ _.]?name)?|.*(?:顧客|患者|会員|店舗|氏名|被験者)名?"
)


def explained_alone(values: np.ndarray, outcomes: list[np.ndarray], units: np.ndarray, only_ties: bool) -> list[float]:
    """The share of each outcome's variance, or of the Gini impurity of classes, that one column explains.

    Rows that are next to each other in the column's order differ by noise alone (Rice, 1984), so nothing need be
    fitted or held out. The rows must come shuffled. Two of one unit are no evidence.
    """
    order = np.argsort(values, kind="stable")
    first, second = order[:-1], order[1:]
    is_pair = units[first] != units[second]
    if only_ties:
        is_pair &= values[first] == values[second]
    first, second = first[is_pair], second[is_pair]
    if len(first) < _FEWEST_PAIRS:
        return [0.0] * len(outcomes)
    shares = []
    for outcome in outcomes:
        if outcome.dtype.kind == "f":
            noise, whole = np.mean((outcome[first] - outcome[second]) ** 2), 2 * outcome[second].var()
        else:
            noise = np.mean(outcome[first] != outcome[second])
            whole = 1 - np.sum((np.bincount(outcome[second]) / len(second)) ** 2)
        shares.append(float(1 - noise / whole) if whole else 0.0)
    return shares


def _outcomes(sample: Sample, rows: np.ndarray) -> list[np.ndarray]:
    """The classes; or the values and their ranks."""
    values = sample.target.values[rows]
    if sample.target.n_classes:
        return [values]
    return [values / (np.abs(values).max() or 1.0), np.searchsorted(np.sort(values), values).astype(np.float64)]


def _shuffled_rows(sample: Sample) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(sample))[:_MOST_ROWS]


def find_leaks(sample: Sample, profiles: list[Profile], owner: Profile | None) -> list[str]:
    """The columns that each all but give away the target. Knowing a row's `owner` is not counted as that."""
    rows = _shuffled_rows(sample)
    units = (sample.units if owner is None else number_groups(owner.values, sample.copies))[rows]
    outcomes = _outcomes(sample, rows)
    bars = [_LEAK_OF_CLASSES] if sample.target.n_classes else [_LEAK_OF_VALUES, _LEAK_OF_RANKS]

    def leaks(profile: Profile) -> bool:
        # A date tells any slow trend, which is no leak. That it is there at all may be one.
        values = np.isnan(profile.values[rows]) if profile.is_time else profile.values[rows]
        return bool(np.greater_equal(explained_alone(values, outcomes, units, False), bars).any())

    return [profile.name for profile in profiles if profile is not owner and leaks(profile)]


def find_owner(sample: Sample, profiles: list[Profile]) -> Profile | None:
    """The repeated id whose rows are most alike in their target, if any is."""
    rows = _shuffled_rows(sample)
    outcomes, likeness = _outcomes(sample, rows)[-1:], {}
    for place, profile in enumerate(profiles):
        if _is_repeated_id(profile, len(sample)):
            (likeness[place],) = explained_alone(profile.values[rows], outcomes, sample.copies[rows], True)
    best = max(likeness, key=likeness.__getitem__, default=None)
    return profiles[best] if best is not None and likeness[best] >= _LEAST_LIKENESS else None


def _is_repeated_id(profile: Profile, n_rows: int) -> bool:
    if ID_NAME.fullmatch(profile.name) or _OWNER_NAME.fullmatch(profile.name):
        return (profile.is_category or profile.is_whole) and len(np.unique(profile.values)) > _FEWEST_GROUPS
    if not isinstance(profile.kind, CategoryType) or len(levels := profile.kind.levels) < _FEWEST_GROUPS_WITHOUT_A_NAME:
        return False
    are_codes = all(re.search(r"\d", str(level)) for level in levels[:100])
    return are_codes or len(levels) * 20 >= n_rows


def find_date(profiles: list[Profile]) -> Profile | None:
    """The first column of dates that nearly every row has, and that is not of births."""
    for profile in profiles:
        is_birth = re.search(r"(?i)birth|dob|生年|誕生", profile.name)
        if profile.is_time and not is_birth and np.isnan(profile.values).mean() < 0.1:
            return profile
    return None
