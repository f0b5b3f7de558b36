"""`keyaki inspect`, `fit` and `predict`, as their user meets them."""

import contextlib
import csv
import datetime as dt
import io
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import keyaki as ky
from keyaki.files import delimited, libsvm, typed, write
from keyaki.store.container import read_parts, write_parts

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
QUICK = "--set", "early_stopping=false"  # one plain booster in place of the default blend


def save(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.fixture
def shop(keyaki):
    """A German-style table in which every column matters, and a model of it."""
    rng, lines = np.random.default_rng(0), ["id;code;town;sales;day;member;score"]
    for i in range(300):
        code, town, member, sales, day = *rng.integers(2, size=3), rng.integers(1000, 9000), int(rng.integers(365))
        score = 3 * code + 2 * town + member + sales / 2000 + day / 60
        cells = [i + 1, ["007", "120"][code], ["Kyoto", "Nara"][town], f"{sales:,}".replace(",", ".")]
        cells += [f"{dt.date(2024, 1, 1) + dt.timedelta(day):%d/%m/%Y}", ["no", "yes"][member]]
        lines.append(";".join(map(str, [*cells, f"{score:.2f}".replace(".", ",")])))
    assert keyaki("fit", save("shop.csv", "\n".join(lines)), "--target", "score", *QUICK).code == 0
    return lines


def predictions(keyaki, file, *options):
    outcome = keyaki("predict", "model.keyaki", file, "--output", "-", *options)
    assert outcome.code == 0, outcome.err
    return [row["prediction"] for row in csv.DictReader(io.StringIO(outcome.out))]


def test_inspect_shows_what_was_skipped_and_each_column(keyaki):
    table = "売上表\nid,店,額,日付\n1,京都,▲5,R6.1.5\n2,\x1b[31m奈良,,R6.1.6\n3,京都,7,R6.1.7\n合計,,2,\n"
    out = keyaki("inspect", save("t.csv", table), "--encoding", "utf-8").out
    assert "3 rows × 4 columns, from comma-separated text in utf-8" in out
    assert "Skipped above the table: '売上表' (line 1)" in out
    assert "Skipped a closing total: '合計 2' (line 6)" in out
    assert "'id' only numbers the rows" in out
    assert re.search(r"額 +integer +33\.3% +-5, 7", out)
    assert re.search(r"日付 +date +0\.0% +2024-01-05", out)
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("options", "line"),
    [
        (["--target", "species"], "classification, 3 classes (inferred"),
        (["--target", "Body Mass G"], "Target 'body_mass_g': regression (inferred"),
        (["--target", "year"], "classification, 3 classes (inferred"),
        (["--target", "year", "--task", "regression"], "Target 'year': regression\n"),
        (["--target", "sex"], "Rows left out for having no target: 11\n"),
    ],
)
def test_fit_infers_the_task_unless_told(keyaki, options, line):
    assert line in keyaki("fit", PENGUINS, *options, *QUICK).out


def test_fit_scores_on_unseen_rows_beside_a_constant(keyaki):
    def scores(metric, *arguments):
        return map(float, re.search(rf"{metric} +(\S+) +± \S+ +(\S+)", keyaki("fit", *arguments).out).groups())

    of_model, of_constant = scores("accuracy", PENGUINS, "--target", "species")
    assert of_model > 0.9
    assert of_constant == pytest.approx(152 / 344, abs=0.02)
    # A model that memorises noise is perfect on its own rows, and must not seem so.
    pl.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), ["a", "b", "c"]).write_csv("noise.csv")
    settings = "--set", "early_stopping=false", "--set", "min_samples_leaf=1"
    of_model, of_constant = scores("RMSE", "noise.csv", "--target", "c", *settings)
    assert of_model > of_constant > 0.8
    assert ky.load("model.keyaki").min_samples_leaf == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_is_shown_on_a_terminal_only(keyaki):
    assert "Training" not in keyaki("fit", PENGUINS, "--target", "species", *QUICK).err
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "keyaki", "fit", PENGUINS, "--target", "species"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)
    assert re.search(rb"Training: .*\d+/", shown)


def test_predict_gives_one_row_for_each_in_order(keyaki):
    keyaki("fit", PENGUINS, "--target", "species", *QUICK)
    assert "Wrote 344 predictions" in keyaki("predict", "model.keyaki", PENGUINS).out
    written, model, table = pl.read_csv("predictions.csv"), ky.load("model.keyaki"), ky.read_table(PENGUINS)
    assert written.columns == ["prediction", "probability_Adelie", "probability_Chinstrap", "probability_Gentoo"]
    assert written["prediction"].to_list() == model.predict(table).tolist()
    np.testing.assert_array_equal(written[:, 1:].to_numpy(), model.predict_proba(table))


def test_a_model_without_probabilities_gives_only_predictions(keyaki, monkeypatch):
    monkeypatch.delattr(ky.GradientBoostingClassifier, "predict_proba")
    assert "log loss" not in keyaki("fit", PENGUINS, "--target", "species", *QUICK).out
    assert keyaki("predict", "model.keyaki", PENGUINS, "--output", "-").out.startswith("prediction\nAdelie\n")


def test_classes_come_back_as_they_were_written(keyaki):
    keyaki("fit", save("t.csv", "x,churn\n" + "1,Yes\n2,No\n" * 20 + "1, yes\n"), "--target", "churn", *QUICK)
    assert predictions(keyaki, save("new.csv", "x\n2\n1\n")) == ["No", "Yes"]


def test_one_row_alone_gives_what_it_gives_in_a_batch(keyaki, shop):
    batch = predictions(keyaki, "shop.csv")
    for row in range(25):
        alone = "\n".join(line.rpartition(";")[0] for line in (shop[0], shop[row + 1]))
        assert predictions(keyaki, save("one.csv", alone)) == [batch[row]]


def test_a_file_saved_another_way_gives_the_same_predictions(keyaki, shop):
    expected, table = predictions(keyaki, "shop.csv"), ky.read_table("shop.csv").drop("id", "score")
    table.write_parquet("typed.parquet")
    table.write_ndjson("records.jsonl")
    write.write_table([table], "book.xlsx")
    resaved = table.select(
        pl.col("member").replace_strict({True: "Y", False: "N"}).alias("Member "),
        pl.col("day").dt.strftime("%m/%d/%Y"),
        pl.col("sales").cast(float),
        pl.col("town").str.to_uppercase(),
        pl.col("code").cast(int),
    )
    save("resaved.txt", "Title\n" + resaved.write_csv(separator="\t"), "utf-16")
    table.with_columns(pl.col("day").cast(int) + 25569).write_csv("serials.csv")
    for file in "typed.parquet", "records.jsonl", "book.xlsx", "resaved.txt", "serials.csv":
        assert predictions(keyaki, file) == expected, file
    model = ky.load("model.keyaki")
    assert model.predict(ky.read_table("resaved.txt", model=model)).tolist() == [float(text) for text in expected]


def test_training_habits_do_not_settle_a_file_of_another_dialect(keyaki, shop):
    new = save("new.csv", "code,town,sales,day,member\n007,Nara,1500,02/03/2024,no\n")
    assert "--date-order dmy" in keyaki("predict", "model.keyaki", new).err
    assert len(predictions(keyaki, new, "--date-order", "mdy")) == 1


def test_a_model_saved_without_conventions_still_predicts(keyaki, shop):
    expected, parts = predictions(keyaki, "shop.csv"), read_parts("model.keyaki")
    del parts["encoder"]["conventions"]
    write_parts("model.keyaki", parts)
    assert predictions(keyaki, "shop.csv") == expected


def test_batches_change_nothing_even_if_only_the_last_shows_the_date_order(keyaki, shop, monkeypatch):
    table = ky.read_table("shop.csv").sort(pl.col("day").dt.day())
    table.write_csv("iso.csv")
    table.write_csv("us.csv", date_format="%m/%d/%Y")
    table.write_ndjson("records.jsonl")
    expected = predictions(keyaki, "iso.csv")
    for module in delimited, typed:
        monkeypatch.setattr(module, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(delimited, "END_BYTES", 300)
    assert predictions(keyaki, "us.csv") == predictions(keyaki, "records.jsonl") == expected
    keyaki("predict", "model.keyaki", "us.csv", "--output", "out.parquet", "--keep", "id")
    assert pl.read_parquet("out.parquet").rows() == list(zip(table["id"].cast(str), map(float, expected), strict=True))


def test_the_model_remembers_missing_words_and_units(keyaki):
    table = "size,y\n" + "1 kg,low\n5 kg,mid\n-999,high\nunknown,high\n" * 20
    keyaki("fit", save("t.csv", table), "--target", "y", "--missing", "-999", "--missing", "unknown", *QUICK)
    assert predictions(keyaki, save("new.csv", "size\n\n1\n-999.0\nunknown\n")) == ["high", "low", "high", "high"]
    assert "is in 'g', but 'kg' is expected" in keyaki("predict", "model.keyaki", save("g.csv", "Size\n700 g\n")).err


def test_row_numbers_and_empty_columns_are_not_needed_at_predict(keyaki):
    table = '"",Id,x,note,y\n' + "".join(f"row {i},{i},{i % 2},,{'ab'[i % 2]}\n" for i in range(40))
    out = keyaki("fit", save("t.csv", table), "--target", "y", *QUICK).out
    assert re.search("'column_1' only names the rows.*'Id' only numbers the rows.*'note' is empty", out, re.DOTALL)
    assert predictions(keyaki, save("new.csv", "x\n1\n")) == ["b"]


def test_unseen_categories_are_said(keyaki, shop):
    new = save("new.csv", "code,town,sales,day,member\n007,Nara,1,,\n007,Kobe,1,,\n")
    assert re.search("'town'.*did not see.*line 3", keyaki("predict", "model.keyaki", new).out)


def test_files_without_headers(keyaki):
    keyaki("fit", save("t.csv", "a,1.5,red\nb,2.5,blue\n" * 20), "--target", "column_1", *QUICK)
    assert predictions(keyaki, save("new.csv", "2.5,blue\n")) == ["b"]


def test_libsvm_from_fit_to_predict(keyaki, monkeypatch):
    monkeypatch.setattr(libsvm, "BLOCK_BYTES", 100)
    assert "50,000 columns" in keyaki("fit", save("train", "+1 2:1\n-1 1:1 50000:1\n" * 30), *QUICK).out
    assert predictions(keyaki, save("new", "0 2:1\n1:1 50000:1 60000:1\n" * 20)) == ["1", "-1"] * 20


AWKWARD = ["007", "=1+1", "@SUM(A1)", "-5", "+81 3", "東京", "NA", "a\x1b[2Jb", "1.50"]


@pytest.fixture
def awkward(keyaki):
    keyaki("fit", save("t.csv", "x,y\n" + "1,=cmd\n2,良い\n" * 20), "--target", "y", *QUICK)
    pl.DataFrame({"=id": AWKWARD, "x": 1}).write_csv("new.csv")
    return "predict", "model.keyaki", "new.csv", "--encoding", "utf-8", "--keep", "=id,x", "--output"


def test_csv_opens_in_excel_and_holds_no_formula(keyaki, awkward):
    keyaki(*awkward, "out.csv")
    text = Path("out.csv").read_bytes().decode()
    assert text.startswith("\ufeff'=id,x,prediction,probability_=cmd,probability_良い\n007,1,'=cmd,")
    kept = [row[0] for row in csv.reader(io.StringIO(text))][1:]
    assert kept == ["007", "'=1+1", "'@SUM(A1)", "-5", "'+81 3", *AWKWARD[5:]]


def test_standard_output_holds_only_the_table_and_no_escape(keyaki, awkward):
    out = keyaki(*awkward, "-").out
    assert len(out.splitlines()) == len(AWKWARD) + 1
    assert "a\\x1b[2Jb" in out


def test_workbook_and_parquet_keep_text_as_text(keyaki, awkward):
    keyaki(*awkward, "out.parquet")
    keyaki(*awkward, "out.XLSX")
    written = pl.read_parquet("out.parquet")
    assert written["=id"].to_list() == AWKWARD
    assert_frame_equal(ky.read_table("out.XLSX", text=["=id", "x"]), written)
    assert b"<f>" not in zipfile.ZipFile("out.XLSX").read("xl/worksheets/sheet1.xml")


def test_a_sheet_that_would_overflow_is_refused(keyaki, awkward, monkeypatch):
    monkeypatch.setattr(write, "_SHEET_ROWS", len(AWKWARD))
    assert "A sheet holds at most 8 rows" in keyaki(*awkward, "out.xlsx").err
    assert not Path("out.xlsx").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.parquet"])
def test_a_full_disk_leaves_the_old_output_whole(keyaki, shop, output):
    import resource

    predictions(keyaki, "shop.csv")  # so that nothing is left to compile and cache
    save(output, "precious")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        outcome = keyaki("predict", "model.keyaki", "shop.csv", "--output", output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.err.startswith(f"Error: {output}: File too large")
    assert Path(output).read_text() == "precious"


FILES = {
    "t.csv": "x,y,kind,same\n" + "".join(f"{i % 7},{i}.5,{'ab'[i % 2]},s\n" for i in range(40)),
    "empty.csv": "",
    "bare.csv": "x,y,kind,same\n",
    "alone.csv": "y\n1\n2\n",
    "vast.csv": "x,y\n1,2.5\n2,inf\n3,1.5\n",
    "late.csv": "x,kind,same\n" + "1,a,s\n" * 30_000 + "many,a,s\n",
    "renamed.csv": "x,kinds,same\n1,a,s\n",
    "old.csv": "precious",
}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inspect absent.csv", "absent.csv: no such file"),
        ("inspect .", ". is a folder"),
        ("inspect t.csv --date-order dm", "--date-order must be 'dmy', 'mdy' or 'ymd'"),
        ("inspect t.csv --text kinds", "t.csv: There is no column 'kinds'. Did you mean 'kind'?"),
        ("fit t.csv", "t.csv: Name the column to predict with --target"),
        ("fit t.csv --target kinds", "t.csv: There is no column 'kinds'. Did you mean 'kind'?"),
        ("fit empty.csv --target y", "empty.csv: It is empty"),
        ("fit bare.csv --target y", "bare.csv: The table is empty"),
        ("fit alone.csv --target y", "nothing but 'y'"),
        ("fit t.csv --target same", "Column 'same' has only one class, 's'"),
        ("fit vast.csv --target y", "Column 'y' has inf on line 3"),
        ("fit t.csv --target kind --task regression", "Column 'kind' holds text, such as 'a' on line 2"),
        ("fit t.csv --target y --task classification", "too many to be classes. Give --task regression"),
        ("fit t.csv --target y --model bosting", "Did you mean 'boosting'?"),
        ("fit t.csv --target y --set learningrate=1", "Did you mean 'learning_rate'?"),
        ("fit t.csv --target y --set learning_rate=-1", "--set learning_rate must be a number that is above 0"),
        ("fit t.csv --target y --set learning_rate", "NAME=VALUE"),
        ("fit t.csv --target y --output t.csv", "also an input"),
        ("fit t.csv --target y --output absent/m", "folder absent does not exist"),
        ("predict t.csv model.keyaki", "t.csv is not a keyaki model"),
        ("predict model.keyaki model.keyaki", "It is a keyaki model"),
        ("predict model.keyaki t.csv --output ./t.csv", "also an input"),
        ("predict model.keyaki t.csv --output model.keyaki", "also an input"),
        ("predict model.keyaki t.csv --output out.xls", "End --output in"),
        ("predict model.keyaki t.csv --output old.csv --keep z", "t.csv: There is no column 'z'"),
        ("predict model.keyaki bare.csv --output old.csv", "bare.csv has a header but no rows"),
        ("predict model.keyaki renamed.csv --output old.csv", "lacks the column 'kind', which the model was trained"),
        ("predict model.keyaki late.csv --output old.csv", "'x' had numbers in training, but has 'many' on line 30002"),
    ],
)
def test_bad_input_gets_one_plain_message_and_harms_no_file(keyaki, command, message):
    for name, text in FILES.items():
        save(name, text)
    keyaki("fit", "t.csv", "--target", "y", *QUICK)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = keyaki(*command.split())
    assert outcome.code == 1
    assert re.fullmatch("Error: .*\n", outcome.err)
    assert message in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_starting_imports_no_library_for_files():
    code = "import sys, keyaki.cli; print({'polars', 'chardet', 'python_calamine', 'xlsxwriter'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_model_never_takes_the_place_of_another_table(keyaki):
    outcome = keyaki("fit", PENGUINS, "--target", "species", "--output", save("test.csv", "a,b\n"), *QUICK)
    assert "End it in .keyaki" in outcome.err
    assert Path("test.csv").read_text() == "a,b\n"
