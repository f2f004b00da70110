"""Chinese numerals, in their everyday and their banker's forms."""

import re
import unicodedata
from decimal import Decimal

HAN_DIGITS = "〇零一二两兩三四五六七八九十廿壹贰貳叁參肆伍陆陸柒捌玖拾"
HAN_UNITS = "百佰千仟万萬亿億"
_COINS = {"角": Decimal("0.1"), "毛": Decimal("0.1"), "分": Decimal("0.01")}
_PIECE = re.compile(r"\d+(?:\.\d+)?|\S")


def _value(piece: str) -> Decimal:
    return Decimal(piece if piece[0].isdecimal() else 2 if piece in "两兩" else int(unicodedata.numeric(piece)))


def han_number(text: str) -> Decimal:
    """The value of a numeral such as 三十五, 1.2万 or 壹佰元伍角. Raises ValueError if it is none, or is left open."""
    if "点" in text:
        whole, _, rest = text.partition("点")
        digits = rest.rstrip(HAN_UNITS)
        text = f"{han_number(whole)}.{''.join(str(_value(digit)) for digit in digits)}{rest[len(digits) :]}"
    total = section = digit = Decimal(0)
    unit = Decimal(1)
    for piece in _PIECE.findall(text):
        if piece in "元圆圓块":
            total, section, digit, unit = total + section + digit, Decimal(0), Decimal(0), Decimal("1.0")
        elif piece in _COINS:
            total, digit = total + digit * _COINS[piece], Decimal(0)
        elif piece in "万萬亿億":
            unit = _value(piece)
            lower = total % unit
            total, section, digit = total - lower + (lower + section + digit) * unit, Decimal(0), Decimal(0)
        elif piece in "十拾廿百佰千仟":
            unit = _value(piece)
            section, digit = section + (digit or 1) * unit, Decimal(0)
        elif digit:
            raise ValueError(text)
        elif not (digit := _value(piece)):
            unit = Decimal(1)
    if 0 < digit < 10 and (unit > 10 or str(unit) == "1.0"):  # in speech, 一万五 is 15,000 and 三块五 is 3.5
        digit *= unit / 10
    return total + section + digit
