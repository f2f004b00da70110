"""Writes the number of a list item in the styles that word processors offer."""

from collections.abc import Callable
from string import ascii_lowercase

_ROMAN = {"M": 1000, "CM": 900, "D": 500, "CD": 400, "C": 100, "XC": 90, "L": 50, "XL": 40}
_ROMAN |= {"X": 10, "IX": 9, "V": 5, "IV": 4, "I": 1}
_CYRILLIC = "абвгдежзиклмнопрстуфхцчшщыэюя"


def _roman(number: int) -> str:
    text = ""
    for letters, value in _ROMAN.items():
        count, number = divmod(number, value)
        text += letters * count
    return text


def _letters(number: int, alphabet: str) -> str:
    laps, place = divmod(number - 1, len(alphabet))
    return alphabet[place] * (laps + 1)


def _ordinal(number: int) -> str:
    return f"{number}{'th' if 10 < number % 100 < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _chinese(number: int) -> str:
    digits = "〇一二三四五六七八九"
    tens, ones = divmod(number, 10)
    if tens > 9:
        return "".join(digits[int(digit)] for digit in str(number))
    return (digits[tens] if tens > 1 else "") + ("十" if tens else "") + (digits[ones] if ones else "")


STYLES: dict[str, Callable[[int], str]] = {
    "none": lambda number: "",
    "decimal": str,
    "decimalZero": "{:02}".format,
    "decimalEnclosedCircle": lambda number: chr(ord("①") + number - 1) if number <= 20 else str(number),
    "ordinal": _ordinal,
    "upperRoman": _roman,
    "lowerRoman": lambda number: _roman(number).lower(),
    "lowerLetter": lambda number: _letters(number, ascii_lowercase),
    "upperLetter": lambda number: _letters(number, ascii_lowercase).upper(),
    "russianLower": lambda number: _letters(number, _CYRILLIC),
    "russianUpper": lambda number: _letters(number, _CYRILLIC).upper(),
    **dict.fromkeys(("chineseCounting", "chineseCountingThousand", "japaneseCounting", "taiwaneseCounting"), _chinese),
}
"""By their names in Word files."""


def numeral(number: int, style: str) -> str:
    """`number` in one of `STYLES`, or in digits where the style is unknown or cannot write it."""
    return STYLES.get(style, str)(number) if number > 0 or style in ("none", "decimalZero") else str(number)
