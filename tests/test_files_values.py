"""What the cells of a column mean."""

import csv
import datetime as dt

import polars as pl
import pytest

import keyaki as ky

JAN_5, MAR_25 = dt.date(2024, 1, 5), dt.date(2024, 3, 25)


@pytest.fixture
def read(tmp_path):
    def read(cells, name="v", beside=None, separator=",", **options):
        with (path := tmp_path / "t.csv").open("w", encoding="utf-8", newline="") as file:
            rows = zip(cells, beside or range(len(cells)), strict=True)
            csv.writer(file, delimiter=separator).writerows([(name, "other"), *rows])
        return ky.read_table(path, **options)[name]

    return read


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "+2", "-3 "], [1, 2, -3]),
        (["1e3", ".5", "2.", "inf"], [1000, 0.5, 2, float("inf")]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1,5", "1,234"], [1.5, 1.234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["987", "1,234"], [987, 1234]),
        (["1\u202f234,5", "12 345"], [1234.5, 12345]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["12.3%", "0", "-5 %"], [0.123, 0, -0.05]),
        (["$1,234", "-$5", "($7)", "8"], [1234, -5, -7, 8]),
        (["1,5 €", "1.234 €"], [1.5, 1234]),
        (["￥１，２３４", "¥5"], [1234, 5]),
        (["1,234円", "5円"], [1234, 5]),
        (["１２．５", "３"], [12.5, 3]),
        (["▲12", "△ 3", "−4", "(5)"], [-12, -3, -4, -5]),
        (["1,234.5-", "12", "-"], [-1234.5, 12, None]),
        (["12万円", "1.5万円"], [12, 1.5]),
        (['="007"', '="012"'], ["007", "012"]),
        (["9223372036854775809", "9223372036854775810"], ["9223372036854775809", "9223372036854775810"]),
        (["39.1 mm", "40mm"], [39.1, 40]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["1.5", "", "NA", "n/a", "NaN", "null", "None", "?", "-", "…", "#DIV/0!", " "], [1.5] + [None] * 11),
        (["007", "12", "NA"], ["007", "12", None]),
        (["12345678901234567890123", "1"], ["12345678901234567890123", "1"]),
        (["Yes", "NO", " yes", "", "ＮＯ"], [True, False, True, None, False]),
        (["TRUE", "false"], [True, False]),
        (["yes", "no", "maybe"], ["yes", "no", "maybe"]),
        (["JP", "NA", "DE", ""], ["JP", "NA", "DE", None]),
        (["OK", "NA", "NG"], ["OK", None, "NG"]),
        (["None", "Brick", "?", "N/A"], ["None", "Brick", None, None]),
        (["+", "-", "+"], ["+", "-", "+"]),
        (["new york", "New York", "New York ", "ＮＥＷ　ＹＯＲＫ", "New  York."], ["New York"] * 5),
        (["カフェ", "ｶﾌｪ", "café", "cafe\u0301"], ["カフェ", "カフェ", "café", "café"]),
        (["2024-01-05", "2024-03-25", "NA"], [JAN_5, MAR_25, None]),
        (["2024/1/5", "2024.03.25"], [JAN_5, MAR_25]),
        (["05/01/2024", "25/03/2024"], [JAN_5, MAR_25]),
        (["1/5/24", "3/25/24"], [JAN_5, MAR_25]),
        (["05.01.2024", "25.03.2024"], [JAN_5, MAR_25]),
        (["01/01/2024", "02/02/2024"], [dt.date(2024, 1, 1), dt.date(2024, 2, 2)]),
        (["5-Jan-24", "Monday, March 25, 2024"], [JAN_5, MAR_25]),
        (["2024年1月5日", "２０２４年３月２５日（月）"], [JAN_5, MAR_25]),
        (["令和6年1月5日", "R6.3.25", "平成元年1月8日"], [JAN_5, MAR_25, dt.date(1989, 1, 8)]),
        (["2024年1月", "2024-03"], [dt.date(2024, 1, 1), dt.date(2024, 3, 1)]),
        (["2024-01-05", "2024-01-05", "45376"], [JAN_5, JAN_5, MAR_25]),
        (
            ["2024-01-05T09:30:01.5", "2024-03-25"],
            [dt.datetime(2024, 1, 5, 9, 30, 1, 500000), dt.datetime(2024, 3, 25)],
        ),
        (
            ["3/25/2024 12:05 AM", "2024年1月5日 午後3時4分"],
            [dt.datetime(2024, 3, 25, 0, 5), dt.datetime(2024, 1, 5, 15, 4)],
        ),
        (["2024-01-05T09:00:00+09:00", "2024-01-05T00:00:00Z"], [dt.datetime(2024, 1, 5, tzinfo=dt.UTC)] * 2),
        (["2024/1/5 9:00 +0900", "2024-01-04 19:00-05"], [dt.datetime(2024, 1, 5, tzinfo=dt.UTC)] * 2),
        (["9:30", "15:04:05"], [dt.time(9, 30), dt.time(15, 4, 5)]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
    ],
)
def test_values(read, cells, values):
    assert read(cells).to_list() == values


def test_the_rest_of_the_file_settles_a_doubt(read):
    assert read(["1,234", "2,345"], beside=["0.5", "1.5"]).to_list() == [1234, 2345]
    assert read(["1,234", "2,345"], beside=["0,5", "1,5"]).to_list() == [1.234, 2.345]
    assert read(["1.234", "2.345"], beside=["0,5", "1,5"], separator=";").to_list() == [1234, 2345]
    assert read(["1,234", "2,345"], name="売上").to_list() == [1234, 2345]
    assert read(["05/01/2024"] * 2, beside=["25/03/2024"] * 2)[0] == JAN_5


@pytest.mark.parametrize(
    ("cells", "message", "option", "first"),
    [
        (["1,234", "2,345"], "'v' has '1,234', which may be 1234 or 1.234.*decimal=", {"decimal": "point"}, 1234),
        (["1.234", "2.345"], "'v' has '1.234'.*decimal=", {"decimal": "comma"}, 1234),
        (["01/05/2024", "02/06/2024"], "'v'.*'01/05/2024'.*date_order='dmy'", {"date_order": "mdy"}, JAN_5),
        (["24/01/05", "24/03/25"], "day first or year first", {"date_order": "ymd"}, JAN_5),
        (["1", "2", "unknown", "4"], "'v' holds numbers, but has 'unknown' on line 4", {"missing": ["unknown"]}, 1),
        (["1", "2"] * 50 + ["abc"] * 3, "'abc' on line 102 and 2 more", {"text": ["v"]}, "1"),
        (["1.5", "2.5", "3,5"], "'3,5' on line 4", {"text": "v"}, "1.5"),
        (["5 kg", "6 kg", "700 g"], "'700 g' on line 4", {"text": "v"}, "5 kg"),
        (["5%", "6%", "7"], "'7' on line 4", {"text": "v"}, "5%"),
        (
            ["2024-01-05", "2024-01-06", "2024-02-30"],
            "dates, but has '2024-02-30' on line 4",
            {"missing": "2024-02-30"},
            JAN_5,
        ),
        (["25/03/2024", "26/03/2024", "03/27/2024"], "'03/27/2024' on line 4", {"text": "v"}, "25/03/2024"),
        (["2024-01-05 09:00"] * 2 + ["2024-01-05 09:00Z"], "on line 4", {"text": "v"}, "2024-01-05 09:00"),
    ],
)
def test_a_doubt_stops_the_reading_until_an_option_settles_it(read, cells, message, option, first):
    with pytest.raises(ValueError, match=message):
        read(cells, separator=";")
    assert read(cells, separator=";", **option)[0] == first


def test_numbers_among_fellow_codes_are_text_with_a_warning(read):
    with pytest.warns(UserWarning, match=r"read as text.*'3\+' \(first on line 5\)"):
        assert read(["0", "1", "2", "3+"] * 5).dtype == pl.String


def test_a_number_may_be_named_as_missing(read):
    assert read(["1", "-999", "3"], missing=["-999"]).to_list() == [1, None, 3]


@pytest.mark.parametrize("cells", [["45296", "45376"], ["20240105", "20240325"]])
def test_day_numbers_are_dates_only_under_a_name_that_says_so(read, cells):
    assert read(cells, name="order_date").to_list() == read(cells, name="開始日").to_list() == [JAN_5, MAR_25]
    assert read(cells, name="updates").dtype == pl.Int64


def test_a_word_that_outnumbers_the_figures_is_still_named(read):
    with pytest.raises(ValueError, match="'unknown' on line 32"):
        read([f"{number}.5" for number in range(30)] + ["unknown"] * 40)


def test_points_beside_hundreds_may_be_thousands_where_tabs_separate(read):
    with pytest.raises(ValueError, match="decimal='comma'"):
        read(["1.234", "12.345", "987"], separator="\t")


@pytest.mark.parametrize("name", ["day", "created_at", "Datum"])
def test_day_numbers_under_other_names(read, name):
    assert read(["45296", "45376"], name).to_list() == [JAN_5, MAR_25]


def test_timestamps_of_a_web_form(read):
    moments = read(["2024/01/05 9:03:11 午前 GMT+9", "2024/01/05 1:13:00 午後 GMT-3:30"])
    assert [f"{moment:%H:%M}" for moment in moments] == ["00:03", "16:43"]


def test_a_colon_among_numbers_is_missing(read):
    assert read(["6.2 ", ": ", "5.3 "]).to_list() == [6.2, None, 5.3]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [("AA Aa aa Aa", "AA Aa aa Aa"), ("AaBb AABB aabb", "AaBb AABB aabb"), ("AA aa AA BB", "AA AA AA BB")],
)
def test_case_is_kept_in_genotypes(cells, wanted, tmp_path):
    (tmp_path / "table").write_text("n,kind\n" + "".join(f"1,{cell}\n" for cell in cells.split()))
    assert ky.read_table(tmp_path / "table")["kind"].to_list() == wanted.split()
