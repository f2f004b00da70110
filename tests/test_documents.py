import base64
import io
import zipfile
from concurrent.futures import ThreadPoolExecutor
from email.message import EmailMessage

import docx
import pptx
import pypdf
import pytest
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pypdf.annotations import FreeText, Text
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas

from treadle.engine.data.documents import archives, read_document

OOXML = "http://schemas.openxmlformats.org"
NAMESPACES = (
    f'xmlns:w="{OOXML}/wordprocessingml/2006/main" xmlns:mc="{OOXML}/markup-compatibility/2006" '
    f'xmlns:m="{OOXML}/officeDocument/2006/math" xmlns:r="{OOXML}/officeDocument/2006/relationships" '
    f'xmlns:a="{OOXML}/drawingml/2006/main" xmlns:d="{OOXML}/drawingml/2006/diagram" '
    'xmlns:v="urn:schemas-microsoft-com:vml"'
)


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def picture():
    return io.BytesIO(saved(lambda buffer: Image.effect_noise((8, 8), 90).save(buffer, "PNG")))


# Word


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def para(*runs):
    return f"<w:p>{''.join(runs)}</w:p>"


def item(text, depth, number=90, mark=""):
    numbering = f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{number}"/></w:numPr>'
    return para(f"<w:pPr>{numbering}<w:rPr>{mark}</w:rPr></w:pPr>", run(text))


def field(code, result=None, data=""):
    begin, separate, end = (
        f'<w:r><w:fldChar w:fldCharType="{kind}">{inner}</w:fldChar></w:r>'
        for kind, inner in (("begin", data), ("separate", ""), ("end", ""))
    )
    return begin + code + (separate + run(result) if result else "") + end


def cell(content, properties=""):
    return f"<w:tc><w:tcPr>{properties}</w:tcPr>{content}</w:tc>"


def control(content):
    return f"<w:sdt><w:sdtPr/><w:sdtContent>{content}</w:sdtContent></w:sdt>"


def math(tag, text):
    return f"<m:{tag}><m:r><m:t>{text}</m:t></m:r></m:{tag}>"


def word(body="", document=None):
    document = document or docx.Document()
    for node in list(parse_xml(f"<w:body {NAMESPACES}>{body}</w:body>")):
        document.element.body.sectPr.addprevious(node)
    return read_document(saved(document.save), ".docx")


def add_part(document, kind, content):
    xml = f"<w:{kind} {NAMESPACES}>{content}</w:{kind}>".encode()
    part = Part(PackURI(f"/word/{kind}.xml"), "application/xml", xml, document.part.package)
    return document.part.relate_to(part, f"{OOXML}/officeDocument/2006/relationships/{kind}")


def with_list(*levels):
    """List 90 has these levels, 91 shares them, and 92 starts them again at 5."""
    document = docx.Document()
    xml = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:numFmt w:val="{style}"/><w:lvlText w:val="{text}"/>'
        f"{''.join(more)}</w:lvl>"
        for depth, (style, text, *more) in enumerate(levels)
    )
    xml = f'<w:abstractNum w:abstractNumId="90">{xml}</w:abstractNum>'
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="5"/></w:lvlOverride>'
    for number, override in ((90, ""), (91, ""), (92, restart)):
        xml += f'<w:num w:numId="{number}"><w:abstractNumId w:val="90"/>{override}</w:num>'
    document.part.numbering_part.element.extend(parse_xml(f"<w:numbering {NAMESPACES}>{xml}</w:numbering>"))
    return document


def test_clauses_have_the_numbers_that_word_shows():
    document = with_list(("upperRoman", "Article %1"), ("decimalZero", "%1.%2", "<w:isLgl/>"), ("lowerLetter", "(%3)"))
    body = item("A", 0) + item("B", 1) + item("C", 2) + para(run("D")) + item("E", 2) + item("", 0, mark="<w:del/>")
    body += item("F", 0, 91) + item("G", 1) + item("H", 2) + item("I", 0, 92) + item("J", 0, 92) + item("K", 0, 0)
    assert word(body, document)[0].split("\n\n") == [
        *("Article I A", "1.01 B", "(a) C", "D", "(b) E", "Article II F", "2.01 G", "(a) H"),
        *("Article V I", "Article VI J", "K"),
    ]


def test_numbers_and_bullets_come_from_styles_too():
    document = docx.Document()
    document.styles.add_style("Clause", 1).base_style = document.styles["List Number"]
    for text, style in (("Rent", "List Number"), ("Keys", "List Bullet"), ("Pets", "Clause")):
        document.add_paragraph(text, style)
    assert word(document=document) == ("1. Rent\n\n- Keys\n\n2. Pets", [])


def test_an_unknown_style_of_numbers_is_named():
    notes = ["List numbers in the style hebrew1 are written in digits."]
    assert word(item("A", 0), with_list(("hebrew1", "%1."))) == ("1. A", notes)


BOX = f"<w:txbxContent>{para(run('Fee 40'))}{para(run('12 keys'))}</w:txbxContent>"
WORD = {
    "text box": (
        para(
            run("Flat "),
            f"<w:r><mc:AlternateContent><mc:Choice><w:drawing>{BOX}</w:drawing></mc:Choice>",
            f"<mc:Fallback><w:pict>{BOX}</w:pict></mc:Fallback></mc:AlternateContent></w:r>",
            run("7"),
        ),
        "Flat 7\n\nFee 40\n\n12 keys",
    ),
    "as written": (para(run("a_b *c* &lt;d&gt;  [e]")), "a_b *c* <d>  [e]"),
    "link and controls": (control(para(f"<w:hyperlink>{run('See ')}</w:hyperlink>", control(run("this")))), "See this"),
    "tracked changes": (
        para(
            "<w:pPr><w:rPr><w:del/></w:rPr></w:pPr>",
            f"<w:ins>{run('Six ')}</w:ins><w:del><w:r><w:delText>Ten</w:delText><w:tab/></w:r></w:del>",
            f"<w:moveFrom>{run('weeks')}</w:moveFrom>",
        )
        + para(f"<w:moveTo>{run('weeks')}</w:moveTo>"),
        "Six weeks",
    ),
    "nested fields": (para(field(field("<w:r><w:instrText>REF a</w:instrText></w:r>", "1"), "Paid")), "Paid"),
    "form fields": (
        para(
            field("", data="<w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData>"),
            field("", data='<w:ffData><w:checkBox><w:default w:val="0"/></w:checkBox></w:ffData>'),
            field(
                "",
                data='<w:ffData><w:ddList><w:result w:val="1"/><w:listEntry w:val="red"/><w:listEntry w:val="blue"/>'
                "</w:ddList></w:ffData>",
            ),
        ),
        "☒☐blue",
    ),
    "tabs and breaks": (
        para(
            '<w:pPr><w:tabs><w:tab w:pos="9"/></w:tabs></w:pPr>',
            "<w:r><w:t>1</w:t><w:tab/><w:t>2</w:t><w:br/><w:t>3</w:t><w:noBreakHyphen/><w:t>4</w:t></w:r>",
        ),
        "1\t2\n3-4",
    ),
    "symbols": (
        para(
            '<w:r><w:sym w:font="Wingdings" w:char="F0FE"/><w:sym w:font="Symbol" w:char="F0B3"/></w:r>',
            run("5 m", '<w:rFonts w:ascii="Symbol"/>'),
            run("g"),
        ),
        "☑≥5 μg",
    ),
    "raised and struck": (
        para(
            run("10"), run("3", '<w:vertAlign w:val="superscript"/>'), run("o", "<w:strike/>"), run("ld", "<w:strike/>")
        ),
        "10³~~old~~",
    ),
    "equation": (
        para(
            f"<m:oMath><m:f>{math('num', 'a+b')}{math('den', '2')}</m:f><m:r><m:t>=</m:t></m:r>",
            f"<m:sSup>{math('e', 'x')}{math('sup', '3')}</m:sSup><m:rad><m:deg/>{math('e', 'y+1')}</m:rad></m:oMath>",
        ),
        "((a+b)/2)=x^3√(y+1)",
    ),
    "table": (
        "<w:tbl><w:tr>"
        + cell(para(run("wide")), '<w:gridSpan w:val="2"/><w:vMerge w:val="restart"/>')
        + cell(para(run("a")) + para(run("b")))
        + "</w:tr>"
        + control(
            "<w:tr>"
            + cell(para(), '<w:gridSpan w:val="2"/><w:vMerge/>')
            + control(cell(f"<w:tbl><w:tr>{cell(para(run('1')))}{cell(para(run('2')))}</w:tr></w:tbl>"))
            + "</w:tr>"
        )
        + f"<w:tr><w:trPr><w:del/></w:trPr>{cell(para(run('gone')))}</w:tr></w:tbl>",
        "wide |  | a b\n |  | [1 | 2]",
    ),
}


@pytest.mark.parametrize("case", WORD)
def test_word_text_is_what_the_page_shows(case):
    body, text = WORD[case]
    assert word(body) == (text, [])


def test_what_word_hides_or_draws_is_named():
    document = docx.Document()
    document.styles.add_style("Secret", 2).font.hidden = True
    document.add_picture(picture())
    styled = '<w:rStyle w:val="Secret"/>'
    body = para(run("a", "<w:vanish/>"), run("b", styled), run("c", f'{styled}<w:vanish w:val="0"/>'))
    assert word(body, document) == ("c", ["Pictures were not read.", "Hidden text was left out."])


def test_headers_footers_notes_and_comments_come_once():
    document = docx.Document()
    section = document.sections[0]
    section.header.paragraphs[0].text, section.footer.paragraphs[0].text = "Top", "Bottom"
    section.first_page_header.paragraphs[0].text = "Switched off"
    document.add_section()
    document.add_comment(document.add_paragraph("Rent").runs[0], "Too high", "Ann")
    add_part(document, "footnotes", "".join(f'<w:footnote w:id="{n}">{para(run(f"F{n}"))}</w:footnote>' for n in "789"))
    add_part(document, "endnotes", f'<w:endnote w:id="7">{para(run("E"))}</w:endnote>')
    marks = '<w:r><w:footnoteReference w:id="9"/><w:endnoteReference w:id="7"/><w:footnoteReference w:id="7"/></w:r>'
    assert word(para(run("Due"), marks), document)[0].split("\n\n") == [
        *("Top", "Rent[comment 1]", "Due[footnote 1][endnote 1][footnote 2]"),
        *("[footnote 1] F9", "[footnote 2] F7", "[endnote 1] E", "[comment 1] Ann: Too high", "Bottom"),
    ]


def test_smartart_is_read():
    document = docx.Document()
    key = add_part(document, "diagramData", "".join(f"<a:p><a:r><a:t>{t}</a:t></a:r></a:p>" for t in ("Plan", "Do")))
    assert word(para(f'<w:r><w:drawing><d:relIds r:dm="{key}"/></w:drawing></w:r>'), document) == ("Plan\nDo", [])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (para(run("a")) + '<w:altChunk r:id="x"/>', "inserted file"),
        (para('<w:r><w:fldChar w:fldCharType="begin"/></w:r>', run("a")), "field has no end"),
        (para("<w:r><w:drawing><a:blip/></w:drawing></w:r>"), "no text"),
    ],
)
def test_a_word_file_that_would_lose_its_text_is_refused(body, cause):
    with pytest.raises(ValueError, match=cause):
        word(body)


def test_a_zip_file_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="unpacks to more than 1,000 bytes"):
        word(para(run("a")))


# Slides


def test_slides():
    deck = pptx.Presentation()
    first, _, third = (deck.slides.add_slide(deck.slide_layouts[n]) for n in (1, 6, 6))
    first.shapes.title.text, first.placeholders[1].text = "Plan_A", "one\vline\ntwo"
    for paragraph in first.placeholders[1].text_frame.paragraphs:
        paragraph._p.get_or_add_pPr().append(parse_xml(f'<a:buAutoNum {NAMESPACES} type="alphaLcParenR"/>'))
    first.shapes.add_textbox(900_000, 1_400_000, 900_000, 100_000).text = "Above the body"
    first.notes_slide.notes_text_frame.text = "Speak up"
    table = third.shapes.add_table(2, 2, 0, 500, 900, 200).table
    table.cell(0, 0).merge(table.cell(0, 1))
    table.cell(0, 0).text, table.cell(1, 0).text, table.cell(1, 1).text = "Both", "a", "b"
    third.shapes.add_group_shape().shapes.add_group_shape().shapes.add_textbox(0, 0, 900, 100).text = "Grouped"
    data = CategoryChartData()
    data.categories = ["May", "June"]
    data.add_series("Sales", [None, 2.5])
    third.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 800, 900, 200, data)
    third.shapes.add_picture(picture(), 0, 0)
    text, notes = read_document(saved(deck.save), ".pptx")
    assert text.split("\f") == [
        "Plan_A\n\nAbove the body\n\na) one\nline\nb) two\n\n[notes] Speak up",
        "",
        "Grouped\n\nBoth | \na | b\n\n[chart]\nSales\nJune | 2.5",
    ]
    assert notes == ["Pictures were not read (slide 3)."]


def test_the_fixed_text_of_a_master_comes_once_and_a_hidden_slide_is_marked():
    deck = pptx.Presentation()
    first, second = (deck.slides.add_slide(deck.slide_layouts[6]) for _ in range(2))
    (box := first.shapes.add_textbox(0, 0, 9, 9)).text = "Confidential"
    deck.slide_master.shapes._spTree.append(box._element)
    second._element.set("show", "0")
    assert read_document(saved(deck.save), ".pptx") == ("Confidential\f[hidden slide]", [])


# PDF


def pdf(*pages, **options):
    """Each page is a list of (x, y, text) and of functions that draw on it."""
    canvas = Canvas(buffer := io.BytesIO(), (600, 800), **options)
    for page in pages:
        for mark in page:
            mark(canvas) if callable(mark) else canvas.drawString(*mark)
        canvas.showPage()
    canvas.save()
    return buffer.getvalue()


def scan(canvas):
    canvas.drawImage(ImageReader(picture()), 0, 0, 600, 800)


def scan_in_a_form(canvas):
    canvas.beginForm("scan")
    canvas.drawImage(ImageReader(picture()), 0, 0, 6, 8)
    canvas.endForm()
    canvas.saveState()
    canvas.scale(100, 100)
    canvas.doForm("scan")
    canvas.restoreState()


def outlines(canvas):
    for x in range(100, 300, 10):
        canvas.circle(x, 400, 4, fill=1)


def turned(angle, *marks):
    def draw(canvas):
        canvas.saveState()
        canvas.translate(300, 400)
        canvas.rotate(angle)
        for mark in marks:
            canvas.drawString(*mark)
        canvas.restoreState()

    return draw


def raised(canvas):
    text = canvas.beginText(100, 700)
    text.textOut("10")
    text.setFont("Helvetica", 8)
    text.setRise(5)
    text.textOut("3")
    canvas.drawText(text)


LEFT = ["The tenant pays the rent on the", "first day of each month and keeps", "the flat in good order."]
RIGHT = ["The landlord mends the roof and", "the heating within a week of being", "told of any fault in them."]
COLUMNS = [(x, 700 - 14 * n, text) for x, column in ((70, LEFT), (320, RIGHT)) for n, text in enumerate(column)]
TITLE = (200, 740, "A title that spans both of the columns")
ROWS = [
    ("Replacement of the roof tiles", "Paid by the landlord in May"),
    ("Cleaning of the stairs", "Paid by all tenants in June"),
]
PDF = {
    "columns": ([TITLE, *COLUMNS], [TITLE[2], *LEFT, *RIGHT]),
    "right column first": (COLUMNS[3:] + COLUMNS[:3], LEFT + RIGHT),
    "columns drawn across": ([TITLE, *sorted(COLUMNS, key=lambda mark: -mark[1])], [TITLE[2], *LEFT, *RIGHT]),
    "table": (
        [(x, 700 - 14 * n, text) for n, row in enumerate(ROWS) for x, text in zip((70, 320), row, strict=True)],
        ["\t".join(row) for row in ROWS],
    ),
    "placed words": ([(100, 700, "Net"), (123, 700, "12"), (140, 700, "34")], ["Net 12 34"]),
    "drawn out of order": ([(70, 40, "Foot"), (70, 400, "Body"), (70, 760, "Head")], ["Head", "Body", "Foot"]),
    "form filled in later": (
        [(70, 700, "Name:"), (70, 686, "Town:"), (70, 672, "Rent:"), (200, 686, "Leeds")],
        ["Name:", "Town:\tLeeds", "Rent:"],
    ),
    "table drawn by column": (
        [(70, 700, "Tea"), (70, 686, "Milk"), (200, 700, "2"), (200, 686, "1"), (300, 700, "4.50"), (300, 686, "0.90")],
        ["Tea\t2\t4.50", "Milk\t1\t0.90"],
    ),
    "hyphen": ([(70, 700, "a well-"), (70, 686, "known fact")], ["a well-", "known fact"]),
    "raised digit": ([raised], ["10³"]),
    "stamp at an angle": ([turned(45, (0, 0, "PAID UP")), (70, 700, "The invoice")], ["The invoice", "PAID UP"]),
    **{
        f"turned by {angle}": (
            [turned(angle, (0, 0, "First line"), (0, -14, "Second line"))],
            ["First line", "Second line"],
        )
        for angle in (90, 180, 270)
    },
}


@pytest.mark.parametrize("case", PDF)
def test_pdf_text_is_in_reading_order(case):
    page, lines = PDF[case]
    assert read_document(pdf(page), ".pdf") == ("\n".join(lines), [])


@pytest.mark.parametrize(
    ("page", "kept"),
    [
        ([scan], ""),
        ([scan, (290, 20, "2")], "2"),
        ([scan, (200, 400, "COPY")], "COPY"),
        ([scan_in_a_form, (290, 20, "2")], "2"),
        ([outlines], ""),
        ([outlines, (290, 20, "2")], "2"),
    ],
)
def test_a_page_without_a_text_layer_is_refused_by_number_or_keeps_its_place(page, kept):
    data = pdf([(70, 700, "One")], page, [(70, 700, "Three")])
    with pytest.raises(ValueError, match=r"no text layer on page 2;.*--allow-gaps"):
        read_document(data, ".pdf")
    text, [note] = read_document(data, ".pdf", allow_gaps=True)
    assert text == f"One\f{kept}\fThree"
    assert "no text layer on page 2;" in note


@pytest.mark.parametrize(
    ("face", "is_vertical", "marks", "text"),
    [
        ("STSong-Light", False, [(70, 700, "租"), (70, 686, "每月支付")], "租\n每月支付"),
        ("HeiseiMin-W3", True, [(300, 700, "家賃は毎月"), (280, 700, "支払います")], "家賃は毎月\n支払います"),
    ],
)
def test_text_in_a_font_that_the_file_does_not_hold_is_read(face, is_vertical, marks, text):
    pdfmetrics.registerFont(font := UnicodeCIDFont(face, is_vertical))
    assert read_document(pdf([lambda canvas: canvas.setFont(font.fontName, 12), *marks]), ".pdf") == (text, [])


def test_many_scanned_pages_are_named_as_ranges():
    with pytest.raises(ValueError, match="pages 1-3, 5, 6;"):
        read_document(pdf([scan], [scan], [scan], [(70, 700, "Four")], [scan], [scan]), ".pdf")


def test_blank_pages_and_text_over_a_picture_are_no_gaps():
    def ocr(canvas):
        canvas.drawString(70, 700, "Recognised", mode=3)

    data = pdf([(70, 700, " ")], [lambda canvas: canvas.rect(20, 20, 560, 760)], [scan, ocr], [scan, *COLUMNS])
    text, notes = read_document(data, ".pdf")
    assert text.split("\f") == ["", "", "Recognised", "\n".join(LEFT + RIGHT)]
    assert notes == ["Pictures were not read (pages 3, 4)."]


def raw_pdf(page, *objects):
    """A file of one page. Its further objects are numbered from 4; a pair is a stream's keys and content."""
    bodies = ["<</Type/Catalog/Pages 2 0 R>>", "<</Type/Pages/Kids[3 0 R]/Count 1>>"]
    bodies.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]{page}>>")
    bodies += [f"<<{keys}/Length {len(content)}>>stream\n{content}\nendstream" for keys, content in objects]
    numbered = "".join(f"{number} 0 obj\n{body}\nendobj\n" for number, body in enumerate(bodies, 1))
    return f"%PDF-1.7\n{numbered}trailer<</Root 1 0 R>>\n%%EOF".encode()


@pytest.mark.parametrize(
    ("font", "shown"),
    [
        ("/Subtype/Type1/BaseFont/X/Encoding<</Differences[97/g7/g8/g9]>>", "(abc)"),
        ("/Subtype/Type1/BaseFont/X/Encoding<</Differences[97/uniE001/uniE002/uniE003]>>", "(abc)"),
        (
            "/Subtype/Type0/BaseFont/X/Encoding/Identity-H/DescendantFonts[<</Type/Font/Subtype/CIDFontType2"
            "/BaseFont/X/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>>>]",
            "<0037004B0048>",
        ),
    ],
)
def test_a_font_whose_letters_are_unknown_is_a_gap(font, shown):
    content = ("", f"BT /F 12 Tf 70 700 Td {shown} Tj ET")
    data = raw_pdf(f"/Resources<</Font<</F<</Type/Font{font}>>>>>>/Contents 4 0 R", content)
    with pytest.raises(ValueError, match=r"on page 1\b.*--allow-gaps"):
        read_document(data, ".pdf")
    assert read_document(data, ".pdf", allow_gaps=True)[0] == ""


def test_filled_fields_follow_their_labels():
    def fields(canvas):
        form, size = canvas.acroForm, {"width": 100, "height": 16}
        form.textfield(name="f1", tooltip="Tenant", value="Zoë Roe", x=200, y=696, **size)
        form.textfield(name="empty", x=320, y=696, **size)
        form.textfield(name="unseen", value="no", x=320, y=646, annotationFlags="hidden", **size)
        form.checkbox(name="pets", checked=True, x=200, y=646)
        form.checkbox(name="car", x=240, y=646)
        form.choice(name="term", value="y", options=[("Month", "m"), ("Year", "y")], x=200, y=596, **size)
        for x, choice in ((200, "cash"), (240, "card")):
            form.radio(name="pay", value=choice, selected=choice == "card", x=x, y=546)

    data = pdf([(70, 700, "Name"), (70, 650, "Extras"), (70, 600, "Term"), (70, 550, "Payment"), fields])
    assert read_document(data, ".pdf")[0].split("\n") == [
        *("Name", "Tenant: Zoë Roe", "Extras", "pets: ☒", "car: ☐", "Term", "term: Year"),
        *("Payment", "pay: ☐ cash", "pay: ☒ card"),
    ]


def test_annotations_are_read_and_attachments_named():
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf([(70, 700, "Rent 900"), (70, 500, "End")])))
    writer.add_annotation(0, FreeText(text="Now 950", rect=(200, 695, 300, 715)))
    writer.add_annotation(0, Text(text="Agreed?", rect=(70, 600, 90, 620)))
    writer.add_attachment("terms.txt", b"more")
    text, notes = read_document(saved(writer.write), ".pdf")
    assert text == "Rent 900\nNow 950\n[comment] Agreed?\nEnd"
    assert notes == ["The attachment terms.txt was not read."]


def test_a_stamp_and_a_field_that_no_form_lists_are_read():
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    stamp = "<</Subtype/Stamp/F 4/Rect[70 600 170 620]/AP<</N 5 0 R>>>>"
    widget = "<</Subtype/Widget/FT/Tx/T(Total)/V(42)/Rect[200 695 300 715]>>"
    data = raw_pdf(
        f"{font}/Contents 4 0 R/Annots[{stamp}{widget}]",
        ("", "BT /F 12 Tf 70 700 Td (Invoice) Tj 0 900 Td (Outside) Tj ET"),
        (f"/Subtype/Form/BBox[0 0 100 20]{font}", "BT /F 12 Tf 2 5 Td (VOID) Tj ET"),
    )
    notes = ["Text beyond the edge of the page was left out (page 1)."]
    assert read_document(data, ".pdf") == ("Invoice\nTotal: 42\nVOID", notes)


def test_a_pdf_is_refused_only_if_it_needs_a_password_to_open():
    with pytest.raises(ValueError, match="encrypted"):
        read_document(pdf([(70, 700, "One")], encrypt="secret"), ".pdf")
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf([(70, 700, "One")])))
    writer.encrypt("", "owner")
    assert read_document(saved(writer.write), ".pdf") == ("One", [])


def test_pdf_files_can_be_read_from_many_threads():
    files = [pdf(*[[(70, 700, f"File {n}")]] * 5) for n in range(24)]
    with ThreadPoolExecutor(8) as pool:
        texts = [text for text, _ in pool.map(read_document, files, [".pdf"] * 24)]
    assert texts == ["\f".join([f"File {n}"] * 5) for n in range(24)]


# HTML


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (
            "<title>T</title><style>p{}</style><script>x()</script><!-- c --><p>a_b\n <b>*c*</b>d &amp;",
            "T\n\na_b *c*d &",
        ),
        ("<div>1</div><div><div>2<br>3</div></div><h2>4</h2>5", "1\n2\n3\n\n4\n\n5"),
        ("<pre>a\n  b</pre>10<sup>3</sup> <del>9</del>", "a\n  b\n\n10³ ~~9~~"),
        (
            "<ol start=3><li>a<ol type=i><li>b<li value=9>c</ol><li>d</ol><ul><li>e</ul>",
            "3. a\n  i. b\n  ix. c\n4. d\n- e",
        ),
        (
            "<table><caption>C</caption><tr><th rowspan=2>a<th colspan=2>b<tr><td>1<td><p>2<p>3</table>",
            "C\na | b | \n | 1 | 2 3",
        ),
        ("<table><tr><td><p>Hi</p><table><tr><td>a<td>b</table></table>", "Hi\n\na | b"),
        ("<input type=checkbox checked>a<input value=b><select><option>c<option selected>d</select>", "☒ a b d"),
        ("<style>@media print{.a{display:none}} .b{display:none} p.b{display:block}</style><p class='a b'>x", "x"),
        ("<font>x " * 600, "x " * 599 + "x"),
    ],
    ids=lambda part: part[:20],
)
def test_html_is_its_visible_text(html, text):
    assert read_document(html.encode(), ".html") == (text, [])


def test_what_html_hides_or_refers_to_is_named():
    html = "<style>.x{display:none}</style><p class=x>a<p hidden>b<p style='display: none'>c<p>d <img alt=Map><iframe>"
    notes = ["Hidden text was left out.", "Frames and embedded objects were not read.", "Pictures were not read."]
    assert read_document(html.encode(), ".HTM") == ("d [picture: Map]", notes)


def test_html_is_decoded_as_declared_or_as_the_user_says():
    body = "<p>Привет".encode("cp1251")
    assert read_document(b"<meta charset=windows-1251>" + body, ".html")[0] == "Привет"
    assert read_document(body, ".html", encoding="cp1251")[0] == "Привет"
    with pytest.raises(ValueError, match="--encoding"):
        read_document(body, ".html")


# Mail


def mail(body="Hello", subject="Order", **options):
    message = EmailMessage()
    message["Subject"] = subject
    message.set_content(body, **options)
    return message


@pytest.mark.parametrize(("cte", "charset"), [("base64", "utf-8"), ("quoted-printable", "koi8-r"), ("8bit", "cp1251")])
def test_a_mail_is_decoded(cte, charset):
    message = mail("Счёт оплачен.", "Счёт 12", cte=cte, charset=charset)
    message["From"], message["Cc"], message["X-Spam"] = "Zoë <z@example.org>", "c@example.org", "no"
    text = "From: Zoë <z@example.org>\nCc: c@example.org\nSubject: Счёт 12\n\nСчёт оплачен."
    assert read_document(message.as_bytes(), ".eml") == (text, [])


def test_a_mail_without_a_charset_is_utf8_or_as_the_user_says():
    data = b"Subject: a\r\n\r\nGeb\xfchr\r\n"
    assert read_document(data, ".eml", encoding="latin-1")[0] == "Subject: a\n\nGebühr"
    with pytest.raises(ValueError, match="--encoding"):
        read_document(data, ".eml")


def test_addresses_that_are_not_well_formed_are_kept():
    text = "To: Doe, Jo <j@example.org>; Roe <r@example.org>\n\nHello"
    assert read_document(text.encode(), ".eml") == (text, [])


def test_flowed_lines_are_joined():
    data = b"Subject: a\nContent-Type: text/plain; format=flowed; delsp=yes\n\nReimburse \nment\nnext"
    assert read_document(data, ".eml")[0] == "Subject: a\n\nReimbursement\nnext"


def test_of_two_forms_of_a_body_the_one_that_is_shown_is_read():
    message = mail("Please view this as HTML.")
    message.add_alternative("<p>Total: <b>40</b>&nbsp;€</p>", subtype="html")
    assert read_document(message.as_bytes(), ".eml") == ("Subject: Order\n\nTotal: 40\xa0€", [])


def test_attachments_are_read_or_named():
    message, binary = mail(), {"maintype": "application", "subtype": "octet-stream"}
    message.add_attachment(pdf([(70, 700, "One")], [(70, 700, "Two")]), filename="a.PDF", **binary)
    message.add_attachment("é,1".encode(), filename="b.csv", **binary)
    message.add_attachment(b"\x89PNG", filename="c.png", maintype="image", subtype="png")
    message.add_attachment(pdf([], encrypt="secret"), filename="d.pdf", **binary)
    message.add_attachment(mail("Früher", "Old", cte="base64"))
    text, notes = read_document(message.as_bytes(), ".eml")
    assert text.split("\n\n") == [
        *("Subject: Order", "Hello", "[attachment: a.PDF]", "One", "Two", "[attachment: b.csv]", "é,1"),
        *("[attachment, not read: c.png]", "[attachment, not read: d.pdf]"),
        *("[forwarded message]", "Subject: Old", "Früher"),
    ]
    assert notes == [
        "The attachment c.png was not read: it is neither a document nor text.",
        "The attachment d.pdf was not read: it is encrypted; save a copy without the password.",
    ]


def test_a_forwarded_mail_in_base64_is_decoded():
    data = b"Subject: a\nContent-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
    text, _ = read_document(data + base64.encodebytes(mail("Inner", "Old").as_bytes()), ".eml")
    assert text.endswith("Subject: Old\n\nInner")


def test_a_scan_in_an_attachment_is_a_gap():
    message = mail()
    message.add_attachment(pdf([scan]), filename="a.pdf", maintype="application", subtype="pdf")
    with pytest.raises(ValueError, match=r"in the attachment a\.pdf, there is no text layer on page 1"):
        read_document(message.as_bytes(), ".eml")


def test_a_mail_that_is_cut_off_says_so():
    message = mail()
    message.add_attachment("A long text that is cut", filename="a.txt")
    assert read_document(message.as_bytes()[:-50], ".eml")[1] == [
        "The mail seems to be cut off, so its end may be missing."
    ]


def test_a_mailbox_has_a_mail_on_each_page():
    start = b"From a@example.org Mon May  6 10:00:00 2024\n"
    data = start + b"Subject: a\n\n>From here\n\n" + start + mail("Zwölf", "b", cte="base64").as_bytes()
    assert read_document(data, ".mbox")[0] == "Subject: a\n\nFrom here\fSubject: b\n\nZwölf"


@pytest.mark.parametrize(
    ("suffix", "data", "cause"),
    [
        (".pdf", b"%PDF-1.4 cut", "damaged"),
        (".docx", b"not a zip", "damaged"),
        (".docx", saved(pptx.Presentation().save), "not the kind of file"),
        (".pptx", saved(lambda buffer: zipfile.ZipFile(buffer, "w").close()), "damaged"),
        (".docx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "encrypted"),
        (".msg", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "save the mail as .eml"),
        (".eml", b"Just some words", "no headers"),
        (".eml", b"Content-Type: application/pkcs7-mime\n\nabcd", "encrypted"),
        (".html", b"<script>render()</script>", "no text"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(suffix, data, cause):
    with pytest.raises(ValueError, match=cause):
        read_document(data, suffix)
