"""From a column of cells to values: by what the cells hold, or by what a model expects of them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

import polars as pl

from keyaki._messages import listing
from keyaki.files import dates, numbers, words
from keyaki.files.categories import tidy_text
from keyaki.files.conventions import Conventions
from keyaki.files.options import Options
from keyaki.files.source import Remarks, excerpt
from keyaki.table.schema import has_stray_words

_DATE_NAME = re.compile(
    r"(?<![A-Za-z])(?i:date)(?![a-z])|[a-z]Date|(?i:datetime|datum|fecha|birthday|^(?:day|dob)$|ed[_ ](?:at|on)$)"
    r"|(?i:^(?:creat|updat|order|shipp|deliver|open|clos|start|end|join|hir)ed$)|日付|日時|[^数\d]日$"
)
_RARE = 0.05


class Interpreter(NamedTuple):
    options: Options
    conventions: Conventions
    remarks: Remarks
    locate: Callable[[int], str]  # a row's place in the file: "line 7"

    def infer(self, text: pl.Series, keep_labels: bool) -> pl.Series:
        """Numbers, dates, times of day, booleans (unless `keep_labels`) or tidied text."""
        sample = self._sample(text)

        def share(has_form: Callable[[str], bool]) -> float:
            return sum(count for cell, count in sample.items() if has_form(cell)) / sample.total()

        if not sample:
            tidied = self.tidy(text)
            return tidied if tidied.count() else tidied.cast(pl.Float64)
        n_numbers = sum(map(numbers.is_number, sample))
        has_numbers = share(numbers.is_number) > 0.5 or has_stray_words(n_numbers, len(sample) - n_numbers)
        if has_numbers and not self._holds_codes(text, sample):
            values = self._unless_strays(text, self._read_numbers(text), "numbers")
        elif share(dates.is_date) > 0.5:
            values = self._unless_strays(text, self._read_dates(text), "dates")
        elif all(map(dates.is_clock, sample)):
            values = self._if_complete(text, words.per_level(text, dates.read_clocks))
        elif not keep_labels and all(words.fold(cell) in words.TRUTH for cell in sample):
            values = self._if_complete(text, words.read_truth(text, words.TRUTH))
        else:
            values = None
        return self.tidy(text) if values is None else values.alias(text.name)

    def tidy(self, text: pl.Series, find_missing: bool = True) -> pl.Series:
        text = text if find_missing or not self.options.missing else text.replace(self.options.missing, None)
        tidied, merged = tidy_text(text, self.options.missing if find_missing else None)
        if merged:
            spelling = min(merged)
            more = f", and {len(merged) - 1:,} more spellings merged" if len(merged) > 1 else ""
            self.remarks.add(f"Column {text.name!r}: {excerpt(spelling)} read as {excerpt(merged[spelling])}{more}")
        return tidied

    def without_missing_numbers(self, values: pl.Series) -> pl.Series:
        """`--missing -999` holds for -999.0 too, and where the format has numbers of its own."""
        if self.options.missing and values.dtype.is_numeric():
            named = pl.Series(self.options.missing).cast(pl.Float64, strict=False).drop_nulls().to_list()
            return values.set(values.cast(pl.Float64).is_in(named).fill_null(False), None) if named else values
        return values

    def dates_in_disguise(self, values: pl.Series) -> pl.Series:
        """Numbers as dates, if the column's name says so and all of them are days of a likely year."""
        if values.dtype.is_numeric() and _DATE_NAME.search(values.name):
            days = dates.from_day_numbers(values, 1950, 2069)
            if 0 < days.count() == values.count():
                self.remarks.add(f"Column {values.name!r}: {values.drop_nulls()[0]} read as {days.drop_nulls()[0]}")
                return days.alias(values.name)
        return values

    def as_numbers(self, text: pl.Series) -> pl.Series:
        """For a model that had numbers, booleans or times of day in this column. The last count in seconds."""
        values = self._read_numbers(text)
        if len(self._strays(text, values)):
            truths = words.read_truth(text, words.TRUTH | words.SHORT_TRUTH).cast(pl.Float64)
            values = values.cast(pl.Float64).fill_null(truths).fill_null(dates.read_clocks(text).to_physical() / 1e9)
            self._refuse(text, self._strays(text, values), "had numbers in training")
        return values

    def as_dates(self, text: pl.Series) -> pl.Series:
        """For a model that had dates in this column."""
        values = self._read_dates(text)
        self._refuse(text, self._strays(text, values), "had dates in training")
        return values

    def _sample(self, text: pl.Series, is_sifted: bool = False) -> Counter[str]:
        """Cells that are not missing. A type needs most of them, and is then checked against every cell."""
        drawn, sample = words.spread(text).to_list(), Counter[str]()
        for cell, count in Counter(drawn).items():
            if not words.is_missing_word(cell) and cell.strip() not in self.options.missing:
                sample[unicodedata.normalize("NFKC", cell[:200]).strip(words.PADDING)] += count
        if sample.total() < 100 and len(drawn) < text.count() and not is_sifted:
            return self._sample(text.filter(~words.are_missing(text, self.options.missing)), is_sifted=True)
        return sample

    def _holds_codes(self, text: pl.Series, sample: Collection[str]) -> bool:
        if any("." in cell or "," in cell for cell in sample) or not (are_codes := numbers.are_codes(text)).any():
            return False
        self.remarks.add(f"Column {text.name!r}: kept as text, for codes such as {excerpt(text.filter(are_codes)[0])}")
        return True

    def _without_named_missing(self, text: pl.Series) -> pl.Series:
        """`--missing` may name a number or a date, such as -999."""
        return text.set(words.are_missing(text, self.options.missing), None) if self.options.missing else text

    def _read_numbers(self, text: pl.Series) -> pl.Series:
        text = self._without_named_missing(text)
        return numbers.read_numbers(text, self.conventions.decimal_mark(text), self.conventions.unit(text))

    def _read_dates(self, text: pl.Series) -> pl.Series:
        text = self._without_named_missing(text)
        if (values := dates.read_programs_dates(text)) is not None:
            return values
        values = dates.read_dates(text, self.conventions.date_order(text))
        if values.null_count() > text.null_count() and values.dtype in (pl.Date, pl.Datetime("us")):
            # A spreadsheet shows a date that has lost its format as a number. A year alone is too small for one.
            days = dates.from_day_numbers(text.str.strip_chars().cast(pl.Float64, strict=False), 1906, 2199)
            values = values.fill_null(days)
        return values

    def _strays(self, text: pl.Series, values: pl.Series) -> pl.Series:
        """The rows whose cell gave no value, yet does not spell a missing one."""
        if values.null_count() == text.null_count():
            return pl.Series(dtype=pl.UInt32)
        rows = (values.is_null() & text.is_not_null()).arg_true()
        return rows.filter(~words.are_missing(text.gather(rows), self.options.missing))

    def _if_complete(self, text: pl.Series, values: pl.Series) -> pl.Series | None:
        return None if len(self._strays(text, values)) else values

    def _unless_strays(self, text: pl.Series, values: pl.Series, kind: str) -> pl.Series | None:
        """An error if the odd cells look like slips, and None if they look like fellow codes, as 3+ among 1 and 2."""
        if not len(rows := self._strays(text, values)):
            return values
        strays = text.gather(rows)
        are_few = len(rows) <= _RARE * values.count() or len(rows) == strays.n_unique() <= 3
        are_measures = not values.dtype.is_integer() or numbers.are_numbers(words.spread(strays)).any()
        if are_few or are_measures or has_stray_words(values.n_unique(), strays.n_unique()):
            self._refuse(text, rows, f"holds {kind}", f", or {self.options.spell('text', text.name)} if all is text")
        self.remarks.add(
            f"Column {text.name!r}: read as text, as beside {kind} it has "
            f"{listing(strays.unique(maintain_order=True).head(100).str.head(40).to_list(), 3)} "
            f"(first on {self.locate(rows[0])})",
            is_caution=True,
        )
        return None

    def _refuse(self, text: pl.Series, rows: pl.Series, expectation: str, other_way: str = "") -> None:
        if len(rows):
            cell = text[rows[0]].strip()
            more = f" and {len(rows) - 1:,} more such cells" if len(rows) > 1 else ""
            raise ValueError(
                f"Column {text.name!r} {expectation}, but has {excerpt(cell)} on {self.locate(rows[0])}{more}. "
                f"Correct it, or give {self.options.spell('missing', cell[:40])} if it means missing{other_way}."
            )
