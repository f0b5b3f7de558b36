"""Words in cells: the spellings of missing, of yes and no, and of one name."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Any

import polars as pl

_SAMPLE_SIZE = 1000
PADDING = " \t\r\n\0\u00a0\u3000\u200b\ufeff"

# Among text only these are missing, as "None", "Na" and "." may be categories.
_MISSING_TEXT = {"", "?", "-", "--", "NA", "N/A", "N/a", "n/a", "N.A.", "n.a.", "#N/A", "<NA>", "NaN", "nan", "NaT"}
_MISSING_TEXT |= {"NULL", "Null", "null", "\\N", "－", "―", "—", "？"}
# Among numbers and dates these are too, in any case or width. "x" and stars stand for figures kept secret.
_MISSING_VALUES = {unicodedata.normalize("NFKC", word).lower() for word in _MISSING_TEXT}
_MISSING_VALUES |= {"none", "nil", "missing", "-nan", ".", "..", "...", "---", "–", "‐", "−", "ー", "・", "・・・"}
_MISSING_VALUES |= {"x", "*", "**", "***", ":", "欠損", "欠測"}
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
    if len(column) < 50 * _SAMPLE_SIZE:
        return column.to_frame().select(expression).to_series()
    return column.to_frame().lazy().select(expression).collect(engine="streaming").to_series()


def per_level(text: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`convert(text)`, worked out once for each distinct cell if cells recur."""
    if len(text) <= _SAMPLE_SIZE or spread(text).n_unique() > 0.97 * _SAMPLE_SIZE:
        return convert(text)
    levels = on_all_cores(text, pl.first().unique())
    converted = convert(levels)
    return on_all_cores(text, pl.first().replace_strict(levels, converted, return_dtype=converted.dtype))


def is_missing_word(cell: str) -> bool:
    """Whether it would be missing in a column of numbers or dates."""
    return unicodedata.normalize("NFKC", cell).strip(PADDING).lower() in _MISSING_VALUES


def are_missing(text: pl.Series, extra: Collection[str]) -> pl.Series:
    """`is_missing_word` for a whole column, with further words."""
    words = [*_MISSING_VALUES, *(unicodedata.normalize("NFKC", word).lower() for word in extra)]
    return per_level(text, lambda cells: narrow(cells).str.to_lowercase().is_in(words)).fill_null(True)


def map_levels(text: pl.Series, convert: Callable[[str], Any], dtype: Any) -> pl.Series:
    """A Python function of each cell, called once for each distinct one."""
    levels = text.unique().drop_nulls()
    converted = pl.Series([convert(level) for level in levels.to_list()], dtype=dtype)
    return on_all_cores(text, pl.first().replace_strict(levels, converted, default=None, return_dtype=dtype))


def read_truth(text: pl.Series, words: dict[str, bool]) -> pl.Series:
    return map_levels(text, lambda cell: words.get(fold(cell)), pl.Boolean)


def trim(cell: str) -> str:
    """Without padding, or the ="007" in which exports wrap a code to keep it from Excel."""
    cell = cell.strip(PADDING)
    return cell[2:-1] if cell.startswith('="') and cell.find('"', 2) == len(cell) - 1 else cell


def fold(cell: str) -> str:
    """What is the same in all spellings of a category: no width, case, stray space or closing full stop."""
    key = " ".join(unicodedata.normalize("NFKC", trim(cell)).lower().split())
    return key[:-1] if key[-1:] == "." and key[-2:-1].isalnum() else key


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


def missing_among_text(levels: Sequence[str], extra: Collection[str] = ()) -> set[str]:
    """The words that mean missing beside these other words."""
    others = {level.strip(PADDING) for level in levels} - _MISSING_TEXT
    meant = {"-", "--", "－"} if {"+", "＋"} & others else set()
    codes = (level for level in others if len(level) < 6 and _PLACE_CODES.fullmatch(level.upper()))
    if others and sum(1 for _ in codes) >= 0.75 * len(others):
        meant.add("NA")  # Namibia, or North America
    return (_MISSING_TEXT - meant) | set(extra)
