import csv
import datetime
import io
import random
import re

import openpyxl
import pytest

from treadle import UsageError, load
from treadle.engine.batch import sources
from treadle.engine.data.files import notes_of
from treadle.engine.data.options import ReadOptions
from treadle.engine.data.tables import delimited


@pytest.fixture(params=["whole", "in blocks"])
def read(request, tmp_path, monkeypatch):
    """Loads a text as a file, whole or in the smallest blocks, and checks that a batch gets the same from it."""
    if request.param == "in blocks":
        monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)

    def read(text, name="a.csv", **options):
        (path := tmp_path / name).write_bytes(text.encode())
        rows, source = load(path, **options), sources.from_file(path, ReadOptions(**options))
        assert [row.values for row in source.rows()] == rows and source.notes == notes_of(rows)
        return rows

    return read


def cells(rows):
    return [list(row.values()) for row in rows]


def check_notes(rows, note):
    """The notes match the pattern, and there are none if there is no pattern."""
    assert re.search(note, " ".join(notes_of(rows))) if note else notes_of(rows) == []


ROWS = [{"id": "007", "unit price": 1234.5, "café": "a, b"}, {"id": "012", "unit price": None, "café": "c"}]
HEADER, BODY = "id,unit price,café\n", '007,1234.5,"a, b"\n012,,c\n'
SAVED = {
    "clean.csv": (HEADER + BODY, None),
    "windows.CSV": ('\ufeffid,unit price,café\r\n007,1234.5,"a, b"\r\n\r\n012,,c\r\n,,\r\n', None),
    "old-mac.csv": ('id,unit price,café\r007,1234.5,"a, b"\r012,,c', None),
    "german.csv": ("id;unit price;café\n007;1.234,5;a, b\n012;;c\n", None),
    "declared.csv": ("sep=;\nid;unit price;café\n007;1234,5;a, b\n012;;c\n", None),
    "typed.csv": ('id, unit price , café,\n007, 1234.5, "a, b",\n012, , c\n', None),
    "tabs.tsv": ("id\tunit price\tcafé\n007\t1234.5\ta, b\n012\t\tc\n", None),
    "pipes.csv": ("id|unit price|café\n007|1 234.5|a, b\n012||c\n", None),
    "fenced.csv": (f"```csv\n{HEADER}{BODY}```\n", None),
    "titled.csv": (f"Prices,,\nMay 2024\n\n{HEADER}{BODY}", r"lines 1 and 2 \('Prices / May 2024'\), above the header"),
    "title-with-comma.csv": (f"Prices, May\n\n{HEADER}{BODY}", "line 1 .*above the header"),
    "details.csv": (f"Exported by:,Ann,\nOn:,2024-05-01,\n{HEADER}{BODY}", "lines 1 and 2 .*above the header"),
    "groups.csv": (f"Key,Details,\n{HEADER}{BODY}", "line 1 .*above the header"),
    "source.csv": (f"{HEADER}{BODY}Source: the shop, 2024\n", r"line 4 \('Source: the shop, 2024'\), as notes"),
    "footer.csv": (f"{HEADER}{BODY},,\nPrices may change,,\nAsk us,,\n", "lines 5 and 6 .*as notes"),
    "joined.csv": (f'{HEADER}007,1234.5,"a, b"\n\ufeff{HEADER}012,,c\n', "line 3, where the header is repeated"),
    "marker.csv": (f'{HEADER}007,"1,234.5","a, b"\n012,#DIV/0!,c\n', "null for the marker '#DIV/0!' on line 3"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it(read, name):
    text, note = SAVED[name]
    rows = read(text, name)
    assert rows == ROWS
    check_notes(rows, note)


@pytest.mark.parametrize(
    ("text", "names", "expected", "note"),
    [
        (",v\n0,a\n1,b\n", ["column1", "v"], [[0, "a"], [1, "b"]], None),
        ("name,\nAnn,1\nBo,2\n", ["name", "column2"], [["Ann", 1], ["Bo", 2]], None),
        ("say,\nhi,\nbuy,ad\nyo,\n", ["say", "column2"], [["hi", None], ["buy", "ad"], ["yo", None]], None),
        ("a,b,,\nx,1,2,3\ny,4,5,6\n", ["a", "b", "column3", "column4"], [["x", 1, 2, 3], ["y", 4, 5, 6]], None),
        ("land,2023,2024\nPeru,5,6\nChad,7,8\n", ["land", "2023", "2024"], [["Peru", 5, 6], ["Chad", 7, 8]], None),
        ("0,1,2\n5,3,9\n4,4,1\n", ["0", "1", "2"], [[5, 3, 9], [4, 4, 1]], None),
        ("Our staff,,\nname,city,job\nAnn,Oslo,cook\n", ["name", "city", "job"], [["Ann", "Oslo", "cook"]], "staff"),
        ("Our staff\nname,city\nAnn,Oslo\n", ["name", "city"], [["Ann", "Oslo"]], "staff"),
        (",In,,Out,\nk,a,b,a,b\nx,1,2,3,4\n", ["k", "In a", "In b", "Out a", "Out b"], [["x", 1, 2, 3, 4]], "joined"),
        ("k;cost, net\na;1,5\nb;2,5\n", ["k", "cost, net"], [["a", 1.5], ["b", 2.5]], None),
        ("k,tags\na,x;y;z\nb,u;v;w\n", ["k", "tags"], [["a", "x;y;z"], ["b", "u;v;w"]], None),
        ("rate\n4,75\n10,5\n", ["rate"], [[4.75], [10.5]], "one column"),
        ("say\nFine\nSlow, loud\nOK\n", ["say"], [["Fine"], ["Slow, loud"], ["OK"]], "one column"),
        ("say\nOK\nSlow, loud\n", ["say"], [["OK"], ["Slow, loud"]], "one column"),
        ("say\nSlow, loud\nBig, red, old\n", ["say"], [["Slow, loud"], ["Big, red, old"]], "one column"),
        ('say\n"Slow, loud"\nsay\n', ["say"], [["Slow, loud"], ["say"]], None),
        ("# From: the shop\nsay\nFine\n", ["say"], [["Fine"]], "line 1 .*above the header"),
        ("Rates\n\nrate\n1\n2\n", ["rate"], [[1], [2]], "line 1 .*above the header"),
        ("rate\n\n1\n2\n", ["rate"], [[1], [2]], None),
        ('k,by,n\na,",1\nb,",2\n', ["k", "by", "n"], [["a", ",1\nb,", 2]], "line 2 goes on over lines"),
        ('k,say\na,"Hi, you\nBye"\n', ["k", "say"], [["a", "Hi, you\nBye"]], None),
        ("say,n\nhi,1\nNote to self\n", ["say", "n"], [["hi", 1], ["Note to self", None]], "missing.*line 3"),
        ("say,n\nhi,\nyo,1\nNote: call,\n", ["say", "n"], [["hi", None], ["yo", 1], ["Note: call", None]], None),
    ],
)
def test_the_header_is_found_and_no_row_is_taken_for_a_title_or_a_note(read, text, names, expected, note):
    rows = read(text)
    assert rows == [dict(zip(names, row, strict=True)) for row in expected]
    check_notes(rows, note)


def test_an_untitled_column_that_is_first_filled_far_down(read):
    rows = read("say,\n" + "hello there,\n" * 40 + "buy now,ad\n" * 300)
    assert len(rows) == 340 and rows[-1] == {"say": "buy now", "column2": "ad"}


@pytest.mark.parametrize(
    ("text", "refusal", "options", "expected"),
    [
        ("Ann,31\nBo,45\n", "line 1 .*--header-row 0", {"header_row": 0}, [["Ann", 31], ["Bo", 45]]),
        ("a,ad\nb,ad\nc,ad\n", "line 1 .*--header-row 0", {"header_row": 0}, [[k, "ad"] for k in "abc"]),
        ("7\n8\n", "line 1 .*--header-row 0", {"header_row": 0}, [[7], [8]]),
        ("Staff,\nname,city\nAnn,Oslo\n", "line 1 .* line 2 .*--header-row", {"header_row": 2}, [["Ann", "Oslo"]]),
        ("name\nLee, Ann\nWu, Bo\n", "line 1 .*--header-row", {"header_row": 1}, [["Lee, Ann"], ["Wu, Bo"]]),
        ("Views\n\nsay\nFine\n", "line 1 .* line 3 .*--header-row", {"header_row": 3}, [["Fine"]]),
        ("By,Ann\n\nk,v\na,1\nb,2\n", "line 1 .* line 3 .*--header-row", {"header_row": 3}, [["a", 1], ["b", 2]]),
        ("In,Out\nx,y\n1,2\n3,4\n", "line 2 .*--header-row", {"header_row": 2}, [[1, 2], [3, 4]]),
        ("say,,\nhi,a,b\nyo,c,d\n", "--header-row", {"header_row": 1}, [["hi", "a", "b"], ["yo", "c", "d"]]),
        ("tags\nred,big\nold,wet\n", "--header-row", {"header_row": 1}, [["red,big"], ["old,wet"]]),
        ("Sales, May, EU\nk,v\na,1\nb,2\n", "line 2 .*--header-row", {"header_row": 2}, [["a", 1], ["b", 2]]),
        ("a,b;c\nx,y;z\n", "line 1 .*--delimiter", {"delimiter": ";"}, [["x,y", "z"]]),
        ("k,v\n,kg\na,9\n", "line 2 seems to hold the columns' units", {"header_row": 1}, [[None, "kg"], ["a", "9"]]),
        ("k;v\nx;1.234\n", "line 2, column 'v': 1.234 could be.*--decimal", {"decimal": ","}, [["x", 1234]]),
        ('k,v\nx,"2,750"\n', "line 2, column 'v'.*--decimal", {"decimal": ","}, [["x", 2.75]]),
        ("a;b;c\n1,5;2.5;1.500\n", "line 2, column 'c'", {"decimal": "."}, [["1,5", 2.5, 1.5]]),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_option_that_settles_it(read, text, refusal, options, expected):
    with pytest.raises(UsageError, match=refusal):
        read(text)
    assert cells(read(text, **options)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n1,2,3\n4,5\n", "line 3 has more cells"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has more cells"),
        ('a,b\n1,"x\ny"\n2,z,z\n', "line 4 has more cells"),
        ('a,b\n1,"2\n3,4\n', "line 2 has a quote"),
        ("a,a\n1,2\n", "line 1 names the column 'a' twice"),
    ],
)
def test_a_broken_table_is_refused_with_its_line(read, text, cause):
    with pytest.raises(UsageError, match=rf"cannot read .*a\.csv: {cause}"):
        read(text)


@pytest.mark.parametrize(
    ("name", "written", "expected", "note"),
    [
        ("v", "1|-2|+3|４", [1, -2, 3, 4], None),
        ("v", "1.5e-05|−3|2.5E10|1e-300", [1.5e-05, -3.0, 2.5e10, 1e-300], None),
        ("v", "1.250|0.125", [1.25, 0.125], None),
        ("v", "1.250", [1.25], None),
        ("v", "1.10|2.50|3", [1.1, 2.5, 3.0], None),
        ("v", "1,234,567|12,34,567|1,000", [1234567, 1234567, 1000], None),
        ("v", "1,250|980", [1250, 980], "between thousands"),
        ("v", "1,250|3,5", [1.25, 3.5], None),
        ("v", "0.30000000000000004|1.000000000000000056e-01", [0.1 + 0.2, 0.1], None),
        ("v", "$9.50|-$12|$ -", [9.5, -12.0, None], r"without its \$"),
        ("v", "9,50\u00a0€|1.200,00 €", [9.5, 1200.0], "without its €"),
        ("v", "5|(1,200.50)|3.5-", [5.0, -1200.5, -3.5], "negative"),
        ("v", "3.9|3.10", [3.9, 3.1], "so 3.10 is 3.1"),
        ("price", "1.10|1.1", [1.1, 1.1], None),
        ("id", "1.0|2.0", [1.0, 2.0], None),
        ("v", "4.20|4.2|5.1", None, "4.20 and 4.2 would become one"),
        ("Release", "3.9|3.10", None, "labels"),
        ("phone", "555 123 456", None, "labels"),
        ("v", "192.168.100.200", None, "labels"),
        ("v", "1|0.12345678901234567890", None, "line 3 has more digits"),
        ("v", "1|1e+999", None, "line 3 has more digits"),
        ("v", "1|2|about 3", None, "'about 3' on line 4 is no number"),
        ("v", "1.5|2,5", None, "no decimal mark fits"),
        ("v", "$9|€12", None, "several currencies"),
        ("v", "1|two", None, None),
        ("v", "10115|20095|01067", None, None),
        ("v", "12E3|45E6", None, None),
        ("v", "+4915112345678", None, None),
        ("v", "12345678901234567890", None, None),
        ("v", "None|N/A", None, None),
        ("v", "$|$$", None, None),
    ],
)
def test_a_column_is_numbers_only_if_nothing_is_lost_by_it(read, name, written, expected, note):
    rows = read(f"k,{name}\n" + "".join(f'k,"{cell}"\n' for cell in written.split("|")))
    assert repr([row[name] for row in rows]) == repr(expected or written.split("|"))
    check_notes(rows, note)


def test_the_decimal_mark_comes_from_anywhere_in_the_file(read):
    assert cells(read('kg,cost\n"4,125","8,90"\n')) == [[4.125, 8.9]]
    assert cells(read("n;cost\n4.125;8,90\n")) == [[4125, 8.9]]
    assert cells(read("n;cost\n" + "4.125;1\n" * 300 + "1;0.5\n"))[0] == [4.125, 1]


@pytest.mark.parametrize(
    ("last", "is_left_out", "note"),
    [
        ("Total,5,3.5", True, r"left out line 4 \('Total, 5, 3.5'\)"),
        ("合计,,3.51", True, "left out line 4"),
        ("Total (2 firms),5,3.5\nSource: us", True, "left out line 5 .* left out line 4"),
        ("Total,5,9.25", False, "kept line 4 .*--totals drop"),
        ("Total,8,9.25", False, "kept line 4"),
        ("Total Foods,8,9.25", False, None),
        ("Cepsa,5,3.5", False, None),
    ],
)
def test_a_last_row_is_left_out_only_if_it_is_called_a_total_and_adds_up(read, last, is_left_out, note):
    rows = read(f"firm,n,v\nEni,2,1.25\nOMV,3,2.25\n{last}\n")
    assert cells(rows[:2]) == [["Eni", 2, 1.25], ["OMV", 3, 2.25]] and len(rows) == 3 - is_left_out
    check_notes(rows, note)


def test_a_totals_label_does_not_make_text_of_the_ids_above_it(read):
    assert read("id,v\n1,2\n2,3\nTotal,5\n") == [{"id": 1, "v": 2}, {"id": 2, "v": 3}]


def test_subtotals_beside_a_column_that_is_no_amount_are_refused(read):
    with pytest.raises(UsageError, match="lines 4 and 7 would count"):
        read("year,k,v\n2023,a,1\n2023,b,2\n2023,Total,3\n2024,a,4\n2024,b,5\n2024,Total,9\n")


def test_a_firm_called_total_among_others_stays(read):
    assert len(read("year,firm,n\n" + "".join(f"{year},Eni,2\n{year},Total,7\n" for year in range(2020, 2024)))) == 8
    assert cells(read("firm,n\nEni,2\nTotal,7\nOMV,3\n", totals="drop")) == [["Eni", 2], ["Total", 7], ["OMV", 3]]


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ("a,1|b,2|Subtotal,3|c,4|Subtotal,4|Total,7", "lines 4, 6 and 7"),
        ("a,1|East Total,1|b,2|c,4|West Total,6|Grand Total,7", "lines 3, 6 and 7"),
        ("a,1|b,2|Summe,3|c,4", "line 4"),
        ("Total,7|a,1|b,2|c,4", "line 2"),
    ],
)
def test_subtotals_are_refused_until_the_option_says_what_they_are(read, rows, lines):
    text = f"k,v|{rows}|".replace("|", "\n")
    with pytest.raises(UsageError, match=f"{lines} would count amounts twice; give --totals drop"):
        read(text)
    dropped = read(text, totals="drop")
    assert cells(dropped) == [["a", 1], ["b", 2], ["c", 4]]
    check_notes(dropped, f"left out {lines}")
    assert len(read(text, totals="keep")) == len(rows.split("|"))


@pytest.mark.parametrize("block", [1, 200, 2**20])
def test_a_batch_gets_each_rows_line_and_cells_whichever_parser_reads_it(tmp_path, monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    chance, text, expected = random.Random(block), "n,a,b\n", []
    for n in range(400):
        row = [f"{n}.50", *("".join(chance.choices('xé,"\n \u00a0', k=chance.randrange(4))) for _ in "ab")]
        csv.writer(line := io.StringIO(), lineterminator="\n").writerow(row)
        expected.append((text.count("\n") + 1, [cell.strip() or None for cell in row]))
        text += line.getvalue() + "\n" * (chance.random() < 0.05)
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    assert [(row.line, list(row.cells.values())) for row in sources.from_file(path).rows()] == expected


@pytest.mark.parametrize("block", [1, 7, 30, 2**20])
def test_lines_within_a_cell_are_no_rows_wherever_the_file_is_cut(tmp_path, monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    cell = "x\n" + "b,2\n" * 1500 + "y"  # more lines than are searched for a closing quote
    (path := tmp_path / "a.csv").write_text(f'k,v\n5" nail,1\na,1\n"{cell}",3\nc,4\nd,5')
    found = [(row.line, *row.values.values()) for row in sources.from_file(path).rows()]
    assert found == [(2, '5" nail', 1), (3, "a", 1), (4, cell, 3), (1506, "c", 4), (1507, "d", 5)]


def test_in_a_batch_a_bad_row_spoils_only_itself(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b'k,v\na,1\n"b,2\nc,3,3\nd\xe9,4\ne,5\n')
    good, *bad, last = sources.from_file(path).rows()
    assert (good.values, last.values, last.line) == ({"k": "a", "v": 1}, {"k": "e", "v": 5}, 6)
    assert [row.problem[:18] for row in bad] == ["line 3 has a quote", "line 4 has more ce", "line 5 is not UTF-"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def loaded(book, tmp_path, **options):
    book.save(tmp_path / "a.xlsx")
    return load(tmp_path / "a.xlsx", **options)


def test_a_workbook(tmp_path):
    first = [7, 1234.5, "a, b", datetime.date(2024, 5, 1), True]
    book = workbook(S=[["Prices"], [], [*ROWS[0], "day", "ok"], first, [12, None, "c"]])
    book["S"]["A4"].number_format = book["S"]["A5"].number_format = "000"
    rows = loaded(book, tmp_path)
    assert rows == [{**ROWS[0], "day": "2024-05-01", "ok": True}, {**ROWS[1], "day": None, "ok": None}]
    assert rows[0]["ok"] is True
    book["S"]["B5"] = "=B4*2"
    with pytest.raises(UsageError, match="B5 is a formula"):
        loaded(book, tmp_path)


def test_a_workbooks_own_numbers_need_no_decimal_mark(tmp_path):
    book = workbook(S=[["k", "kg", "cost"], ["a", 1.125, "3,50"], ["b", "#N/A", 2.125], ["Total", 1.125, 5.625]])
    assert cells(loaded(book, tmp_path)) == [["a", 1.125, 3.5], ["b", None, 2.125]]


def test_a_merged_cell_holds_for_all_that_it_spans(tmp_path):
    book = workbook(S=[["Hours"], ["team", "mon", "tue"], ["Red", "open", "late"], [None, "shut"], [None, "open"]])
    for area in ("A1:C1", "A3:A4", "B4:C4"):
        book["S"].merge_cells(area)
    rows = loaded(book, tmp_path)
    assert cells(rows) == [["Red", "open", "late"], ["Red", "shut", "shut"], [None, "open", None]]
    check_notes(rows, "left out line 1 .* merged ranges A3:A4 and B4:C4")
    second = list(sources.from_file(tmp_path / "a.xlsx").rows())[1]
    assert (second.values, second.cells) == (rows[1], {"team": None, "mon": "shut", "tue": None})


def test_what_a_workbook_hides_is_named(tmp_path):
    book = workbook(New=[["k", "v"], ["a", 1], ["b", 2]], Old=[["k", "v"], ["c", 3]])
    book["Old"].sheet_state = "hidden"
    book["New"].row_dimensions[3].hidden = book["New"].column_dimensions["B"].hidden = True
    rows = loaded(book, tmp_path)
    assert cells(rows) == [["a", 1], ["b", 2]]
    check_notes(rows, "left out the hidden sheet 'Old'.* kept the hidden line 3.* kept the hidden column B")
    assert cells(loaded(book, tmp_path, sheet="Old")) == [["c", 3]]


def test_sheets_are_one_table_only_if_they_have_the_same_columns(tmp_path):
    book = workbook(A=[["k", "v", "w"], ["a", 1, 1]], B=[["k", "v", "w"], [None, 2.5, "x"]], Cover=[["Hello"]])
    rows = loaded(book, tmp_path)
    assert cells(rows) == [["A", "a", 1, "1"], ["B", None, 2.5, "x"]]
    check_notes(rows, "sheet 'Cover': left out line 1 .* 'w' is text")
    book["Cover"].append(["world"])
    with pytest.raises(UsageError, match="A, B, Cover hold different tables; choose one with --sheet"):
        loaded(book, tmp_path)
    with pytest.raises(UsageError, match="no sheet 'C'; it has A, B, Cover"):
        loaded(book, tmp_path, sheet="C")
