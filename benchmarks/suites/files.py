"""Reading large CSV files beside polars alone, and the memory that `keyaki predict` takes."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import keyaki as ky
from benchmarks.harness import figure, print_table

_SIZES = 10**8, 10**9
_PIECE_ROWS = 100_000
_REPEATS = 2
_CITIES = ["Tokyo", "Osaka", "Nagoya", "Sapporo", "Fukuoka", "Kobe", "Kyoto", "Yokohama"]
_JAPANESE_CITIES = ["東京都", "大阪市", "名古屋市", "札幌市", "福岡市", "神戸市", "京都市", "横浜市"]


def _mixed(rng):
    """Six columns of fractions, one with gaps, three of whole numbers, a category and a date."""
    n = _PIECE_ROWS
    columns = {f"x{j}": (rng.normal(size=n) * 10 ** (j % 3)).round(4) for j in range(6)}
    columns["x5"][rng.random(n) < 0.05] = np.nan
    columns |= {f"n{j}": rng.integers(-(10 ** (2 * j)), 10 ** (2 * j + 2), n) for j in range(3)}
    columns["city"] = pl.Series(_CITIES).gather(rng.integers(len(_CITIES), size=n))
    columns["day"] = pl.Series(rng.integers(18_000, 20_000, n)).cast(pl.Date)
    return pl.DataFrame(columns, nan_to_null=True)


def _with_text(rng):
    """The same with a unique id and a quoted remark."""
    ids = pl.Series(rng.integers(10**12, size=_PIECE_ROWS)).cast(pl.String)
    return _mixed(rng).with_columns(id="u" + ids, remark=pl.format("Sent to {}, parcel {}", "city", "n2"))


def _european(rng):
    return _mixed(rng).with_columns(pl.col("day").dt.strftime("%d.%m.%Y"), pl.col("city") + " ")


def _japanese(rng):
    grouped = pl.col("n2").cast(pl.String).str.replace(r"(\d)(\d{3})$", "$1,$2").str.replace("-", "▲")
    city, day = pl.col("city").replace(_CITIES, _JAPANESE_CITIES), pl.col("day").dt.strftime("%Y年%-m月%-d日")
    return _mixed(rng).with_columns(grouped, city, day).select("city", "day", pl.exclude("city", "day"))


class Case(NamedTuple):
    make: Callable
    saving: Mapping = {}  # for `write_csv`
    reading: Mapping = {}  # what polars must be told
    title: str = ""
    encoding: str = "utf-8"


CASES = {
    "Clean: numbers": Case(lambda rng: pl.DataFrame(rng.normal(size=(_PIECE_ROWS, 28)).round(6))),
    "Clean: numbers, a category, a date": Case(_mixed),
    "Clean: the same with ids and quoted text": Case(_with_text),
    "Untidy: title, semicolons, decimal commas, NA, 31.01.2024": Case(
        _european,
        {"separator": ";", "decimal_comma": True, "null_value": "NA", "line_terminator": "\r\n"},
        {"separator": ";", "decimal_comma": True, "null_values": "NA", "skip_lines": 2},
        "Sales by city\r\n\r\n",
    ),
    "Untidy: title, ▲1,234, 2024年1月5日": Case(
        _japanese, {"null_value": "-"}, {"null_values": "-", "skip_lines": 2}, "都市別の売上\n\n"
    ),
    "Untidy: the same in Shift_JIS": Case(
        _japanese,
        {"null_value": "-", "line_terminator": "\r\n"},
        {"encoding": "cp932", "null_values": "-", "skip_lines": 2},
        "都市別の売上\r\n\r\n",
        "cp932",
    ),
}


def save(case, path, n_bytes):
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(case.title.encode(case.encoding))
        is_first = True
        while file.tell() < n_bytes:
            file.write(case.make(rng).write_csv(include_header=is_first, **case.saving).encode(case.encoding))
            is_first = False


def race(case, path):
    """The least seconds of polars and of keyaki, taking turns; and the number of rows."""
    readers = partial(pl.read_csv, **case.reading), ky.read_table
    times, shapes = ([], []), set()
    for _ in range(_REPEATS):
        for read, seconds in zip(readers, times, strict=True):
            start = time.perf_counter()
            frame = read(path)
            seconds.append(time.perf_counter() - start)
            shapes.add(frame.shape)
            del frame
    ((n_rows, _),) = shapes
    return *map(min, times), n_rows


# Linux only. `getrusage` would count the memory of the parent too.
_PEAK_MEMORY = """
import atexit, pathlib, keyaki.cli
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
keyaki.cli.main()
"""


def _predict(model, path, output):
    """Seconds and peak megabytes."""
    command = [sys.executable, "-c", _PEAK_MEMORY, "predict", model, path, "--keep", "city", "--output", output]
    start = time.perf_counter()
    kilobytes = subprocess.run(command, capture_output=True, check=True).stdout.split()[-1]
    return time.perf_counter() - start, int(kilobytes) / 1000


def _time_reading(folder, options):
    rows = []
    for name, case in CASES.items():
        if options.cases.search(name):
            results = []
            for n_bytes in _SIZES:
                save(case, folder / "table.csv", n_bytes)
                results.append(race(case, folder / "table.csv"))
            (*_, small, n_few), (alone, ours, n_many) = results
            growth = f"{ours / small:.1f}× for {n_many / n_few:.1f}×"
            rows.append([name, *map(figure, (alone, ours)), f"**{ours / alone:.2f}×**", growth])
            print(*rows[-1], file=sys.stderr)
    header = ["File", "polars", "keyaki", "Against polars", "Time for rows, from 100 MB"]
    print_table("Reading 1 GB of CSV, in seconds", header, rows)


def _time_predicting(folder):
    table, path, model = _mixed(np.random.default_rng(1)), folder / "table.csv", folder / "model.keyaki"
    regressor = ky.GradientBoostingRegressor(100, early_stopping=False).fit(table.drop("x0"), table["x0"])
    regressor.predict(table)  # compiles
    regressor.save(model)
    rows = []
    for n_bytes in _SIZES:
        save(Case(_mixed), path, n_bytes)
        for suffix in "csv", "parquet":
            measures = _predict(model, path, folder / f"out.{suffix}")
            rows.append([f"{n_bytes // 10**6:,} MB of CSV to {suffix}", *map(figure, measures)])
    print_table("keyaki predict with 100 trees, start-up included", ["Case", "Seconds", "Peak memory, MB"], rows)


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        _time_reading(Path(folder), options)
        if options.cases.search("predict") and sys.platform == "linux":
            _time_predicting(Path(folder))
