"""Each variant of a data file gives the clean file's readings, or an error that names the cause."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bm1gen import Categories, Gaussian, Model, Table
from bm1gen.data.sheet import read_sheet
from bm1gen.data.table import read_readings
from bm1gen.errors import InputError


def make_numeric_sensor(name):
    return Gaussian(name, [0, 1], [1])


def make_categorical_sensor(name, *names):
    return Table(name, np.ones((2, len(names))), scale=Categories(names))


MODEL = Model(
    ("a", "b"),
    (make_numeric_sensor("länge cm"), make_numeric_sensor("mass"), make_categorical_sensor("colour", "red", "grün")),
)
CLEAN = "länge cm,mass,colour\n1.5,1200.25,red\n-2.25,3,grün\n4,0.5,red\n"
ROWS = CLEAN.split("\n", 1)[1]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, model=MODEL):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return {name: column.tolist() for name, column in read_readings(path, model).items()}

    return read


def test_numbered_categories_take_a_decimal_comma(read):
    model = Model(("a", "b"), (make_numeric_sensor("mass"), make_categorical_sensor("doors", 1, 2.5, 3, 1000)))
    assert read("mass;doors\n1,5;3,0\n2;2,50\n2;4,0\n", model)["doors"] == [3, 2.5, "4,0"]
    with pytest.raises(InputError, match="'1,000' could be the category 1 or 1000"):
        read("mass;doors\n2;1,000\n", model)


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "spaces": ROWS.replace(",", "  "),
    "spaces after commas": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "decimal commas, no header": EUROPEAN.split("\n", 1)[1],
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "minus sign": CLEAN.replace("-", "−"),
    "title": "Run 7, east wing\n\n" + CLEAN,
    "padded title": "Run 7,,\n,,\n" + CLEAN,
    "title, no header": "Run 7\n" + ROWS,
    "separator line": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("red\n", "red\n\n  \n,,\n"),
    "no header": ROWS,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": "länge cm,mass,colour\n" + ROWS.replace("\n", ",\n"),
    "trailing separator, no header": ROWS.replace("\n", ",\n"),
    "R": '"länge.cm","mass","colour"\n"7",1.5,1200.25,"red"\n"8",-2.25,3,"grün"\n"9",4,0.5,"red"\n',
    "R, trailing separator": "länge cm,mass,colour,\n7,1.5,1200.25,red,\n8,-2.25,3,grün,\n9,4,0.5,red,\n",
    "pandas index": ",länge cm,mass,colour\n0,1.5,1200.25,red\n1,-2.25,3,grün\n2,4,0.5,red\n",
    "other spellings": " LANGE_CM ,Mass,COLOUR\n" + ROWS.replace("red", "Red").replace("ü", "u\u0308"),
    "reordered, extra": 'colour,note,mass,länge cm\nred,"a,\nb",1200.25,1.5\ngrün,,3,-2.25\nred,c;d,.5,4e0\n',
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_variant_matches_clean_file(read, content):
    expected = {"länge cm": [1.5, -2.25, 4], "mass": [1200.25, 3, 0.5], "colour": ["red", "grün", "red"]}
    assert read(content) == expected


INVALID_FILES = [
    ("", "empty"),
    ("länge cm,mass,colour\n", "no rows"),
    (CLEAN.encode("latin-1"), "line 1 is not UTF-8; save it"),
    (CLEAN.encode("utf-16-le"), "UTF-8"),
    (CLEAN.replace("mass", "weight"), "no column 'mass'; line 1 has"),
    ("p,q,r\n" + ROWS, "no column 'länge cm'"),
    ("Title\n\n" + CLEAN.replace(",3,", ",about 3,"), "line 5, column 'mass': 'about 3' is not"),
    (CLEAN.replace(",3,", ",inf,"), "line 3, column 'mass': 'inf'"),
    (CLEAN.replace(",3,", ",1_0,"), "line 3, column 'mass': '1_0'"),
    (ROWS.replace("1.5", "1.5x"), "line 1, column 'länge cm': '1.5x'"),
    (CLEAN.replace(",3,", ","), "line 3 has 2 fields"),
    (CLEAN.replace(",3,", ",3,5,"), "line 3 has 4 fields"),
    (CLEAN + ROWS * 100 + "1,2,3,red\n", "line 305 has 4 fields"),
    (CLEAN + ROWS * 100 + "1,2", "line 305 has 2 fields"),
    ("1.5,2\n" + ROWS, "line 1"),
    (CLEAN.replace("grün", '"grün'), "line 3: a quotation mark"),
    (CLEAN.replace(",red", ',"red'), "line 2: a quotation mark"),
    (EUROPEAN.replace("0,5", "0.5"), "line 4, column 'mass': '0.5' has another decimal mark"),
    ("länge cm;mass;colour\n1,5;1.200;red\n", "'1.200' may hold a decimal mark or a thousands"),
    ("länge cm;mass;colour\n1;1.200;red\n2;980;red\n", "'1.200' may hold"),
    ('länge cm,mass,colour\n1,"1,200",red\n', "'1,200' may hold"),
    ("mass,länge cm,mass,colour\n1,2,3,red\n", "columns 1, 3 are all named 'mass'"),
    ("länge cm,mass,colour\n1,5,6,\n2,7,8,\n3,9,9,\n", "one of the two has no heading"),
    ("länge cm,mass,colour\n7,5,6,red\n2,25,8,red\n", "line 2 has 4 fields"),
    ("länge cm,mass,colour\n1,5,2,red\n3,5,4,red\n4,5,7,red\n", "line 2 has 4 fields"),
    ("länge cm\tmass\tcolour\n1,5\t1.200\tred\n", "column 'mass': '1.200' may hold"),
    ("länge cm,mass,colour\n-,-,\n" + ROWS, "line 2.*looks like a unit"),
    ("länge cm,mass,colour\ncm,g,\n" + ROWS, "line 2.*'cm' is not"),
    ("länge cm,mass,colour\nbig,1,5,red\n", "line 2 has 4 fields"),
    (CLEAN * 2, "line 5.*repeats the header"),
    ("1,2,3,4\n5,6,7,8\n", "the file has 4 columns"),
    ("colour,mass,länge cm\nred,1,2\nTotal,1,2\n", "line 3.*row of totals"),
]


@pytest.mark.parametrize(("content", "message"), INVALID_FILES, ids=[message for _, message in INVALID_FILES])
def test_error_names_file_and_cause(read, content, message):
    with pytest.raises(InputError, match=f"data.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize("word", ["", "NA", "n/a", "NaN", "null", "None", "?", "-", "#N/A"])
def test_missing_values(read, word):
    columns = read(CLEAN + f"7,{word},{word}\n")
    assert np.isnan(columns["mass"][3]) and columns["colour"][3] is None and columns["länge cm"][3] == 7


def test_model_category_is_never_missing(read):
    model = Model(
        ("a", "b"), (make_categorical_sensor("region", "NA", "EU"), make_categorical_sensor("pain", "none", "mild"))
    )
    assert read("region,pain\nNA,none\nnone,NA\nAS,None\n", model) == {
        "region": ["NA", None, "AS"],
        "pain": ["none", None, "none"],
    }


def test_headerless_file_with_unused_columns(read):
    model = Model(("a", "b"), (make_categorical_sensor("column2", 0, 1),), inputs=("column1", "column2", "column3"))
    assert read("ant,0,a\nbee,1,b\n", model) == read("0\n1\n", model) == {"column2": [0, 1]}


def test_reading_equal_to_sensor_name_is_not_header(read):
    model = Model(("a", "b"), (make_categorical_sensor("rain", "rain", "dry"),))
    assert read("dry\nrain\ndry\n", model) == {"rain": ["dry", "rain", "dry"]}


def test_one_column(read):
    model = Model(("a", "b"), (make_numeric_sensor("x"),))
    assert read('"x"\n"1",5\n"2",7\n', model) == read(",x\n0,5\n1,7\n", model) == {"x": [5, 7]}
    assert read("x\n1,5\n2,7\n", model) == {"x": [1.5, 2.7]}
    words = Model(("a", "b"), (make_categorical_sensor("wind speed", "very low", "very high"),))
    assert read("wind speed\nvery low\nvery high\n", words) == {"wind speed": ["very low", "very high"]}


def test_model_without_names_reads_by_position(read):
    model = Model(("a", "b"), (make_numeric_sensor("x0"), make_numeric_sensor("x1"), make_numeric_sensor("x2")))
    assert read("p,q,r\n1,2,3\n", model) == {"x0": [1], "x1": [2], "x2": [3]}
    with pytest.raises(InputError, match="column numbers or readings"):
        read("0,1,2\n1,2,3\n", model)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("size,kind\n1,a\n2,b\n", ["size", "kind"]),
        ("1,a\n2,b\n", ["column1", "column2"]),
        ("cap,kind\nx,a\nx,b\n", ["cap", "kind"]),
        ("x,a\ny,a\nx,b\n", ["column1", "column2"]),
        ("Title\n\np,q,r\n1,2,a\n", ["p", "q", "r"]),
    ],
)
def test_header_is_detected_without_model(tmp_path, content, names):
    (tmp_path / "data.csv").write_text(content)
    assert read_sheet(tmp_path / "data.csv").names == names


@settings(max_examples=60, deadline=None)
@given(
    rows=st.lists(
        st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2, st.text('ab ,;\t"\n|')), min_size=1
    ),
    delimiter=st.sampled_from(",\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_writer_output_round_trips(tmp_path_factory, rows, delimiter, quoting):
    path = tmp_path_factory.mktemp("written") / "data.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("p", "q", "note"), *rows])
    columns = read_readings(path, Model(("a", "b"), (make_numeric_sensor("p"), make_numeric_sensor("q"))))
    assert list(zip(columns["p"], columns["q"], strict=True)) == [row[:2] for row in rows]


def test_mostly_missing_first_row_is_not_title(read):
    assert read(",,red\n" + ROWS)["colour"] == ["red", "red", "grün", "red"]
    model = Model(("a", "b"), MODEL.sensors[::-1])
    assert read("grün,,\nred,1,2\n", model)["colour"] == ["grün", "red"]


def test_single_column_keeps_missing_values(read):
    np.testing.assert_array_equal(
        read('x\n1\n""\n\n3\n', Model(("a", "b"), (make_numeric_sensor("x"),)))["x"], [1, np.nan, 3]
    )


@settings(max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.sampled_from([*',;\t"\n |-', "", "NA"]), st.integers(0, 9))))
def test_corrupted_file_is_read_or_raises_input_error(tmp_path_factory, edits):
    text, path = CLEAN, tmp_path_factory.getbasetemp() / "damaged.csv"
    for position, insert, cut in edits[:4]:
        text = text[:position] + insert + text[position + cut :]
    path.write_text(text, encoding="utf-8")
    try:
        assert len({len(column) for column in read_readings(path, MODEL).values()}) == 1
    except InputError as error:
        assert str(error).startswith(str(path))
