import datetime

import docx
import openpyxl
import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from treadle import UsageError, load

ROWS = [{"id": "007", "unit price": 1234.5, "café": "a, b"}, {"id": "012", "unit price": None, "café": "c"}]
TABLES = {
    "clean.csv": 'id,unit price,café\n007,1234.5,"a, b"\n012,,c\n',
    "windows.CSV": '\ufeffid,unit price,café\r\n007,1234.5,"a, b"\r\n\r\n012,,c\r\n,,\r\n',
    "old-mac.csv": 'id,unit price,café\r007,1234.5,"a, b"\r012,,c',
    "german.csv": "id;unit price;café\n007;1.234,5;a, b\n012;;c\n",
    "declared.csv": "sep=;\nid;unit price;café\n007;1234,5;a, b\n012;;c\n",
    "titled.csv": 'Prices,,\nMay 2024\n\nid,unit price,café\n007,"1,234.5","a, b"\n012,N/A,c\n',
    "typed.csv": 'id, unit price , café,\n007, 1234.5, "a, b",\n012, , c\n',
    "tabs.tsv": "id\tunit price\tcafé\n007\t1234.5\ta, b\n012\t\tc\n",
    "lines.jsonl": '\ufeff{"id": "007", "unit price": 1234.5, "café": "a, b"}\r\n\r\n'
    '{"id": "012", "unit price": null, "café": "c"}',
}


def saved(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("name", TABLES)
def test_a_table_as_people_save_it(tmp_path, name):
    assert load(saved(tmp_path, name, TABLES[name])) == ROWS


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2"], [1, -2]),
        (["1", "two"], ["1", "two"]),
        (["+4915112345678"], ["+4915112345678"]),
        (["12345678901234567890"], ["12345678901234567890"]),
        (["1.5e-05", "−3"], [1.5e-05, -3]),
        (["None", "N/A"], ["None", "N/A"]),
    ],
)
def test_a_column_is_numbers_only_if_all_of_it_is(tmp_path, cells, expected):
    rows = load(saved(tmp_path, "a.csv", "k,v\n" + "".join(f"k,{cell}\n" for cell in cells)))
    assert [row["v"] for row in rows] == expected


def test_an_index_column_without_a_title(tmp_path):
    assert load(saved(tmp_path, "a.csv", ",v\n0,a\n1,b\n")) == [{"column1": 0, "v": "a"}, {"column1": 1, "v": "b"}]


def test_a_row_of_totals_is_not_data_but_a_row_that_is_only_called_so_is(tmp_path):
    assert load(saved(tmp_path, "a.csv", "id,v\n1,２\n2,3\nTotal,5\n")) == [{"id": 1, "v": 2}, {"id": 2, "v": 3}]
    assert len(load(saved(tmp_path, "a.csv", "firm,v\nShell,2\nBP,3\nTotal,4\n"))) == 3


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Prices"], [], [*ROWS[0], "day"], [7, 1234.5, "a, b", datetime.date(2024, 5, 1)], [12, None, "c"]):
        book.active.append(row)
    book.active["A4"].number_format = book.active["A5"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert load(tmp_path / "a.xlsx") == [{**ROWS[0], "day": "2024-05-01"}, {**ROWS[1], "day": None}]
    book.active["B5"] = "=B4*2"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UsageError, match="B5 is a formula"):
        load(tmp_path / "a.xlsx")


def test_a_word_document_keeps_its_tables_in_place(tmp_path):
    document = docx.Document()
    document.add_paragraph("Before")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("左", "right"), strict=True):
        cell.text = text
    document.add_paragraph("After")
    document.save(tmp_path / "a.docx")
    assert load(tmp_path / "a.docx") == "Before\n\n左 | right\n\nAfter"


def write_pdf(path, texts):
    writer = pypdf.PdfWriter()
    font = DictionaryObject(
        {NameObject(k): NameObject(v) for k, v in {"/Subtype": "/Type1", "/BaseFont": "/Helvetica"}.items()}
    )
    for text in texts:
        page, content = writer.add_blank_page(200, 200), DecodedStreamObject()
        page[NameObject("/Resources")] = DictionaryObject(
            {NameObject("/Font"): DictionaryObject({NameObject("/F"): font})}
        )
        content.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    writer.write(path)
    return path


def test_a_pdf_keeps_its_pages_and_a_scan_is_refused(tmp_path):
    assert load(write_pdf(tmp_path / "a.pdf", ["One", "Two"])) == "One\fTwo"
    with pytest.raises(UsageError, match="OCR"):
        load(write_pdf(tmp_path / "b.pdf", [""]))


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
        ("a.txt", "ok\ncafé".encode("latin-1"), "line 2 is not UTF-8"),
        ("a.pdf", "%PDF-1.4 cut", "damaged"),
        ("a.docx", "not a zip", "damaged"),
        ("a.xlsx", "not a zip", "damaged"),
        ("a.json", '{"a": 1, "a": 2}', "occurs twice"),
        ("a.json", "[NaN]", "not a finite number"),
        ("a.json", "[" * 50_000, "nested"),
        ("a.jsonl", "{}\n{", "line 2 is not JSON"),
        ("a.csv", "a,b\n1,2\n1,2,3\n4,5\n", "line 3 has more cells"),
        ("a.csv", 'a,b\n1,"2\n3,4\n', "quote"),
        ("a.csv", "a,a\n1,2\n", "twice"),
        ("a.csv", "a;b\nx;1.234\n", "line 2, column 'b': 1.234 could be"),
    ],
    ids=lambda part: str(part)[:20],
)
def test_a_bad_file_is_refused_by_name_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(UsageError, match=f"cannot read .*{name}: .*{cause}"):
        load(saved(tmp_path, name, content))


@pytest.mark.parametrize(
    ("saved", "prices"),
    [
        ("item,price\na,$9.50\nb,-$12\nc,#DIV/0!\n", [9.5, -12, None]),
        ("item;price\na;9,50\u00a0€\nb;1.200,00 €\n", [9.5, 1200]),
        ("item,price\na,$9\nb,€12\n", ["$9", "€12"]),
        ("item,price\na,$\nb,$$\n", ["$", "$$"]),
        ("item,price\na,free\nb,12\n", ["free", "12"]),
        ("```csv\nitem,price\na,9\nb,12\n```\n", [9, 12]),
    ],
)
def test_prices_in_one_currency_are_numbers_and_a_fence_is_no_row(tmp_path, saved, prices):
    (file := tmp_path / "t.csv").write_text(saved, encoding="utf-8")
    assert [row["price"] for row in load(file)] == prices


@pytest.mark.parametrize("units", ["EUR,kg", "$,-"])
def test_a_row_of_units_is_named(tmp_path, units):
    (file := tmp_path / "t.csv").write_text(f"item,price,weight\n,{units}\na,9,1\nb,12,2\n")
    with pytest.raises(UsageError, match="line 2 seems to hold the columns' units"):
        load(file)
