"""Words in cells: the spellings of missing, yes and no, and of one category or name."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Literal

import polars as pl

_SAMPLE_SIZE = 1000
_MOST_SPELLINGS = 100_000  # in a sample. Past this a column holds ids or prose, where case may matter
PADDING = " \t\r\n\0\u00a0\u3000\u200b\ufeff"

# Among text only these are missing, as "None", "Na" and "." may be categories.
_MISSING_TEXT = {"", "?", "-", "--", "NA", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "<NA>", "NaN", "nan", "NaT"}
_MISSING_TEXT |= {"NULL", "Null", "null", "\\N", "－", "―", "—", "？"}
# Among numbers and dates these are too, in any case or width. "x" and stars stand for figures kept secret.
_MISSING_VALUES = {unicodedata.normalize("NFKC", word).lower() for word in _MISSING_TEXT}
_MISSING_VALUES |= {"none", "nil", "missing", "-nan", ".", "..", "...", "---", "–", "‐", "−", "ー", "・", "・・・"}
_MISSING_VALUES |= {"x", "*", "**", "***", "欠損", "欠測"}
_MISSING_VALUES |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}

TRUTH = {"true": True, "false": False, "yes": True, "no": False, "はい": True, "いいえ": False}
SHORT_TRUTH = {"t": True, "f": False, "y": True, "n": False}

# ISO 3166, with the codes in common use for continents, the EU and the UK.
_PLACE_CODES = re.compile(
    "A[DEFGILMNOQRSTUWXZ]|B[ABD-JLMNOQRSTVWYZ]|C[ACDFGHIK-ORU-Z]|D[EJKMOZ]|E[CEGHRSTU]|F[IJKMOR]|G[ABD-ILMNP-UWY]|"
    "H[KMNRTU]|I[DEL-OQ-T]|J[EMOP]|K[EGHIMNPRWYZ]|L[ABCIKR-VY]|M[AC-HK-Z]|N[CEFGILOPRUZ]|O[CM]|P[AE-HK-NRSTWY]|QA|"
    "R[EOSUW]|S[A-EG-ORSTVXYZ]|T[CDFGHJ-ORTVWZ]|U[AGKMSYZ]|V[ACEGINU]|W[FS]|Y[ET]|Z[AMW]|EMEA|APAC|LATAM"
)


def narrow(text: pl.Series) -> pl.Series:
    """Without padding, and with full-width letters and digits as plain ones."""
    return text.str.normalize("NFKC").str.strip_chars(PADDING)


def spread(column: pl.Series, size: int = _SAMPLE_SIZE) -> pl.Series:
    """Up to `size` of the cells that are not null, drawn from the whole column."""
    column = column.drop_nulls()
    return column if len(column) <= size else column.sample(size, with_replacement=True, seed=0)


def on_all_cores(column: pl.Series, expression: pl.Expr) -> pl.Series:
    """An expression of `pl.first()`. A series' own methods use one core."""
    engine: Literal["streaming", "in-memory"] = "streaming" if len(column) > 50 * _SAMPLE_SIZE else "in-memory"
    return column.to_frame().lazy().select(expression).collect(engine=engine).to_series()


def per_level(text: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`convert(text)`, worked out once for each distinct cell if cells recur."""
    if len(text) <= _SAMPLE_SIZE or spread(text).n_unique() > 0.97 * _SAMPLE_SIZE:
        return convert(text)
    levels = on_all_cores(text, pl.first().unique())
    converted = convert(levels)
    return on_all_cores(text, pl.first().replace_strict(levels, converted, return_dtype=converted.dtype))


def is_missing_word(cell: str) -> bool:
    return unicodedata.normalize("NFKC", cell).strip(PADDING).lower() in _MISSING_VALUES


def are_missing(text: pl.Series, extra: Collection[str]) -> pl.Series:
    """Which cells would be missing in a column of numbers or dates."""
    words = [*_MISSING_VALUES, *(unicodedata.normalize("NFKC", word).lower() for word in extra)]
    return per_level(text, lambda cells: narrow(cells).str.to_lowercase().is_in(words)).fill_null(True)


def read_truth(text: pl.Series, words: dict[str, bool]) -> pl.Series:
    return per_level(text, lambda cells: fold(cells).replace_strict(words, default=None, return_dtype=pl.Boolean))


def fold(text: pl.Series) -> pl.Series:
    """What is the same in all spellings of a category: no width, case, stray space or closing full stop."""
    return narrow(text).str.to_lowercase().str.replace_all(r"\s+", " ").str.replace(r"(\w)\.$", "$1")


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    return match_names([wanted], names).get(wanted)


def match_names(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Each wanted column's name in `names`: itself, or else the only other that `fold_name` cannot tell from it."""
    exact = set(wanted) & set(names)
    spare: dict[str, list[str]] = {}
    for name in names:
        if name not in exact:
            spare.setdefault(fold_name(name), []).append(name)
    found = {name: [name] if name in exact else spare.pop(fold_name(name), []) for name in wanted}
    return {name: matches[0] for name, matches in found.items() if len(matches) == 1}


def fold_name(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def missing_among_text(levels: pl.Series, extra: Collection[str] = ()) -> list[str]:
    """The words that mean missing beside these other words."""
    others = [level.strip(PADDING) for level in levels.drop_nulls().head(_SAMPLE_SIZE)]
    others = [level for level in others if level not in _MISSING_TEXT]
    meant = {"-", "--", "－"} if {"+", "＋"} & set(others) else set()
    if others and sum(bool(_PLACE_CODES.fullmatch(level.upper())) for level in others) >= 0.75 * len(others):
        meant.add("NA")  # Namibia, or North America
    return [*(_MISSING_TEXT - meant), *extra]


def tidy_text(text: pl.Series, extra_missing: Collection[str] | None) -> tuple[pl.Series, dict[str, str]]:
    """Each category in its commonest spelling, and the spellings that were merged into another.

    With `extra_missing` None, no word is taken for missing.
    """

    def trim(cells: pl.Series) -> pl.Series:
        cells = on_all_cores(cells, pl.first().str.strip_chars(PADDING))
        if extra_missing is None:
            return cells
        is_missing = cells.is_in(missing_among_text(cells, extra_missing))
        return cells.set(is_missing, None) if is_missing.any() else cells

    if len(text) > _MOST_SPELLINGS and spread(text, 5 * _SAMPLE_SIZE).n_unique() > _distinct_draws(_MOST_SPELLINGS):
        return trim(text), {}
    levels = pl.DataFrame({"written": text.unique().drop_nulls()})
    levels = levels.with_columns(trimmed=trim(levels["written"]).str.normalize("NFC"))
    levels = levels.with_columns(key=fold(levels["trimmed"]), chosen="trimmed")
    if levels["key"].n_unique() < levels["trimmed"].n_unique():
        counts = text.to_frame("written").with_row_index().group_by("written").agg(pl.len(), pl.col("index").min())
        levels = levels.join(counts, "written").with_columns(pl.col("len").sum().over("trimmed"))
        levels = levels.sort("len", "index", descending=[True, False])
        levels = levels.with_columns(chosen=pl.col("trimmed").first().over("key"))
    changed = levels.filter(pl.col("written").ne_missing(pl.col("chosen")))
    merged = dict(changed.filter(pl.col("trimmed") != pl.col("chosen")).select("trimmed", "chosen").iter_rows())
    return (
        on_all_cores(text, pl.first().replace(changed["written"], changed["chosen"])) if len(changed) else text
    ), merged


def _distinct_draws(n_levels: int) -> float:
    """How many different ones to expect among 5,000 draws from so many levels."""
    return n_levels * (1 - (1 - 1 / n_levels) ** (5 * _SAMPLE_SIZE))


class Spellings:
    """Finds a model's categories in cells that may spell them another way."""

    def __init__(self, levels: Sequence[str]) -> None:
        self._levels = pl.Series(levels, dtype=pl.String)
        self._keys: list[tuple[Callable[[pl.Series], pl.Series], pl.DataFrame]] = []
        for make_key in (lambda text: text), fold, _as_resaved:
            keys = pl.DataFrame({"key": make_key(self._levels), "level": self._levels})
            self._keys.append((make_key, keys.filter(pl.col("key").is_unique())))
        self._missing = missing_among_text(self._levels)

    def match(self, text: pl.Series, extra_missing: Collection[str]) -> tuple[pl.Series, pl.Series]:
        """Each cell's category or null, and which cells hold one that the model has not seen."""
        written = text.unique().drop_nulls()
        is_missing = written.str.strip_chars(PADDING).is_in([*self._missing, *extra_missing])
        found = written.clear(len(written))
        for attempt, (make_key, keys) in enumerate(self._keys):
            if found.has_nulls():
                sought = make_key(written.set(is_missing, None) if attempt else written)
                found = found.fill_null(sought.replace_strict(keys["key"], keys["level"], default=None))
        unseen = written.filter(found.is_null() & ~is_missing)
        matched = text if found.equals(written) else text.replace(written, found)
        return matched, text.is_in(unseen.implode()).fill_null(False)


def _as_resaved(text: pl.Series) -> pl.Series:
    """What survives a spreadsheet, which turns 007 into 7 and may turn yes into TRUE."""
    text = fold(text).replace({word: str(truth) for word, truth in TRUTH.items()})
    return text.str.replace(r"^0*([0-9]+)(\.0+)?$", "$1")
