"""Columns that cannot be features: empty ones, row numbers and unique ids."""

import re
from collections.abc import Collection

import numpy as np

from keyaki.selection.profiles import Profile, number_patterns, profile_columns
from keyaki.selection.sample import table_of
from keyaki.table.columns import Coded
from keyaki.table.frames import Table

ID_NAME = re.compile(
    r"(?i:(?:.*[ _.-])?(?:id|uuid|key|no\.?|code)|id[ _.].*|#|index|row ?_?(?:names?|number)?|unnamed: 0)"
    r"|.*[a-z]I[dD]|.*(?:番号|連番|コード|ID|ＩＤ)"
)
# These may well count up by one, and yet mean something.
_MEASURE_NAME = re.compile(r"(?i)(?:.*[ _.])?(?:year|month|week|day|hour|time|t|step|age|x)s?|.*[年月週日齢]度?")
_FEWEST_ROWS_WITHOUT_A_NAME = 30
_NEARLY_ALL = 0.95


def unusable_columns(table: Table, unnamed: Collection[str]) -> dict[str, str]:
    return choose_features(table, unnamed, (), ())[1]


def choose_features(
    table: Table, unnamed: Collection[str], taken: Collection[str], used: Collection[str | None]
) -> tuple[dict[int, Profile], dict[str, str]]:
    """Of the named columns not `taken`, the profiles by position, and why others are left out. `used` are no ids."""
    names = table.names or []
    profiles, reasons = _sift(table, [position for position, name in enumerate(names) if name not in taken])
    # R and pandas write their row labels as a first column without a name.
    index_names = [name for name in names[:1] if name in unnamed and not set(names) <= set(unnamed)]
    reasons |= {name: why for name, why in _find_ids([*profiles.values()], index_names).items() if name not in used}
    profiles = {position: profile for position, profile in profiles.items() if profile.name not in reasons}
    return profiles, {name: reasons[name] for name in names if name in reasons}


def _sift(table: Table, positions: list[int]) -> tuple[dict[int, Profile], dict[str, str]]:
    assert table.names is not None
    profiles, reasons = {}, {}
    for position in positions:
        name = table.names[position]
        try:
            column = table.column(position)
        except TypeError:
            column = None
        if column is None or (isinstance(column, Coded) and bytes in map(type, column.levels[:1])):
            reasons[name] = "holds lists, records or bytes"
            continue
        (profile,) = profile_columns(table_of([column], [name], table.n_rows), [name])
        if np.isnan(profile.values).all():
            reasons[name] = "is empty"
        else:
            profiles[position] = profile
    return profiles, reasons


def _find_ids(profiles: list[Profile], index_names: Collection[str]) -> dict[str, str]:
    """The columns that only tell rows apart, with the reason. `index_names` are ids if they are unique."""
    if not (candidates := [profile for profile in profiles if profile.is_category or profile.is_whole]):
        return {}
    n_rows = len(profiles[0].values)
    patterns = number_patterns((profile.values for profile in profiles), n_rows)
    distinct_rows = np.sort(np.unique(patterns, return_index=True)[1])  # a row may be copied with its id
    reasons = {}
    for profile in candidates:
        is_named = profile.name in index_names or bool(ID_NAME.fullmatch(profile.name))
        values = profile.values
        if len(distinct_rows) * 2 >= n_rows or (is_named and len(profiles) > 2):
            values = values[distinct_rows]
        n_distinct = len(np.unique(values))
        if n_distinct < max(_NEARLY_ALL * len(values), 3 if is_named else _FEWEST_ROWS_WITHOUT_A_NAME):
            continue
        if profile.is_category:
            reasons[profile.name] = "only names the rows"
        elif is_named or (len(profiles) > 1 and _counts_rows(values) and not _MEASURE_NAME.fullmatch(profile.name)):
            reasons[profile.name] = "only numbers the rows"
    return reasons


def _counts_rows(values: np.ndarray) -> bool:
    """Whether they run on by ones in any order, or rise with few gaps, and are not years."""
    span = np.ptp(values) + 1
    is_run = span == len(values) or (span <= 2 * len(values) and (np.diff(values) > 0).all())
    return bool(is_run) and not 1800 <= values.min() <= values.max() <= 2100
