"""Files of many blocks, tables in random dialects, and the limits."""

import csv
import datetime as dt
import gzip
import io
import random
import subprocess
import sys
import zipfile

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from keyaki.files import delimited
from keyaki.files.options import Options
from keyaki.files.whole import read_whole

N_ROWS = 600


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(delimited, "END_BYTES", 500)


@pytest.fixture
def read_with(tmp_path):
    """Reads a long, clean table with one line changed: line 402, far from both ends."""

    def read(line):
        rows = [f'{i},{i}.5,"k,{i % 3}"' for i in range(N_ROWS)]
        rows[400] = line
        (path := tmp_path / "t.csv").write_text("\n".join(["n,x,k", *rows, ""]))
        return read_whole(path, Options())

    return read


@pytest.mark.parametrize(
    ("line", "first", "changed"),
    [
        ("007,1.5,a", ("0", 0.5, "k,0"), ("007", 1.5, "a")),
        ("0.25,1,a", (0.0, 0.5, "k,0"), (0.25, 1.0, "a")),
        ('"1,234",NA,NA', (0, 0.5, "k,0"), (1234, None, None)),
        ('１,nan,"K,0 "', (0, 0.5, "k,0"), (1, None, "k,0")),
        ('1,2.5,5" disk', (0, 0.5, "k,0"), (1, 2.5, '5" disk')),
        ('1,2.5,"a\nb"', (0, 0.5, "k,0"), (1, 2.5, "a\nb")),
    ],
)
def test_one_late_cell_counts(read_with, line, first, changed):
    reading = read_with(line)
    assert reading.frame.height == N_ROWS
    assert (reading.frame.row(0), reading.frame.row(400)) == (first, changed)
    assert reading.locate(401) == f"line {403 + line.count(chr(10))}"


@pytest.mark.parametrize(
    ("line", "remark", "n_rows"),
    [
        ("", "empty rows", N_ROWS - 1),
        ('"", ,', "empty rows", N_ROWS - 1),
        ("n,x,k", "repeated", N_ROWS - 1),
        ("1,2.5", "end early", N_ROWS),
    ],
)
def test_one_late_oddity_is_said(read_with, line, remark, n_rows):
    reading = read_with(line)
    ((text, _),) = reading.remarks
    assert remark in text
    assert "(line 402)" in text
    assert reading.frame.height == n_rows


@pytest.mark.parametrize("line", ["oops,1.5,a", "1,1.5.2,a", "1,2.5,a,b", '1,2.5,"a'])
def test_one_late_fault_is_named_with_its_line(read_with, line):
    with pytest.raises(ValueError, match=r"(?i)line 402\b"):
        read_with(line)


def test_a_stray_quotation_mark_does_not_shift_the_end_of_a_block(tmp_path):
    rows = [f'{i},5" disk' if i % 97 == 0 else f'{i},"a\nb\nc\nd"' for i in range(3000)]
    (path := tmp_path / "t.csv").write_text("\n".join(["n,text", *rows]))
    assert read_whole(path, Options()).frame["n"].to_list() == list(range(3000))


def random_table(rng):
    n_rows = rng.choice([8, 40, 400])
    words = ["東京都の港区", "大阪府", "a, b", "c; d", 'say "hi"', "two\nlines", "x|y", "plain"]
    makers = {
        "whole": lambda: rng.randint(-(10**7), 10**7),
        "fraction": lambda: rng.randint(-(10**6), 10**6) / 100,
        "day": lambda: dt.date(2020, 1, 1) + dt.timedelta(rng.randrange(2000)),
        "word": lambda: rng.choice(words),
        "code": lambda: f"{rng.randrange(1000):05}",
        "flag": lambda: rng.random() < 0.5,
    }
    names = ["whole", "fraction", *rng.sample(list(makers)[2:], rng.randint(1, 4))]
    rng.shuffle(names)
    table = {
        name: [None if name != "whole" and rng.random() < 0.1 else makers[name]() for _ in range(n_rows)]
        for name in names
    }
    for name, value in {"fraction": 0.25, "day": dt.date(2024, 3, 25), "word": words[0]}.items():
        if name in table:
            table[name][3] = value  # so that the file shows its conventions
    return pl.DataFrame(table)


def save_in_random_dialect(table, rng):
    mark, thousands = rng.choice([(".", ""), (".", ","), (",", ""), (",", "."), (",", " ")])
    minus, missing = rng.choice("-▲"), rng.choice(["", "NA", "null", "?"])
    day = rng.choice(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
    truth = rng.choice([("no", "yes"), ("FALSE", "TRUE")])

    def spell(value):
        if value is None or isinstance(value, str | bool):
            return missing if value is None else value if isinstance(value, str) else truth[value]
        if isinstance(value, dt.date):
            return value.strftime(day)
        return f"{value:,}".translate(str.maketrans({",": thousands, ".": mark, "-": minus}))

    rows = [table.columns, *([spell(value) for value in row] for row in table.rows())]
    if rng.random() < 0.3:
        rows.insert(rng.randrange(2, len(rows)), [])
    rows = rng.choice([[], [["Report"], []], [["Made", "today"], []]]) + rows + rng.choice([[], [[], ["Source: us"]]])
    quoting, ending = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n"])
    csv.writer(text := io.StringIO(), delimiter=rng.choice(",;\t|"), quoting=quoting, lineterminator=ending).writerows(
        rows
    )
    content = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    return gzip.compress(content) if rng.random() < 0.2 else content


@pytest.mark.parametrize("seed", range(100))
def test_a_table_survives_any_dialect(tmp_path, seed):
    rng = random.Random(seed)
    table = random_table(rng)
    (path := tmp_path / "table").write_bytes(save_in_random_dialect(table, rng))
    assert_frame_equal(read_whole(path, Options()).frame, table, check_exact=True)


def far_cell():
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 2)
    return content.getvalue()


def packed_workbook():
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", bytes(2**28 + 1))
    return content.getvalue()


PAST_LIMITS = {
    "100,000": lambda: b"a," * 200_000 + b"\n" + b"1," * 200_000,
    "1,000,000 characters": lambda: b"a,b\n" + b"1,x\n" * 100_000 + b"1," + b"x" * 2_000_000 + b"\n1,x" * 100_000,
    "32 MiB": lambda: b"x" * 2**26,
    "256 MiB": lambda: gzip.compress(b"1,1\n" * 2**22) * 100,
    "250 times": packed_workbook,
    "20,000,000 empty cells": far_cell,
    "of 5,000 columns": lambda: b"a," * 4999 + b"a\n" + (b"1," * 4999 + b"1\n") * 3 + b"1\n" * 200_000,
    "of 30,000 columns": lambda: b"".join(b'{"k%d": 1}\n' % key for key in range(30_000)),
    "10,000,000.": lambda: b"1 1:1\n0 2000000000:1\n",
    "Line 1 has an index": lambda: b"1 1:1 99999999999999999999:1\n",
}
UNDER_A_CAP = """
import resource, sys
import keyaki as ky
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    try:
        print(ky.read_table(path).shape)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs limits on a process")
def test_files_past_the_limits_are_refused_under_a_cap_on_memory_and_time(tmp_path, monkeypatch):
    for name in "POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS":  # each thread reserves memory
        monkeypatch.setenv(name, "2")
    paths = [tmp_path / str(number) for number in range(len(PAST_LIMITS))]
    for path, make in zip(paths, PAST_LIMITS.values(), strict=True):
        path.write_bytes(make())
    result = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *paths], capture_output=True, text=True, check=True)
    for message, limit in zip(result.stdout.splitlines(), PAST_LIMITS, strict=True):
        assert limit in message
        assert "limit" in message
