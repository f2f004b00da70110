import datetime
import logging
import subprocess
import sys
from decimal import Decimal

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from treadle import UsageError, load
from treadle.engine.batch import sources
from treadle.engine.data.files import load_table, notes_of
from treadle.engine.data.folders import Folder
from treadle.engine.data.tables.arrow import to_arrow, to_rows


def load_arrow(path):
    table = load_table(path)
    return table.typed(), table.notes


def saved(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def test_a_folder(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.txt", "sub/a.csv", ".DS_Store", "~$lock.docx"):
        saved(tmp_path, name, "x,y\r\n")
    assert load(tmp_path) == [{"name": "b.txt", "text": "x,y\n"}, {"name": "sub/a.csv", "text": "x,y\n"}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", "x", "use a text file"),
        ("a.dat", b"a\0b", "binary"),
        ("a.txt", "ok\ncafé".encode("latin-1"), "line 2 is not UTF-8.*--encoding"),
        ("a.parquet", "not columns", "damaged"),
        ("a.xlsx", "not a zip", "damaged"),
        ("a.json", '{"a": 1, "a": 2}', "occurs twice"),
        ("a.json", "[NaN]", "not a finite number"),
        ("a.json", "[" * 50_000 + "]" * 50_000, "nested"),
        ("a.jsonl", "{}\n{", "line 2 is not JSON"),
    ],
    ids=lambda part: str(part)[:20],
)
def test_a_bad_file_is_refused_by_name_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(UsageError, match=f"cannot read .*{name}: .*{cause}"):
        load(saved(tmp_path, name, content))


def test_json_lines_as_windows_saves_them(tmp_path):
    assert load(saved(tmp_path, "a.jsonl", '\ufeff{"a": 1}\r\n\r\n[2]')) == [{"a": 1}, [2]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("a.txt", "café\r\n", "café\n"),
        ("a.json", '"café"', "café"),
        ("a.jsonl", '"café"\n', ["café"]),
        ("a.csv", "word,n\r\ncafé,1\r\n", [{"word": "café", "n": 1}]),
    ],
)
def test_another_encoding_is_read_only_when_it_is_named(tmp_path, name, text, value, encoding):
    path = saved(tmp_path, name, text.encode(encoding))
    assert load(path, encoding=encoding) == value
    with pytest.raises(UsageError, match="--encoding"):
        load(path)


@pytest.mark.parametrize("options", [{"encoding": "latin-99"}, {"delimiter": ";;"}, {"header_row": -1}, {"header": 1}])
def test_a_wrong_option_is_refused_by_name(tmp_path, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        load(saved(tmp_path, "a.txt", "x"), **options)


def test_notes_are_logged_once_and_come_with_the_value(tmp_path, caplog):
    rows = load(saved(tmp_path, "a.csv", "k,v\na,1\nb,n/a\n"))
    note = "a.csv: the column 'v' has null for the marker 'n/a' on line 3."
    assert notes_of(rows) == [note] and caplog.record_tuples == [("treadle", logging.WARNING, note)]
    assert notes_of(list(rows)) == [] and type(load(saved(tmp_path, "b.csv", "k,v\na,1\n"))) is list


def test_a_folder_has_its_files_notes_and_reads_any_workbook(tmp_path):
    book = openpyxl.Workbook()
    for sheet, rows in ((book.active, [["k"], ["a"]]), (book.create_sheet("Other"), [["n"], [1]])):
        for row in rows:
            sheet.append(row)
    book.create_sheet("Old").append(["gone"])
    book["Old"].sheet_state = "hidden"
    (tmp_path / "sub").mkdir()
    book.save(tmp_path / "sub/a.xlsx")
    note = "sub/a.xlsx: left out the hidden sheet 'Old', which --sheet can read."
    [file] = files = load(tmp_path)
    assert file["text"] == '{"Sheet": ["k"]}\n{"Sheet": ["a"]}\n{"Other": ["n"]}\n{"Other": [1]}'
    assert notes_of(files) == [note]
    saved(tmp_path, "logo.png", "x")
    assert Folder(tmp_path).notes == [note, "logo.png: left out, as it is no text."]
    with pytest.raises(UsageError, match=r"logo\.png"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("written", "kind", "first"),
    [
        ("1||3", pa.int64(), 1),
        ("1|2.5", pa.float64(), 1.0),
        ("2024-02-29||2025-01-01", pa.date32(), datetime.date(2024, 2, 29)),
        ("2024-02-29 08:30|2025-01-01", pa.timestamp("us"), datetime.datetime(2024, 2, 29, 8, 30)),
        (
            "2024-02-29T08:00:00+01:00",
            pa.timestamp("us", "UTC"),
            datetime.datetime(2024, 2, 29, 7, tzinfo=datetime.UTC),
        ),
        ("2024-02-29T08:00:00Z|2024-02-29T08:00:00", pa.string(), "2024-02-29T08:00:00Z"),
        ("2024-02-29|" * 200 + "2023-02-29", pa.string(), "2024-02-29"),
        ("01/02/2024", pa.string(), "01/02/2024"),
        ("true|false", pa.string(), "true"),
    ],
    ids=lambda part: str(part)[:30],
)
def test_a_text_files_column_as_arrow(tmp_path, written, kind, first):
    path = saved(tmp_path, "a.csv", "k,v\n" + "".join(f"x,{cell}\n" for cell in written.split("|")))
    table, notes = load_arrow(path)
    assert (table["v"].type, table["v"][0].as_py(), notes) == (kind, first, [])
    assert load(path)[0]["v"] == (first if isinstance(first, int | float) else written.split("|")[0])


def test_a_workbook_as_arrow(tmp_path):
    book, day, noon = openpyxl.Workbook(), datetime.date(2024, 5, 1), datetime.datetime(2024, 5, 1, 12)
    for row in (["Title"], ["day", "at", "ok", "n"], [day, noon, True, 1], [day, day, False, 2]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    table, notes = load_arrow(tmp_path / "a.xlsx")
    assert table.schema.types == [pa.date32(), pa.timestamp("us"), pa.bool_(), pa.int64()]
    assert table.to_pylist()[0] == {"day": day, "at": noon, "ok": True, "n": 1} and "line 1 ('Title')" in notes[0]
    assert [row["at"] for row in load(tmp_path / "a.xlsx")] == ["2024-05-01T12:00:00", "2024-05-01"]


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=700)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.parquet", pyarrow.parquet.write_table),
        ("a.feather", pyarrow.feather.write_feather),
        ("a.arrow", write_stream),
    ],
)
def test_a_columnar_file_keeps_its_types_and_is_a_batch_source(tmp_path, name, write):
    columns = {"n": pa.array(range(2500), pa.int32()), "cost": [Decimal("1.10")] * 2500, "code": ["1"] * 2500}
    write(pa.table(columns), path := tmp_path / name)
    rows = [{"n": n, "cost": 1.1, "code": "1"} for n in range(2500)]
    assert load_arrow(path)[0].schema.types == [pa.int64(), pa.decimal128(3, 2), pa.string()] and load(path) == rows
    source = sources.from_file(path)
    assert source.columns == [*columns] and [(r.line, r.values) for r in source.rows()] == list(enumerate(rows, 1))


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([Decimal("2.00"), Decimal("0.10"), Decimal("12345678901234567.89")], None, [2, 0.1, "12345678901234567.89"]),
        ([0.1, float("nan"), float("-inf")], pa.float32(), [0.1, None, "-Infinity"]),
        ([0, 1500, None], pa.timestamp("ms"), ["1970-01-01T00:00:00", "1970-01-01T00:00:01.500", None]),
        ([0], pa.timestamp("ns", "Asia/Kolkata"), ["1970-01-01T05:30:00+05:30"]),
        ([datetime.time(8, 5)], None, ["08:05:00"]),
        ([datetime.timedelta(minutes=90)], None, ["PT1H30M"]),
        ([[{"on": datetime.date(2024, 5, 1), "x": float("nan")}]], None, [[{"on": "2024-05-01", "x": None}]]),
        ([[(1, Decimal("1.5"))]], pa.map_(pa.int8(), pa.decimal128(2, 1)), [{"1": 1.5}]),
        ([2**64 - 1], pa.uint64(), [2**64 - 1]),
        ([b"\xff"], None, ["/w=="]),
    ],
)
def test_arrow_values_as_json(values, kind, expected):
    assert repr([row["v"] for row in to_rows(pa.table({"v": pa.array(values, kind)}))]) == repr(expected)


def test_columns_of_one_name_both_stay():
    assert to_rows(pa.table([[1], [2], [3]], ["id", "id", "id_2"])) == [{"id": 1, "id_3": 2, "id_2": 3}]


FRAME = {"k": ["a", None], "x": [1.5, float("nan")], "at": [datetime.datetime(2024, 5, 1, 8), None]}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(FRAME),
        pd.DataFrame(FRAME, index=[7, 3]).astype({"k": "category"}),
        pd.DataFrame(FRAME).set_index("k"),
        pl.DataFrame(FRAME),
        pl.DataFrame(FRAME).cast({"k": pl.Categorical}),
        pa.table(FRAME),
        pa.record_batch(FRAME),
    ],
    ids=lambda frame: type(frame).__module__,
)
def test_a_frame_is_a_table_of_rows(frame):
    source = sources.from_python(frame)
    rows = [{"k": "a", "x": 1.5, "at": "2024-05-01T08:00:00"}, {"k": None, "x": None, "at": None}]
    assert source.columns == [*FRAME] and [row.values for row in source.rows()] == rows
    assert to_arrow(frame)["k"].type == pa.string() and to_arrow(frame)["x"].null_count == 1


def test_pandas_columns_that_arrow_has_no_type_for_are_text():
    frame = pd.DataFrame({0: [1, "a", None], "month": pd.period_range("2024-11", periods=3, freq="M")}, index=[*"xyz"])
    assert to_arrow(frame).to_pydict() == {
        "index": ["x", "y", "z"],
        "0": ["1", "a", None],
        "month": ["2024-11", "2024-12", "2025-01"],
    }


@pytest.mark.parametrize("column", [["a"], pd.Series(["a"]), pl.Series(["a"])], ids=lambda c: type(c).__module__)
def test_one_column_is_a_batch_of_texts_and_a_dict_is_none(column):
    assert to_arrow(column) is None and [row.values for row in sources.from_python(column).rows()] == [{"text": "a"}]
    with pytest.raises(UsageError, match="not one dict"):
        sources.from_python({"text": column})


def test_arrow_is_imported_only_for_a_table(tmp_path):
    script = (
        "import sys, treadle.engine.batch.sources as s; s.from_python([s.files.load(sys.argv[1])]); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, saved(tmp_path, "a.txt", "x")]
    assert "pyarrow" not in subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
