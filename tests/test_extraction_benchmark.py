"""How the extraction benchmark judges a receipt."""

from lib.extract.cases import RECEIPT, Case, converted, fields_right, has_corrupt_date, spells

GOLD = {"company": "HILLTOP BAKERY", "date": "05/03/18", "address": "14 MILL LANE, ASHFORD", "total": "RM1,009.60"}
CASE = Case("1", "receipts", "\n".join(GOLD.values()), "Extract the receipt.", RECEIPT, GOLD)


def test_spans_are_converted_and_then_judged_like_values():
    answer = converted(GOLD)
    assert (answer["date"], answer["total"]) == ("2018-03-05", 1009.6) and all(fields_right(CASE, answer).values())
    assert not any(fields_right(CASE, converted({"company": "ASHFORD"})).values())


def test_a_swapped_date_is_wrong_and_an_invented_one_is_corrupt():
    swapped, invented = {"date": "2018-05-03"}, {"date": "0503-01-18"}
    assert not fields_right(CASE, swapped)["date"] and has_corrupt_date(CASE, invented)
    assert not has_corrupt_date(CASE, {"date": "2018-03-05"})


def test_a_quote_must_spell_its_value():
    assert spells("RM 9.60", 9.6) and spells("5 Mar 2018", "2018-03-05") and not spells("14 MILL", "14 MILL LANE")
