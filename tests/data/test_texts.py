"""Texts are read as written: no delimiter splits them, and no quotation mark merges rows."""

import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bm1gen import Count, Model
from bm1gen.data.table import read_readings
from bm1gen.errors import InputError
from bm1gen.model.text import Text

MODEL = Model(("ham", "spam"), (Count("prize", [0, 1], [1, 1]),), text=Text())
TEXTS = ["Win a prize; see you", "a|b", "tab\there", "one, two", " indented", "NaN", "", "text", "two\nlines", "Total"]


def read_texts(directory, content, name="in.csv"):
    (directory / name).write_text(content)
    return read_readings(directory / name, MODEL)["text"].tolist()


@pytest.mark.parametrize("texts", [TEXTS, *([text] for text in TEXTS), *([text] * 3 for text in TEXTS[:4])])
def test_single_column_is_never_split(texts, tmp_path):
    assert read_texts(tmp_path, pd.DataFrame({"text": texts}).to_csv(index=False)) == texts


@given(
    st.lists(st.text('a1 ,;|\t"\n').filter(str.strip), min_size=1), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
)
def test_written_column_round_trips(tmp_path_factory, texts, quoting):
    content = pd.DataFrame({"text": texts}).to_csv(index=False, quoting=quoting)
    assert read_texts(tmp_path_factory.getbasetemp(), content) == texts


def test_unquoted_lines_are_read(tmp_path):
    lines = ['"Hi", she said', "one, two", '"unclosed', "a;b"]
    assert read_texts(tmp_path, "\n".join(["text", *lines])) == lines


@pytest.mark.parametrize("name", ["in.tsv", "in.txt"])
@pytest.mark.parametrize("texts", [['"Hi', "plain", 'a 5"'], ['"Hi" she said', '"unclosed', "plain"]])
def test_stray_quotes_in_a_tsv_merge_no_rows(texts, name, tmp_path):
    assert read_texts(tmp_path, "label\ttext\n" + "".join(f"ham\t{text}\n" for text in texts), name) == texts


def test_a_tsv_may_still_quote_tabs_and_line_breaks(tmp_path):
    texts = ['say "hi"', "a\tb", "two\nlines"]
    assert read_texts(tmp_path, pd.DataFrame({"text": texts}).to_csv(sep="\t"), "in.tsv") == texts


@pytest.mark.parametrize(
    "content", ["# exported today\ntext\na;b\n", "sep=,\ntext\na;b\n", "Inbox\n\nid,to,text\n1,me,a;b\n"]
)
def test_comments_and_titles_above_the_header_are_skipped(content, tmp_path):
    assert read_texts(tmp_path, content) == ["a;b"]


def test_r_row_names_beside_text_column(tmp_path):
    assert read_texts(tmp_path, '"text"\n"1" "a, b"\n"2" "c"\n') == ["a, b", "c"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("label,text\nham,Hi, you\n", "in.csv", "line 2 has 3 fields"),
        ("id,text\n1,Hi, you\n2,a, b\n3,c, d\n", "in.csv", "line 2 has 3 fields"),
        ('text\n"Hi\nbye"\n', "in.tsv", "line 2 starts a quoted text that may be several rows"),
        ('text\na 5" disk\n"Hi\nbye"\n', "in.csv", "line 3 starts a quoted text"),
        ("message\nhello\ntext\nbye\n", "in.csv", "no column 'text'; line 1 has message"),
    ],
)
def test_ambiguous_file_is_rejected(content, name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path, content, name)


def test_ambiguous_quotation_mark_in_tsv_is_reported(tmp_path, caplog):
    assert read_texts(tmp_path, 'label\ttext\nx\t"win cash\nprice\t5"\n', "in.tsv") == ['"win cash', '5"']
    assert "quotation mark on line 2 is read as text" in caplog.text


@pytest.mark.parametrize("content", ["label,text\n,\n,\nx,hi\n", "label,text\nx,hi\n,\n,\n"])
def test_leading_and_trailing_empty_rows_are_reported(content, tmp_path, caplog):
    assert read_texts(tmp_path, content) == ["hi"]
    assert "skipped 2 empty rows" in caplog.text
