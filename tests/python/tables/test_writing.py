import csv
import datetime
from decimal import Decimal

import openpyxl
import pyarrow.parquet
import pytest

from d3_apple import D3Warning, RequestError
from d3_apple._tools.tables import xlsx
from d3_apple._tools.tables.cells import Formatted, guarded, plain, unguarded
from d3_apple._tools.tables.writing import table_writer

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "- late", "-1e"]


def write(path, columns, rows):
    with table_writer(path, columns) as add:
        for row in rows:
            add(row)
    return path


@pytest.mark.parametrize("text", FORMULAS)
def test_a_formula_gets_one_apostrophe(text):
    assert guarded(guarded(text)) == f"'{text}"
    assert unguarded(guarded(text)) == text


@pytest.mark.parametrize("text", ["-5", "-3.2", "-3,2", "+1e-3", "-5%", "-", "", "a=b", "'tis"])
def test_numbers_and_words_get_none(text):
    assert guarded(text) == unguarded(text) == text


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.TSV", "\t")])
def test_csv(tmp_path, name, delimiter):
    path = write(tmp_path / name, ["=a", "b"], [["=1", -0.5], ['x,\t"\ny', None]])
    with path.open(newline="") as file:
        rows = list(csv.reader(file, delimiter=delimiter))
    assert rows == [["'=a", "b"], ["'=1", "-0.5"], ['x,\t"\ny', ""]]


def test_xlsx_keeps_text_as_text_and_what_it_cannot_hold_too(tmp_path):
    texts = [*FORMULAS, "007", "{=A1}", "http://a.example", "<r>a & b</r>"]
    day, zoned = datetime.datetime(2026, 1, 2), datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)
    cells = [*texts, 2.5, True, day, Formatted(42, "00000"), 10**17 + 1, Decimal("1.5"), zoned]
    path = write(tmp_path / "a.xlsx", ["=a"], [[cell] for cell in cells])
    found = openpyxl.load_workbook(path).active["A"]
    others = [2.5, True, day, 42, "100000000000000001", 1.5, "2026-01-02 00:00:00+00:00"]
    assert [cell.value for cell in found] == ["=a", *texts, *others]
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in found)
    assert found[-4].number_format == "00000"


def test_xlsx_says_what_it_cannot_hold(tmp_path, monkeypatch):
    with pytest.warns(D3Warning, match="32,767"):
        before = write(tmp_path / "a.xlsx", ["a"], [["x" * 40_000]]).read_bytes()
    monkeypatch.setattr(xlsx, "MOST_ROWS", 2)
    with pytest.raises(RequestError, match="2 rows at most"):
        write(tmp_path / "a.xlsx", ["a"], [[1], [2]])
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_parquet_types_come_from_every_row(tmp_path):
    rows = [*[[None, 1, 1, 1]] * 9000, [0.5, 1.5, "a", 2]]
    table = pyarrow.parquet.read_table(write(tmp_path / "a.parquet", list("abcd"), rows))
    assert list(map(str, table.schema.types)) == ["double", "double", "string", "int64"]
    assert table.to_pylist()[-2:] == [
        {"a": None, "b": 1, "c": "1", "d": 1},
        {"a": 0.5, "b": 1.5, "c": "a", "d": 2},
    ]
    assert pyarrow.parquet.read_table(write(tmp_path / "b.pq", ["a"], [])).column_names == ["a"]


@pytest.mark.parametrize(
    ("pattern", "shown"), [("00000", "00142"), (r"00\-00", "01-42"), ("00", "142"), ("0.00", 142)]
)
def test_padding_is_part_of_a_code(pattern, shown):
    assert plain(Formatted(142, pattern)) == shown
