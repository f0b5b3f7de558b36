"""Reading a file for a model, a batch at a time. The model's schema decides each column's type and spelling."""

import os
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from keyaki._messages import listing, suggestion
from keyaki.files.categories import Spellings
from keyaki.files.conventions import Conventions, remembered_missing
from keyaki.files.header import MADE_UP_NAME
from keyaki.files.libsvm import LABEL, Libsvm, select_columns, uses_index_zero
from keyaki.files.opening import naming_file, open_source
from keyaki.files.options import Options
from keyaki.files.plain import take_plain
from keyaki.files.source import Batch, PlainColumns, Remark, Remarks, Source
from keyaki.files.typed import as_text
from keyaki.files.values import Interpreter
from keyaki.files.whole import Places, find_columns
from keyaki.files.words import match_names
from keyaki.table.schema import CategoryType, Schema, TimeType


class Part(NamedTuple):
    features: Any  # a frame of the model's columns, or a sparse matrix
    kept: pl.DataFrame  # the columns to carry through, as they are written


class Stream:
    """Iterate for the parts, of which there is at least one. `remarks` is complete after the last."""

    def __init__(
        self, path: str | os.PathLike[str], options: Options, schema: Schema, keep: Sequence[str] = ()
    ) -> None:
        self._path, self._schema, self._keep = path, schema, keep
        self._options = replace(options, missing=[*options.missing, *remembered_missing(schema.conventions)])
        self.remarks = Remarks()
        self._spellings = {
            position: Spellings([str(level) for level in kind.levels])
            for position, kind in schema.types.items()
            if isinstance(kind, CategoryType) and kind.is_text
        }

    def __iter__(self) -> Generator[Part, None, None]:
        options, expected = self._options, self._schema.names or ()
        with naming_file(self._path, options), open_source(self._path, options, expected) as source:
            yield from self._sparse_parts(source) if isinstance(source, Libsvm) else self._parts(source)

    def _parts(self, source: Source) -> Iterator[Part]:
        names, kept = self._find_features(source), find_columns(self._keep, source.names)
        remarks = self.remarks = Remarks(source)

        def survey() -> Iterator[pl.DataFrame]:
            return (batch.cells.select(pl.col(pl.String)) for batch in source.batches(PlainColumns()))

        # The model knows units by its own names for the columns, which this file may spell otherwise.
        keys = {f"unit:{old}": f"unit:{new}" for old, new in zip(self._schema.names or names, names, strict=True)}
        in_training = {keys.get(key, key): value for key, value in self._schema.conventions.items()}
        conventions = Conventions(source, self._options, remarks, survey, in_training)
        plain = PlainColumns(mark=self._options.decimal)
        candidates = {name for position, name in enumerate(names) if position not in self._schema.types} - set(kept)
        for batch in source.batches(plain):
            remarks.add_lines(batch.remarks)
            columns = batch.cells.to_dict()
            for name in filter(candidates.__contains__, names):
                if columns[name].dtype == pl.String and conventions.marks.get(name) in (None, plain.mark):
                    values = take_plain(columns[name], plain, self._options.missing)
                    columns[name] = columns[name] if values is None else values
            conventions.take_marks(plain)
            interpreter = Interpreter(self._options, conventions, remarks, Places(source.place, [batch.lines]))
            features = [self._conform(columns[name], j, interpreter, batch) for j, name in enumerate(names)]
            frame = pl.DataFrame(dict(zip(self._schema.names or names, features, strict=True)))
            yield Part(frame, pl.DataFrame({name: batch.cells[name] for name in kept}))

    def _find_features(self, source: Source) -> list[str]:
        """The file's name for each of the model's columns."""
        wanted, names = self._schema.names, source.names
        if wanted is None:
            if len(names) != self._schema.n_columns:
                raise ValueError(
                    f"It has {len(names):,} columns, but the model was trained on {self._schema.n_columns:,} "
                    "without names. Give exactly those, in the same order."
                )
            return names
        found = match_names(wanted, names)
        if not (absent := [name for name in wanted if name not in found]):
            return list(found.values())
        if len(names) == len(wanted) and all(map(MADE_UP_NAME.fullmatch, [*names, *wanted])):
            return names  # neither file has a header, and this one has no target
        hint = suggestion(absent[0], set(names) - set(found.values()))
        if not found:
            hint += f" Its columns are {listing(names)}."
        raise ValueError(
            f"It lacks the column{'s' * (len(absent) > 1)} {listing(absent)}, which the model was trained on.{hint} "
            "Add or rename the column; it may be empty."
        )

    def _conform(self, column: pl.Series, position: int, interpreter: Interpreter, batch: Batch) -> pl.Series:
        if position in self._spellings:
            values, is_unseen = self._spellings[position].match(as_text(column), self._options.missing)
            if is_unseen is not None:
                remark = Remark(f"Column {column.name!r}: categories that training did not see count as missing")
                self.remarks.add_lines({remark: np.asarray(batch.lines)[is_unseen.to_numpy()]})
            return values
        if isinstance(self._schema.types.get(position), TimeType):
            return column if column.dtype in (pl.Date, pl.Datetime) else interpreter.as_dates(as_text(column))
        if not column.dtype.is_numeric() and column.dtype not in (pl.Boolean, pl.Duration, pl.Time):
            column = interpreter.as_numbers(as_text(column))
        return interpreter.without_missing_numbers(column)

    def _sparse_parts(self, source: Libsvm) -> Iterator[Part]:
        if self._schema.types or not all(name.isdecimal() for name in self._schema.names or []):
            raise ValueError("It is a LIBSVM file, but the model was trained on named columns. Give a table of those.")
        kept, n_columns = find_columns(self._keep, [LABEL]), self._schema.n_columns
        if (first := {"0": 0, "1": 1}.get(self._schema.conventions.get("first_index", ""))) is None:
            first = 0 if any(uses_index_zero(matrix) for matrix, _ in source.blocks()) else 1
        for matrix, labels in source.blocks():
            if first and uses_index_zero(matrix):
                raise ValueError("Its indices begin at 0, but those of the training file began at 1. Add 1 to each.")
            if matrix.shape[1] > first + n_columns:
                self.remarks.add(f"Ignored indices above {first + n_columns - 1:,}, which training did not see")
            text = pl.Series(labels, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
            yield Part(select_columns(matrix, first, n_columns), pl.DataFrame(dict.fromkeys(kept, text)))
