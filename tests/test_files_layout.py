"""Each way of saving a table gives the frame that its clean twin gives, or a message that names the cause."""

import datetime as dt
import gzip
import io
import json
import sys

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

import keyaki as ky
from keyaki.files.options import Options
from keyaki.files.whole import read_whole

HEADER = "city,price,count,day\n"
BODY = "Kyoto,1.5,3,2024-01-05\nOsaka,2.25,4,2024-01-16\nNara,,5,2024-02-27\nKyoto,4.75,6,2024-03-28\n"
CLEAN = HEADER + BODY
TWIN = pl.DataFrame(
    {
        "city": ["Kyoto", "Osaka", "Nara", "Kyoto"],
        "price": [1.5, 2.25, None, 4.75],
        "count": [3, 4, 5, 6],
        "day": [dt.date(2024, 1, 5), dt.date(2024, 1, 16), dt.date(2024, 2, 27), dt.date(2024, 3, 28)],
    }
)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table[1].dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_whole(path, Options(**options))

    return read


def said(reading):
    return "\n".join(remark.text for remark in reading.remarks)


def each_line(change, text=CLEAN):
    return "".join(f"{change(line)}\n" for line in text.splitlines())


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padded bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", ", "),
    "quotes after spaces": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "aligned by spaces": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\n", 1),
    "no last line end": CLEAN.rstrip(),
    "hint for Excel": "sep=;\n" + CLEAN.replace(",", ";"),
    "end mark of DOS": CLEAN + "\x1a",
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-le"),
    "gzip": gzip.compress(CLEAN.encode()),
    "empty lines at both ends": f"\n\n{CLEAN}\n,,,\n\n",
    "json lines": TWIN.write_ndjson(),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_dialects_give_the_twin_and_skip_nothing(read, content):
    reading = read(content)
    assert_frame_equal(reading.frame, TWIN)
    assert not said(reading)


SKIPPED = {
    "title": ("Sales in 2024\n\n" + CLEAN, "'Sales in 2024' (line 1)"),
    "padded title": ("Sales,,,\n" + CLEAN, "'Sales' (line 1)"),
    "title with commas": ("Sales, by city, in yen\n" + CLEAN, "by city"),
    "comment": ("# made by a, b, c, d and e, f\n" + CLEAN, "made by"),
    "details": ("Exported,2024-01-05,,\nRows,4,,\n,,,\n" + CLEAN, "'Rows 4' (line 2)"),
    "wide details": ("Report,Sales,Owner,Sato\n\n" + CLEAN, "Report"),
    "code fence": (f"```csv\n{CLEAN}```\n", "'```' (line 7)"),
    "codes over names": ("A1,B1,B2,C1\n" + CLEAN, "header of 2 rows"),
    "groups over names": (",Sales,,When\n" + CLEAN, "Sales When"),
    "units": (HEADER + ",(yen),(items),\n" + BODY, "header of 2 rows"),
    "bare units": (HEADER + "-,円,個,-\n" + BODY, "header of 2 rows"),
    "a data logger's": (HEADER + "TS,Deg C,W/m^2,RN\n,Avg,Smp,\n" + BODY, "header of 3 rows"),
    "a logger's, all alike": ("TOA5,site,CR1000\n" + HEADER + "a,b,c,d\n,Avg,Avg,\n" + BODY, "header of 3 rows"),
    "no units": (HEADER + ",-,-,\n" + BODY, "header of 2 rows"),
    "json with a comment": ("// sales\n" + TWIN.write_ndjson().replace("null", "NaN"), "comments (line 1)"),
    "empty rows": (CLEAN.replace("Osaka", "\n ,,,\nOsaka"), "empty rows (line 3 and 1 more)"),
    "repeated header": (CLEAN.replace("Nara", HEADER + "Nara"), "repeated (line 4)"),
    "empty columns": (each_line(lambda line: f",{line},,"), "neither name nor values: 3"),
    "separators end the rows": (HEADER + each_line(lambda line: f"{line},", BODY), "neither name nor values: 1"),
    "note": (CLEAN + "All figures are provisional\n", "provisional' (line 6)"),
    "padded note": (CLEAN + "Figures are provisional,,,\n", "(line 6)"),
    "notes after a gap": (CLEAN + "\nSee also,,,\nSource: a, b, c, d, e\n※速報値,,,\n", "(line 9)"),
    "total": (CLEAN + "Total,8.5,18,\n", "closing total: 'Total 8.5 18' (line 6)"),
    "total and mean": (CLEAN + "合　計,8.5,18,\n平均,2.83,4.5,\n注）速報値\n", "(line 7)"),
    "total without a label": (CLEAN + ",8.5,18,\n", "closing total"),
}


@pytest.mark.parametrize(("content", "remark"), SKIPPED.values(), ids=SKIPPED)
def test_what_is_not_data_is_skipped_and_said(read, content, remark):
    reading = read(content)
    assert_frame_equal(reading.frame, TWIN)
    assert remark in said(reading)


@pytest.mark.parametrize(
    "content",
    [
        "firm,sales\nShell,30\nBP,20\nTotal,25\n",
        "sex,n\nmale,1\nfemale,2\nTotal,3\nmale,4\nfemale,5\nTotal,90\n",
        "item,n\n机,1\n本,2\n時計,30\n",
        "rating,n\nGood,10\nPoor,2\nAverage,50\n",
        "name,age,town\nAnn,31,Kobe\nJo,45,Nara\nBob,,\n",
        "name,age,town\nBob,,\nAnn,31,Kobe\nJo,45,Nara\n",
        "name,town\nAnn,Kobe\nBob,\nJo,Nara\n",
        "x,y\n1,2\n3,4\n",
    ],
)
def test_data_that_resembles_a_title_or_footer_stays(read, content):
    reading = read(content)
    assert reading.frame.height == content.count("\n") - 1
    assert not said(reading)


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        ("1,2.5,a\n2,3.5,b\n", ["column_1", "column_2", "column_3"], 2),
        ("1,,\n2,3.5,b\n3,1.5,c\n", ["column_1", "column_2", "column_3"], 3),
        ("p,x,s\ne,x,s\np,b,s\ne,b,y\n", ["column_1", "column_2", "column_3"], 4),
        ("a,a,a_2,\n1,2,3,4\n", ["a", "a_3", "a_2", "column_4"], 1),
        ('"",v\n"1",5\n"2",6\n', ["column_1", "v"], 2),
        ("u\tv\ngene1\t5\t6\ngene2\t7\t8\n", ["column_1", "u", "v"], 2),
        ("land,2019,2020\nPeru,5,6\nChad,7,8\n", ["land", "2019", "2020"], 2),
        ("0,1,2\n0.5,6,1\n0.25,8,0\n", ["0", "1", "2"], 2),
        (",2023,,2024,\nshop,in,out,in,out\na,1,2,3,4\n", ["shop", "2023 in", "2023 out", "2024 in", "2024 out"], 1),
        ("id,size,\n,width,height\n1,2,3\n2,3,4\n", ["id", "width", "height"], 2),
        ('"unit\nprice", n \n1,2\n', ["unit price", "n"], 1),
        ("Report\n\nweight\n1,5\n2,25\n", ["weight"], 2),
        ("weight\n1,5\n2,25\n", ["weight"], 2),
        ("note\nfine; thanks\ngood\nbad\n", ["note"], 3),
        ("a,b\n", ["a", "b"], 0),
    ],
)
def test_names(read, content, names, n_rows):
    frame = read(content).frame
    assert (frame.columns, frame.height) == (names, n_rows)


def test_quoted_line_breaks_stay_in_their_cell_and_count_as_lines(read):
    assert read('a,b\n"x\ny, ""z""",1\n5" disk,2\n').frame["a"].to_list() == ['x\ny, "z"', '5" disk']
    with pytest.raises(ValueError, match="'oops' on line 5"):
        read('a,b\n"x\ny",1\nz,2\nw,oops\nv,3\n')


def test_options_override_the_layout(read):
    assert read("a,b\nc,d\ne,f\n", header=2).frame.rows(named=True) == [{"c": "e", "d": "f"}]
    assert read("a,b\nc,d\n", header=0).frame.shape == (2, 2)
    assert read("a  b\n1   2\n", separator="space").frame.rows() == [(1, 2)]
    assert read("город,n\nОмск,1\n".encode("cp1251"), encoding="cp1251").frame["город"][0] == "Омск"


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp932", ["都道府県", "北海道", "髙島屋①", "東京都の港区"]),
        ("cp1252", ["Städte", "Köln", "Besançon", "5 € café"]),
    ],
)
def test_legacy_encodings(read, encoding, words):
    frame = read(f"{words[0]},n\n{words[1]},1\n{words[2]},2\n{words[3]},3\n".encode(encoding)).frame
    assert frame[words[0]].to_list() == words[1:]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("\n \n", {}, "is empty"),
        (CLEAN.replace("Osaka", "Osaka,Kita"), {}, "Line 3 has 5 cells, but the table has 4"),
        ("name,price\npear,1,5\nfig,2,25\n", {}, "Line 2 has 3 cells"),
        (CLEAN.replace("Osaka", '"Osaka'), {}, "quotation mark on line 3"),
        (CLEAN.replace("Osaka", '"Osaka').replace("Nara", '"Nara'), {}, "quotation mark on line 3"),
        ("a,n\nx,oops\ny,1\nz,2\n", {}, "'oops' on line 2"),
        ("a,n\n東京,1\n".encode("cp932"), {"encoding": "utf-8"}, "encoding="),
        (CLEAN, {"encoding": "klingon"}, "no encoding 'klingon'"),
        (CLEAN, {"sheet": "1"}, "not a workbook"),
        (CLEAN, {"header": 50}, "header=50"),
        (CLEAN, {"decimal": "x"}, "must be 'point' or 'comma'"),
        (bytes(range(256)) * 4, {}, "not text"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), {}, "old or password-protected Excel"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "damaged or cut short"),
        (b"PK\x03\x04" + bytes(50), {}, "damaged or cut short"),
        (b"PAR1\x15" + bytes(50), {}, "damaged or cut short"),
        ('[{"a": 1}]', {}, "JSON array"),
        ("% iris\n\n@RELATION iris\n@ATTRIBUTE a NUMERIC\n@DATA\n1\n", {}, "ARFF"),
        ('{"a": 1}\n{"a": ' + "[" * 200 + "]" * 200 + "}", {}, "Line 2 is nested past the limit"),
        ('{"a": [{"x": 1}, 2]}\n{"a": {"x": [1]}}', {}, "Give each key one form"),
        ('{"a": 1}\n{"a": \n', {}, "Line 2 is not a JSON object"),
        ("1 1:2 2:3\n0 1:1\n1 2:x\n", {}, "Line 3 is not LIBSVM"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_python_callers_are_warned_of_rows_at_stake(tmp_path):
    (path := tmp_path / "t.csv").write_text(CLEAN + "Total,8.5,18,\n")
    with pytest.warns(UserWarning, match="closing total"):
        assert ky.read_table(path).height == 4
    path.write_text("a,b,c\n1,2,3\n4,5\n6,7,8\n")
    with pytest.warns(UserWarning, match=r"end early.*line 3"):
        assert ky.read_table(path).row(1) == (4, 5, None)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert_frame_equal(ky.read_table("-"), TWIN)


def test_parquet_keeps_its_types(read):
    frame = TWIN.with_columns(code=pl.Series(["1", "2", "NA", "4"]), small=pl.col("count").cast(pl.Int8))
    frame.with_columns(city=pl.Series(["Kyoto", "Osaka", "Nara", "KYOTO "])).write_parquet(content := io.BytesIO())
    assert_frame_equal(read(content.getvalue()).frame, frame)


def test_json_lines_with_nested_absent_and_mixed_fields(read):
    records = [{"n": 1, "at": {"x": 1.234}}, {"n": "2", "tags": ["a"]}, {"n": 3, "ok": True}]
    frame = read("\n\n".join(map(json.dumps, records))).frame
    assert frame.to_dict(as_series=False) == {
        "n": [1, 2, 3],
        "at.x": [1.234, None, None],
        "tags": [None, '["a"]', None],
        "ok": [None, None, True],
    }
    assert read('{"a": 1}\n{"a": true}\n{"a": "x"}\n').frame["a"].to_list() == ["1", "true", "x"]


def workbook(fill):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"default_date_format": "m/d/yy"}) as book:
        fill(book)
    return content.getvalue()


def test_workbook_with_a_title_merged_cells_and_a_total(read):
    def fill(book):
        book.add_worksheet("cover").write_column("A1", ["Sales", "January"])
        sheet = book.add_worksheet("売上")
        sheet.merge_range("B1:E1", "Sales report")
        sheet.merge_range("B3:B4", "city")
        sheet.merge_range("C3:D3", "sales")
        sheet.merge_range("E3:E4", "day")
        sheet.write_row("C4", ["price", "count"])
        for i, row in enumerate(TWIN.rows()):
            sheet.write_row(4 + i, 1, row)
        sheet.write_string("D6", "４")
        sheet.write_row("B9", ["総計", 8.5, 18])
        other = book.add_worksheet("other")
        other.write_row("A1", ["group", "x"])
        other.merge_range("A2:A3", "g")
        other.write_column("B2", [1.234, 2.345])

    reading = read(content := workbook(fill))
    assert_frame_equal(reading.frame, TWIN)
    assert "closing total: '総計 8.5 18' (row 9)" in said(reading)
    for sheet in "other", 3, "3":
        assert read(content, sheet=sheet).frame.rows() == [("g", 1.234), ("g", 2.345)]
    with pytest.raises(ValueError, match=r"no sheet 'others'\. Did you mean 'other'"):
        read(content, sheet="others")


def test_numbers_typed_as_text_in_a_workbook_say_nothing_of_true_numbers(read):
    def fill(book):
        sheet = book.add_worksheet()
        for i, row in enumerate([("true", "typed", "other"), (1.234, "1.234", "0,5"), (2.5, "2.345", "1,5")]):
            sheet.write_row(i, 0, row)

    assert read(workbook(fill)).frame.row(0) == (1.234, 1234, 0.5)


def test_libsvm_stays_sparse(tmp_path):
    (path := tmp_path / "table").write_text("# comment\n+1 1:0.5 3:2 \n-1 \n-1 2:1e-3 # why\n")
    X, y = ky.read_libsvm(path)
    assert (X.format, X.nnz, y.tolist()) == ("csr", 3, [1, -1, -1])
    assert X.toarray().tolist() == [[0.5, 0, 2], [0, 0, 0], [0, 0.001, 0]]
    assert ky.read_table(path).row(0, named=True) == {"label": 1, "1": 0.5, "2": 0, "3": 2}
    path.write_text("1.5 0:1\n2 9000000:1\n")
    assert ky.read_libsvm(path)[0].shape == (2, 9_000_001)
    with pytest.raises(ValueError, match="read_libsvm"):
        ky.read_table(path)


def test_shift_jis_with_only_two_japanese_characters(read):
    frame = read(("age,sex\n" + "30,男\n41,女\n" * 20).encode("cp932")).frame
    assert frame["sex"][:2].to_list() == ["男", "女"]


def test_a_second_header_row_that_may_be_data_is_a_caution(read):
    (remark,) = read("name,a,b\nAl,unknown,tbd\nBo,1,2\nCy,3,4\nDi,5,6\n").remarks
    assert remark.is_caution
    assert "header=1" in remark.text


DECORATED = {
    "comments with commas": "# city, price, count, day\n# by hand\n" + CLEAN.replace("Nara", "# checked\nNara"),
    "markdown": each_line(lambda line: f"| {line.replace(',', ' | ')} |", HEADER + "---,---:,---,---\n" + BODY),
    "a database's output": HEADER + "----,-----,-----,---\n" + BODY + "(4 rows affected)\n",
}


@pytest.mark.parametrize("content", DECORATED.values(), ids=DECORATED)
def test_comments_and_ruled_lines_are_skipped_and_said(read, content):
    reading = read(content)
    assert_frame_equal(reading.frame, TWIN)
    assert "Skipped" in said(reading)


def test_a_total_without_a_label_may_mix_sums_and_means(read):
    reading = read(CLEAN + ",2.83,18,\n")
    assert_frame_equal(reading.frame, TWIN)
    assert "closing total" in said(reading)
    assert len(read(CLEAN + ",2.83,5,\n").frame) == 5
