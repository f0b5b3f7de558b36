"""Parquet and JSON Lines, which name their own columns and need no layout."""

import json
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from keyaki.files.header import make_distinct
from keyaki.files.limits import (
    MOST_JSON_DEPTH,
    MOST_PREFIX_CHARACTERS,
    check_cell,
    check_columns,
    check_sparseness,
    check_unpacked,
)
from keyaki.files.records import read_line
from keyaki.files.source import Batch, PlainColumns, Remark, Source
from keyaki.files.words import match_names

_COMMENT_MARKS = b"#", b"//", b"```"
BATCH_CELLS = 2**22
BLOCK_BYTES = 8 * 2**20


def is_json_lines(head: bytes) -> bool:
    lines = (text for line in head.splitlines() if (text := line.strip()) and not text.startswith(_COMMENT_MARKS))
    return bool(re.match(rb'\{\s*(?:["}]|$)', next(lines, b"")))


class Parquet(Source):
    description, place, is_typed = "Parquet", "row", True

    def __init__(self, path: Path) -> None:
        self._rows = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        self.names = make_distinct(self._rows.collect_schema().names())
        check_columns(len(self.names))
        self._n_rows = self._rows.select(pl.len()).collect().item()
        check_unpacked(self._n_rows * len(self.names), path.stat().st_size)

    def batches(self, plain: PlainColumns) -> Iterator[Batch]:
        step = max(BATCH_CELLS // max(len(self.names), 1), 1000)
        for start in range(0, max(self._n_rows, 1), step):
            cells = self._rows.slice(start, step).collect()
            cells.columns = self.names
            yield Batch(cells, range(start + 1, start + 1 + cells.height))


class JsonLines(Source):
    """A nested object's fields become columns such as `address.city`. All cells become text, as types may be mixed."""

    def __init__(self, path: Path, start: int, encoding: str, expected: Collection[str]) -> None:
        self._path, self._start, self.description = path, start, f"JSON Lines in {encoding}"
        names: dict[str, None] = {}
        self._only_batch, self.float_columns = None, set()
        for number, batch in enumerate(self._parse_blocks()):
            names |= dict.fromkeys(batch.cells.columns)
            check_columns(len(names))
            check_sparseness(batch.lines[-1] if len(batch.lines) else 0, len(names), path.stat().st_size)
            self.float_columns |= {name for name, dtype in batch.cells.schema.items() if dtype.is_float()}
            self._only_batch = None if number else batch
        self.names = list(names)
        # A record leaves out what it lacks, and one record alone must give what it gives among others.
        found = match_names(list(expected), self.names)
        absent = [name for name in expected if name not in found] if found else []
        self.names += absent
        self.opening_remarks = {Remark(f"No record has {name!r}, so it counts as missing", True): [] for name in absent}

    def batches(self, plain: PlainColumns) -> Iterator[Batch]:
        for batch in [self._only_batch] if self._only_batch else self._parse_blocks():
            columns, nothing = batch.cells.to_dict(), pl.Series(dtype=pl.String).clear(len(batch.lines))
            text = {name: as_text(columns.get(name, nothing)) for name in self.names}
            for column in filter(pl.Series.count, text.values()):
                row = (lengths := column.str.len_chars()).arg_max() or 0
                check_cell(lengths[row], f"line {batch.lines[row]}")
            yield batch._replace(cells=pl.DataFrame(text))

    def _parse_blocks(self) -> Iterator[Batch]:
        line = 1
        with self._path.open("rb") as file:
            file.seek(self._start)
            while data := file.read(BLOCK_BYTES) + read_line(file):
                yield _parse(data, line)
                line += data.count(b"\n")


def _parse(data: bytes, first_line: int) -> Batch:
    records = {number: text for number, line in enumerate(data.split(b"\n"), first_line) if (text := line.strip())}
    comments = [number for number, text in records.items() if text.startswith(_COMMENT_MARKS)]
    for number in comments:
        del records[number]
    for number, text in records.items():
        if text.count(b"{") + text.count(b"[") > MOST_JSON_DEPTH and _depth(text) > MOST_JSON_DEPTH:
            raise ValueError(f"Line {number} is nested past the limit of {MOST_JSON_DEPTH} levels. Flatten it.")
    try:
        frame = _read_records(data, len(records))
    except pl.exceptions.PolarsError:
        frame = None
    if frame is None or frame.height != len(records):
        tamed = "\n".join(_tame(text, number) for number, text in records.items())
        frame = _read_tamed(tamed, len(records)) if records else pl.DataFrame()
    columns = [flat for column in frame for flat in _flatten(column)]
    cells = pl.DataFrame(dict(zip(make_distinct([column.name for column in columns]), columns, strict=True)))
    return Batch(cells, list(records), {Remark("Skipped comments"): comments} if comments else {})


def _depth(record: bytes) -> int:
    marks = np.frombuffer(re.sub(rb'"(?:[^"\\]++|\\.)*+"?|[^][{}"]+', b"", record), np.uint8)
    return int(np.where(np.isin(marks, list(b"[{")), 1, -1).cumsum().max(initial=0))


def _read_tamed(text: str, n_records: int) -> pl.DataFrame:
    try:
        return _read_records(text.encode(errors="replace"), n_records)
    except pl.exceptions.SchemaError:
        raise ValueError(
            "A key holds a list or an object in some records, and something else in others. Give each key one form."
        ) from None


def _read_records(data: bytes, n_records: int) -> pl.DataFrame:
    """Polars gives every record a cell for every key, so the keys are counted first."""
    keys = pl.Series([data]).cast(pl.String, strict=False).str.extract_all(r'"[^"]*"\s*:').explode()
    check_sparseness(n_records, keys.n_unique(), len(keys))
    frame = pl.read_ndjson(data, infer_schema_length=None)
    check_columns(frame.width)
    return frame


def _tame(record: bytes, line: int) -> str:
    """The slow way, for what polars refuses: NaN, a key with both booleans and numbers, or a fault to name."""

    def without_booleans(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: json.dumps(value) if isinstance(value, bool) else value for key, value in fields.items()}

    try:
        fields = json.loads(
            record,
            parse_int=lambda digits: int(digits) if len(digits) < 19 else digits,
            parse_float=lambda digits: number if math.isfinite(number := float(digits)) else digits,
            parse_constant=lambda word: None if word == "NaN" else word,
            object_hook=without_booleans,
        )
        return json.dumps({**fields}, ensure_ascii=False)
    except (json.JSONDecodeError, TypeError, RecursionError):
        raise ValueError(f"Line {line} is not a JSON object. JSON Lines has one whole object a line.") from None


def _flatten(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype == pl.Struct:
        for field in column.struct.unnest():
            yield from _flatten(field.alias(f"{column.name[:MOST_PREFIX_CHARACTERS]}.{field.name}"))
    else:
        yield column


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text, with lists as JSON."""
    if column.dtype.is_nested():
        text = column.to_frame("v").to_struct().struct.json_encode().str.slice(5).str.head(-1)
        return text.set(column.is_null(), None).alias(column.name)
    if column.dtype in (pl.Duration, pl.Binary):
        return column.dt.to_string() if column.dtype == pl.Duration else column.bin.encode("hex")
    return column.cast(pl.String)
