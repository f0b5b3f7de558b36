"""Whatever is done to a file, reading it gives a table or a ValueError of our own wording."""

import gzip
import random
import re
import traceback
import warnings
from pathlib import Path

import polars as pl
import pytest

import keyaki as ky

CSV = """city,price,count,order_date,open,at
Kyoto,1.5,3,2024-01-05,yes,9:30
"Osaka, 北",2.25,4,2024-01-16,no,10:45
Nara,,5,2024-02-27,yes,3:04 PM
Kyoto,4.75,6,2024-03-28,no,
"""
SEEDS = [
    CSV,
    CSV.replace(",", ";").replace(".", ","),
    "売上\n\n,金額,,\n店,2023年,2024年,開始日\n,(円),(円),\n京都,1200円,▲12,令和6年1月5日\n奈良,300円,１２,R6.1.5\n合計,1500円,0,\n",
    "x y\n1 2.5\n3 4.5\n5 6\n",
    "price\n1,5\n\n2,25\n",
    "1,2,a\n3,4,b\n5,6,a\n",
    "order_date\tprice\n5.1.2024 10:00\t$1,234.50\n25.1.2024 11:30\t(12)\n",
    '{"city": "Kyoto", "price": 1.5, "at": {"x": [1, 2]}}\n{"city": null, "price": 2, "open": true}\n',
    "1 1:0.5 3:2\n-1 2:1e3 # note\n2 qid:1 1:1\n",
]
MARKS = [*',;\t| "\n\r\0\x1a\ufeff#-.:/%()[]{}\\^$*', '""', "\r\n", "\n\n", "sep=", "```", "---", "\\ud800", "\u3000"]
CELLS = [
    *["", " ", "NA", "x", "-", "Total", "平均", "(kg)", "^.*$", "^x$", "*", "column_1", "city", "true", "null"],
    *["0", "007", "-0", "²", "٣", "1e999", "1e-999", "inf", "nan", "9" * 19, "9" * 400, "1,234", "1.234", "12%"],
    *["0000-00-00", "9999-12-31", "0001-01-01T00:00+14:00", "2024-02-30", "01/02/03", "令和99年13月", "20240105"],
    *["24:00", "25:61:61", "2024-01-05 23:59:60", "2024-01-05T01:02:03.123456789012Z", "2024-01-05T00:00+99:99"],
    *["45296", "0:1", "2147483648:1", "-1:1", "1:nan", "[]", "{}", "[[], 1]", '{"": {}}', '[{"x": 1}, 2]', '="1"'],
]


def spoil(text, rng):
    lines, tokens = text.splitlines(True) or [""], re.split(r"([,;\t\n]|:? )", text)
    place, line, cell = rng.randint(0, len(text)), rng.randrange(len(lines)), rng.randrange(0, len(tokens), 2)
    match rng.randrange(8):
        case 0:
            return text[:place] + rng.choice(MARKS) + text[place:]
        case 1:
            return text[:place] + text[place + rng.choice([1, 3, 10, 1000]) :]
        case 2:
            lines.insert(rng.randint(0, len(lines)), rng.choice([lines[line], *rng.choice(SEEDS).splitlines(True)]))
            return "".join(lines)
        case 3:
            return "".join(lines[:line] + lines[line + rng.choice([1, 2, 9]) :])
        case 4:  # a whole column
            column, value = rng.randrange(4), rng.choice(CELLS)
            return re.sub(rf"(?<=\n)((?:[^,;\t\n]*[,;\t]){{{column}}})[^,;\t\n]+", lambda m: m[1] + value, text)
    tokens[cell] = rng.choice(CELLS)
    return "".join(tokens)


def spoiled_file(seed):
    """Its bytes, and options to read it with."""
    rng = random.Random(seed)
    text = rng.choice(SEEDS)
    for _ in range(rng.randint(1, 4)):
        text = spoil(text, rng)
    content = text.encode(rng.choice(["utf-8"] * 8 + ["cp932", "utf-16"]), "replace")
    content = gzip.compress(content, mtime=0) if rng.random() < 0.03 else content
    if content and rng.random() < 0.1:
        place = rng.randrange(len(content))
        content = content[:place] + rng.randbytes(1) + content[place + 1 :]
    options = [{"header": 0}, {"header": 2}, {"separator": "space"}, {"decimal": "comma"}, {"date_order": "dmy"}]
    return content, rng.choice([*options, {"missing": ["3", "x"]}, *[{}] * 12])


def read_or_refuse(path, **options):
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            ky.read_table(path, **options)
    except ValueError as error:  # a library's own message would not name the cause, and only a gzip can be damaged
        cause = error.__context__ or error
        last = traceback.extract_tb(cause.__traceback__)[-1]
        is_ours = Path(last.filename).is_relative_to(Path(ky.__file__).parent) and last.line.startswith("raise")
        is_reworded = str(error) != f"{path}: {cause}"
        if not (is_ours or (is_reworded and "damaged" not in str(error)) or path.read_bytes()[:1] == b"\x1f"):
            raise


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (path := tmp_path_factory.mktemp("clean") / "table").write_text(CSV, "utf-8")
    return ky.Ridge().fit(ky.read_table(path), [1, 2, 3, 4])


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_a_spoiled_table_is_read_or_refused(first, model, tmp_path):
    for seed in range(first, first + 100):
        content, options = spoiled_file(seed)
        (path := tmp_path / str(seed)).write_bytes(content)
        read_or_refuse(path, **options)
        read_or_refuse(path, model=model, **options)


@pytest.mark.parametrize("name", ["^x$", "^.*$", "*"])
@pytest.mark.parametrize("write", ["write_csv", "write_ndjson", "write_parquet"])
def test_a_name_is_never_a_pattern(name, write, tmp_path):
    frame = pl.DataFrame({"x": ["a", "b", "a"], name: [1.5, 2.5, 4.0]})
    getattr(frame, write)(tmp_path / "table")
    read = ky.read_table(tmp_path / "table", header=1)
    assert read.to_dict(as_series=False) == {"x": [*"aba"], f"{name}_": [1.5, 2.5, 4.0]}
    model = ky.LinearRegression().fit(frame, [3, 5, 8])
    assert model.predict(ky.read_table(tmp_path / "table", model=model)) == pytest.approx([3, 5, 8])


@pytest.mark.parametrize(("before", "run"), [("ty,", " "), ("oto,4.", "-"), ("ra,", "0")])
def test_a_long_run_of_one_character_does_not_stall_a_pattern(before, run, model, tmp_path):
    (tmp_path / "table").write_text(CSV.replace("Nara", "ra").replace(before, run * 900_000 + before), "utf-8")
    assert len(ky.read_table(tmp_path / "table")) == 4
    with warnings.catch_warnings(action="ignore"):
        read_or_refuse(tmp_path / "table", model=model)


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_long_name_over_many_columns_is_cut(form, tmp_path):
    long, fields = "g" * 100_000, ",".join(f'"{j}": 1' for j in range(50))
    texts = {"csv": f"{long},,h,\na,b,a,b\n1,2,3,4\n5,6,7,8\n", "json": f'{{"{long}": {{{fields}}}}}'}
    (tmp_path / "table").write_text(texts[form])
    assert max(map(len, ky.read_table(tmp_path / "table").columns)) < 510


def test_json_numbers_of_any_length_are_read(tmp_path):
    (tmp_path / "table").write_text(f'{{"id": {"9" * 5000}, "x": 1e999, "s": "\\ud800"}}\n{{"id": 1, "x": 0.5}}')
    assert ky.read_table(tmp_path / "table").select("id", "x").rows() == [("9" * 5000, float("inf")), ("1", 0.5)]


@pytest.mark.filterwarnings("error")
def test_an_infinity_is_no_total(tmp_path):
    (tmp_path / "table").write_text("city,x\na,1\nb,inf\nc,2\n,inf\n")
    assert len(ky.read_table(tmp_path / "table")) == 4
