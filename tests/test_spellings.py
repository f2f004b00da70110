"""Dates, times and numbers as texts write them."""

import pytest

from treadle.engine.data.spellings.values import values_of
from treadle.grammars.shapes import shape_of
from treadle.grammars.types import ValueType


def values(copied, kind, beside=""):
    schema = {"type": kind} if kind in ("number", "integer") else {"type": "string", "format": kind}
    return values_of(copied, shape_of(ValueType.of(schema)), f"{beside}\n{copied}")


@pytest.mark.parametrize(
    "copied",
    [
        *("7 May 2024", "7th of May, 2024", "May 7, 2024", "Tuesday, May 7th 2024", "07-MAY-24", "07MAY2024"),
        *("7. Mai 2024", "Dienstag, den 7. Mai 2024", "07.05.2024", "7.5.24", "7. 5. 2024", "2024/5/7", "2024-05-07"),
        *("2024年5月7日", "二〇二四年五月七日", "２０２４年５月７日", "7 May 2024 10:17:32 PM", "2024-05-07T09:00"),
    ],
)
def test_dates(copied):
    assert values(copied, "date") == ["2024-05-07"]


@pytest.mark.parametrize(
    ("copied", "beside", "days"),
    [
        ("07/05/2024", "", ["2024-05-07", "2024-07-05"]),
        ("07/05/2024", "due 30/06/2024", ["2024-05-07"]),
        ("07/05/2024", "due 06/30/2024", ["2024-07-05"]),
        ("07/05/2024", "06/30/2024 and 30/06/2024", ["2024-05-07", "2024-07-05"]),
        ("12/28/2017", "", ["2017-12-28"]),
        ("05/05/18", "", ["2018-05-05"]),
        ("30-06-16", "", ["2016-06-30"]),
        ("24/05/07", "开票日期", ["2024-05-07"]),
        ("04.02.55", "", ["1955-02-04"]),
        ("二〇二三年十二月三十一日", "", ["2023-12-31"]),
        *((text, "", []) for text in ("31 February 2024", "7 May", "tomorrow", "30 days after 7 May 2024")),
        *((text, "", []) for text in ("the first Monday following 7 May 2024", "1 May 2024 to 7 May 2024")),
    ],
)
def test_a_date_is_settled_by_its_text_or_left_open(copied, beside, days):
    assert values(copied, "date", beside) == days


@pytest.mark.parametrize(
    ("copied", "kind", "found"),
    [
        *((text, "iso-time", "14:30:00") for text in ("2:30 pm", "2.30 p.m.", "14.30 Uhr", "14:30 Uhr", "下午2点半")),
        ("下午2:30", "iso-time", "14:30:00"),
        ("十四时三十分", "iso-time", "14:30:00"),
        ("12:05 AM", "iso-time", "00:05:00"),
        ("中午12点", "iso-time", "12:00:00"),
        ("9 Uhr", "iso-time", "09:00:00"),
        ("7 May 2024 at 3pm", "iso-date-time", "2024-05-07T15:00:00"),
        ("07.05.2024, 9:05 UTC+2", "date-time", "2024-05-07T09:05:00+02:00"),
        ("7 May 2024 9:05 GMT", "date-time", "2024-05-07T09:05:00+00:00"),
        ("7 May 2024 9:05 PST", "iso-date-time", None),
        ("7 May 2024 9:05", "date-time", None),
        ("9:00-10:30", "iso-time", None),
        ("25:00", "iso-time", None),
    ],
)
def test_times(copied, kind, found):
    assert values(copied, kind) == ([found] if found else [])


@pytest.mark.parametrize(
    ("copied", "beside", "numbers"),
    [
        *((text, "", [2345.6]) for text in ("2.345,60 €", "$2,345.60", "2 345,60", "CHF 2'345.60", "RM2345.60")),
        ("贰仟叁佰肆拾伍元陆角整", "", [2345.6]),
        ("2.345", "19,90 €", [2345]),
        ("2.345", "$19.90", [2.345]),
        ("2,345", "on 01.02.2024", [2345, 2.345]),
        ("-12,5 %", "", [-12.5]),
        ("12,- €", "", [12]),
        ("1,2 Mio. Euro", "", [1_200_000]),
        ("$3.5 billion", "", [3_500_000_000]),
        ("3.5万元", "", [35_000]),
        ("1亿2000万", "", [120_000_000]),
        ("一万零五", "", [10_005]),
        ("一万五", "", [15_000]),
        ("三点五", "", [3.5]),
        *((text, "", []) for text in ("a dozen", "(12.50)", "12.50-", "$3m", "2 x 5", "2 hundred")),
    ],
)
def test_numbers(copied, beside, numbers):
    assert values(copied, "number", beside) == numbers


def test_the_type_settles_what_it_can():
    assert values("2,345", "integer") == [2345]
    assert values("2.345,60", "decimal-number") == ["2345.60"]
