"""Gzip, Excel and ARFF files give the table that they hold, and other formats a message that names them."""

import gzip
import pickle
import re
import zipfile

import joblib
import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font
from support import run_cli, run_cli_json

import bm1gen
from bm1gen.data.columns import read_training_data
from bm1gen.data.sheet import read_sheet
from bm1gen.data.table import read_readings
from bm1gen.errors import InputError, LimitError
from bm1gen.limits import LIMITS

ROWS = [[58.125, "none", "good"], [61, "a, b", "good"], [None, "tröpfelt", "worn"], [1.234, None, "worn"]]
HEADER = ["heat now", "leak", "state"]
CSV = 'heat now,leak,state\n58.125,none,good\n61,"a, b",good\n,tröpfelt,worn\n1.234,,worn\n'
ARFF = """% Pumps; one a line
@RELATION pumps

@ATTRIBUTE 'heat now'\tINTEGER
@attribute leak{none, 'a, b', tröpfelt}
@attribute state {good, worn}

@data
58.125, none, good
% a comment
61,'a, b',good
?,tröpfelt,worn
{0 1.234, 1 ?, 2 worn}
"""
LEAK = bm1gen.Table("leak", np.ones((2, 3)), scale=bm1gen.Categories(("none", "a, b", "tröpfelt")))
MODEL = bm1gen.Model(("good", "worn"), (bm1gen.Gaussian("heat now", [60, 75], 5), LEAK))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def assert_matches_table(path):
    readings = read_readings(path, MODEL)
    np.testing.assert_array_equal(readings["heat now"], [58.125, 61, np.nan, 1.234])
    assert readings["leak"].tolist() == ["none", "a, b", "tröpfelt", None]
    assert list(read_training_data(path, "state").labels) == ["good", "good", "worn", "worn"]


@pytest.mark.parametrize(("name", "text"), [("a.CSV.GZ", CSV), ("a.arff", ARFF), ("a.arff.gz", ARFF)])
def test_text_formats(name, text, tmp_path):
    content = text.replace("\n", "\r\n").encode("utf-8-sig")
    (tmp_path / name).write_bytes(gzip.compress(content) if name.lower().endswith("gz") else content)
    assert_matches_table(name)


def test_arff_declares_its_categories_and_dates(tmp_path):
    declared = '@relation r\n@attribute day date "yyyy-MM-dd"\n@attribute gear {10,20,35}\n@attribute y {a,b}\n@data\n'
    (tmp_path / "a.arff").write_text(declared + "2020-01-01,10,a\n2020-01-02,35,b\n2020-01-03,10,a\n")
    fitted = run_cli_json("fit", "a.arff", "--target", "last", "-o", "m.toml")
    assert (fitted["categorical"], fitted["left_out"]) == (["gear"], {"day": "a timestamp"})
    (tmp_path / "a.arff").write_text(declared + "2020-01-01,10,a\n2020-01-02,11,b\n")
    assert "line 7" in run_cli("fit", "a.arff", "--target", "y", "-o", "m.toml", ok=False).stderr


def test_workbook_with_cover_sheet_title_and_distant_styled_cell():
    book = write_workbook(cover=[["Pump survey"]], pumps=[["Week 3"], [], *([None, *row] for row in [HEADER, *ROWS])])
    book["pumps"]["XFD1048576"].font = Font(bold=True)
    book["pumps"].merge_cells("D4:D5")
    book.save("a.xlsx")
    assert_matches_table("a.xlsx")


def test_column_description_sheet_is_skipped():
    write_workbook(legend=[[name, "description"] for name in HEADER], pumps=[HEADER, *ROWS]).save("a.xlsx")
    assert read_readings("a.xlsx", MODEL)["heat now"][0] == 58.125


def test_ambiguous_sheets_are_rejected_unless_hidden():
    book = write_workbook(old=[HEADER, [1, "none", "good"]], new=[HEADER, *ROWS])
    book.save("a.xlsx")
    with pytest.raises(InputError, match="'old', 'new'"):
        read_readings("a.xlsx", MODEL)
    book["old"].sheet_state = "hidden"
    book.save("a.xlsx")
    assert_matches_table("a.xlsx")


@pytest.mark.parametrize(("cell", "message"), [("=1+2", "A6 has a formula"), ("#DIV/0!", "line 6.*#DIV/0!")])
def test_cell_without_value_is_not_read_as_missing(cell, message):
    write_workbook(pumps=[HEADER, *ROWS, [cell, "none", "good"]]).save("a.xlsx")
    with pytest.raises(InputError, match=message):
        read_readings("a.xlsx", MODEL)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(CSV.encode())[:-9], "not a whole gzip"),
        ("a.csv.gz", gzip.compress(CSV.encode("latin-1")), "line 4 is not UTF-8"),
        ("a.xlsx", CSV.encode(), "not an .xlsx workbook"),
        ("a.arff", CSV.encode(), "cannot be read as ARFF"),
        ("a.xls", b"", "save the table as"),
    ],
    ids=["cut short", "latin-1", "xlsx", "arff", "xls"],
)
def test_content_that_mismatches_suffix(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_readings(name, MODEL)


def test_decompression_stops_at_limit(tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes unpacked from a .gz file", 20)
    monkeypatch.setitem(LIMITS, "bytes unpacked from a workbook", 20)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    write_workbook(pumps=[HEADER, *ROWS]).save("a.xlsx")
    for name in ("a.csv.gz", "a.xlsx"):
        with pytest.raises(LimitError, match="limit of 20"):
            read_readings(name, MODEL)


def test_pickle_and_pmml_errors_suggest_import_method(tmp_path):
    joblib.dump([1], "a.joblib", compress=3)
    (tmp_path / "a.sav").write_bytes(pickle.dumps([1]))
    (tmp_path / "a.xml").write_text('<?xml version="1.0"?>\n<!-- exported -->\n<PMML version="4.4"></PMML>')
    for name, kind in [("a.joblib", "joblib file"), ("a.sav", "a pickle"), ("a.xml", "a PMML file")]:
        for command in (["simulate", name], ["fit", name, "--target", "y", "-o", "m.toml"]):
            message = run_cli(*command, ok=False).stderr
            assert kind in message and "from_sklearn" in message


@pytest.mark.parametrize("note", [";\n;a", "|\n|\n|", "\t\n\t", 'a"";\n;'])
def test_quoted_separator_does_not_split(note, tmp_path):
    (tmp_path / "a.csv").write_text(f'p,q,note\n1.5,2.5,"{note}"\n')
    assert read_sheet("a.csv").names == ["p", "q", "note"]


def test_alphanumeric_codes_are_identifiers_but_typo_is_rejected(tmp_path):
    table = "lot,heat,state\n904,58,good\n{},61,good\n377,74,worn\n5120,79,worn\n"
    (tmp_path / "a.csv").write_text(table.format("QB-12"))
    assert read_training_data("a.csv", "state").left_out == {"lot": "an identifier"}
    for typo in ("6O", "58 kg", "about 60"):
        (tmp_path / "a.csv").write_text(table.format(typo))
        with pytest.raises(InputError, match=f"line 3.*{typo}"):
            read_training_data("a.csv", "state")


def test_spreadsheet_serial_dates_are_timestamps(tmp_path):
    (tmp_path / "a.csv").write_text("day,rpm,y\n45360,45360,a\n45352,45352,a\n45371,45371,b\n")
    assert read_training_data("a.csv", "y").left_out == {"day": "a timestamp"}


def test_numbers_are_parsed_at_full_precision(tmp_path):
    values = np.random.default_rng(0).normal(size=300) * np.logspace(-12, 12, 300)
    (tmp_path / "a.csv").write_text("heat now,leak\n" + "".join(f"{value!r},none\n" for value in values.tolist()))
    np.testing.assert_array_equal(read_readings("a.csv", MODEL)["heat now"], values)


def test_sheet_selects_a_sheet_for_every_command(tmp_path):
    book = write_workbook(old=[HEADER, [1, "none", "good"]], new=[HEADER, *ROWS])
    book.save("a.xlsx")
    assert "give --sheet" in run_cli("fit", "a.xlsx", "--target", "state", "-o", "m.toml", ok=False).stderr
    assert run_cli_json("fit", "a.xlsx", "--target", "state", "--sheet", "new", "-o", "m.toml")["rows"] == 4
    assert run_cli_json("simulate", "m.toml", "a.xlsx", "--engine", "log", "--sheet", "old")["observations"] == 1
    assert (
        "did you mean 'new'"
        in run_cli("simulate", "m.toml", "--check-on", "a.xlsx", "--sheet", "neww", ok=False).stderr
    )
    (tmp_path / "a.csv").write_text(CSV)
    assert "--sheet names a sheet" in run_cli("simulate", "m.toml", "a.csv", "--sheet", "new", ok=False).stderr


def write_formula_workbook(calculation_attributes):
    """Write a.xlsx, whose formula has the stored result 0."""
    write_workbook(pumps=[HEADER, ["=1-1", "none", "good"]]).save("source.xlsx")
    with zipfile.ZipFile("source.xlsx") as source, zipfile.ZipFile("a.xlsx", "w") as target:
        for name in source.namelist():
            xml = re.sub(r"</f><v ?/>|</f><v></v>", "</f><v>0</v>", source.read(name).decode())
            target.writestr(name, xml.replace('fullCalcOnLoad="1"', calculation_attributes))


@pytest.mark.parametrize("attributes", ['fullCalcOnLoad="1"', 'fullCalcOnLoad="true"', 'calcCompleted="0"'])
def test_placeholder_formula_result_is_rejected(attributes):
    write_formula_workbook(attributes)
    with pytest.raises(InputError, match="A2 has a formula that was never calculated"):
        read_readings("a.xlsx", MODEL)


@pytest.mark.parametrize("attributes", ["", 'fullCalcOnLoad="0"'])
def test_calculated_formula_result_is_read(attributes):
    write_formula_workbook(attributes)
    assert read_readings("a.xlsx", MODEL)["heat now"].tolist() == [0]


def test_in_arff_only_a_question_mark_is_missing_and_values_are_distinct(tmp_path):
    header = (
        "@relation r\n@attribute zone {NA,null,Red,red}\n@attribute code {1,1.0}\n@attribute y {none,total}\n@data\n"
    )
    (tmp_path / "a.arff").write_text(header + "NA,1,none\nnull,1.0,none\nRed,1,none\nred,1,none\n?,?,?\nNA,1,total\n")
    features = read_training_data("a.arff", "y").features
    assert pd.Series(features["zone"]).cat.add_categories("-").fillna("-").tolist() == "NA null Red red - NA".split()
    assert features["code"].categories.tolist() == ["1", "1.0"]
    model = bm1gen.Model((0, 1), [bm1gen.Table("zone", np.ones((2, 2)), scale=bm1gen.Categories(("Red", "red")))])
    assert read_readings("a.arff", model)["zone"].tolist() == ["NA", "null", "Red", "red", None, "NA"]


def test_arff_takes_tabs_and_trailing_comments(tmp_path):
    text = ARFF.replace("58.125, none, good", "58.125\tnone\t good % it's worn?").replace("61,", "61,\t")
    text = text.replace("worn}\n", "worn} % {9}\n").replace("@data", "@data\t% rows").replace("N pumps", "N\tpumps")
    (tmp_path / "a.arff").write_text(text.replace("{0 1.234", "{0\t1.234"))
    assert_matches_table("a.arff")


def test_fit_applies_arff_instance_weights(tmp_path):
    header = "@relation r\n@attribute x numeric\n@attribute c {u,'5%'}\n@attribute y {a,b}\n@data\n"
    rows = "1.5,u,a,{3}\n5.5,'5%',a\n{0 2.5, 2 b}, {2}\n8.5\t'5%'\tb\t{2}\n99,u,b,{0}\n"
    (tmp_path / "a.arff").write_text(header + rows.replace("{2}\n99", "{2.0}\n7,?,?,{5}\n99") + "5.5,?,b,{8}\n")
    run_cli("fit", "a.arff", "--target", "y", "-o", "m.toml")
    model = bm1gen.load("m.toml")
    np.testing.assert_allclose(model.prior, [4 / 16, 12 / 16])
    np.testing.assert_allclose([model.sensors[0].mean, model.sensors[0].sigma], [[2.5, 5.5], [3**0.5] * 2], rtol=1e-5)
    np.testing.assert_allclose(model.sensors[1].likelihood, [[2 / 6, 4 / 6], [3 / 6, 3 / 6]], rtol=1e-5)
