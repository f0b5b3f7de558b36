"""One category under several spellings: within a column, and between a column and a model."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import polars as pl

from keyaki.files.words import PADDING, TRUTH, fold, missing_among_text, on_all_cores, spread, trim

_MOST_LEVELS = 100_000  # past this a column holds ids or prose, where case may matter
_N_DRAWS = 5000
_MOST_DISTINCT_DRAWS = _MOST_LEVELS * (1 - (1 - 1 / _MOST_LEVELS) ** _N_DRAWS)  # as expected from so many levels


def tidy_text(text: pl.Series, extra_missing: Collection[str] | None) -> tuple[pl.Series, dict[str, str]]:
    """Each category in its commonest spelling, and the spellings that were merged into another.

    With `extra_missing` None, no word is taken for missing.
    """
    if len(text) > _MOST_LEVELS and spread(text, _N_DRAWS).n_unique() > _MOST_DISTINCT_DRAWS:
        if _may_have_padding(text):
            text = on_all_cores(text, pl.first().str.strip_chars(PADDING))
        is_missing = text.is_in([] if extra_missing is None else list(missing_among_text([], extra_missing)))
        return (text.set(is_missing, None) if is_missing.any() else text), {}
    levels = text.unique().drop_nulls().to_list()
    missing = set() if extra_missing is None else missing_among_text(levels, extra_missing)
    trimmed = {level: unicodedata.normalize("NFC", trim(level)) for level in levels}
    keys = {spelling: fold(spelling) for spelling in trimmed.values() if spelling not in missing}
    merged = {}
    if len(set(keys.values())) < len(keys) and not _are_genotypes(keys):
        counts: Counter[str] = Counter()
        for level, count in text.drop_nulls().to_frame("level").group_by("level", maintain_order=True).len().rows():
            counts[trimmed[level]] += count
        commonest = {keys.get(spelling): spelling for spelling, _ in reversed(counts.most_common())}
        merged = {spelling: commonest[key] for spelling, key in keys.items() if commonest[key] != spelling}
    final = {level: None if new in missing else merged.get(new, new) for level, new in trimmed.items()}
    return _respell(text, final), merged


def _are_genotypes(spellings: Collection[str]) -> bool:
    """As AA, Aa and aa, or AaBb, where case is the whole meaning."""
    are_pairs = all(re.fullmatch(r"(?:([a-z])/?\1)+", spelling.lower()) for spelling in spellings)
    return are_pairs and not all(spelling.isupper() or spelling.islower() for spelling in spellings)


def _may_have_padding(text: pl.Series) -> bool:
    """Whether any cell begins or ends with other than visible ASCII. It takes half as long as trimming."""
    ends = [
        pl.first().cast(pl.Binary).bin.get(place, null_on_oob=True).cast(pl.Int8, wrap_numerical=True)
        for place in (0, -1)
    ]
    return bool(on_all_cores(text, (pl.min_horizontal(ends) <= ord(" ")).any()).item())


def _respell(text: pl.Series, spellings: dict[str, str | None]) -> pl.Series:
    if not (changes := {old: new for old, new in spellings.items() if new != old}):
        return text
    return on_all_cores(text, pl.first().replace(list(changes), pl.Series(list(changes.values()), dtype=pl.String)))


def _as_resaved(cell: str) -> str:
    """What survives a spreadsheet, which turns 007 into 7 and may turn yes into TRUE."""
    key = fold(cell)
    if number := re.fullmatch(r"([0-9]+)(?:\.0+)?", key):
        return number[1].lstrip("0") or "0"
    return str(TRUTH.get(key, key))


class Spellings:
    """Finds a model's categories in cells that may spell them another way."""

    def __init__(self, levels: Sequence[str]) -> None:
        self._levels, self._missing = set(levels), missing_among_text(levels)
        self._by_key: dict[Callable[[str], str], dict[str, str | None]] = {}

    def match(self, text: pl.Series, extra_missing: Collection[str]) -> tuple[pl.Series, pl.Series | None]:
        """Each cell's category or null, and which cells, if any, hold one that the model has not seen."""
        found, unseen = dict[str, str | None](), []
        for cell in set(text.unique().drop_nulls().to_list()) - self._levels:
            trimmed = trim(cell)
            if trimmed in self._levels or trimmed in self._missing or trimmed in extra_missing:
                found[cell] = trimmed if trimmed in self._levels else None
            else:
                found[cell] = self._look_up(cell, fold) or self._look_up(cell, _as_resaved)
                unseen += [cell] if found[cell] is None else []
        return _respell(text, found), text.is_in(unseen).fill_null(False) if unseen else None

    def _look_up(self, cell: str, make_key: Callable[[str], str]) -> str | None:
        """The only category with this cell's key."""
        if make_key not in self._by_key:
            levels = self._by_key[make_key] = {}
            for level in self._levels:
                key = make_key(level)
                levels[key] = None if key in levels else level
        return self._by_key[make_key].get(make_key(cell))
