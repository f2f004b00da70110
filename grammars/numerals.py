"""Numbers as a model writes them, which JSON has no spelling for.

Held to JSON's numbers, a model that has begun 1/3 or 12:33 goes on with whatever is left, and gives 1.0 or 12.33. So
the grammar lets it finish, and the output is then spelled as JSON.
"""

import re

WHOLE = "-?(0|[1-9][0-9]*)"
_DECIMAL = rf"{WHOLE}(\.[0-9]+)?(e[+-]?[12]?[0-9]{{1,2}})?"
_FRACTION = r"-?(0|[1-9][0-9]{0,14})\/[1-9][0-9]{0,14}"
_GROUPS = r"([0-9]+([:\/-][0-9]+)+|0[0-9]+)"
NUMERAL = f"({_DECIMAL}|{_FRACTION})"
"""The pattern of a number."""
NUMERAL_OR_GROUPS = f"({NUMERAL}|{_GROUPS})"
"""Where a text would do as well, it also takes groups of digits without quotes, such as a time, a date or 007."""
_OUTSIDE_STRINGS = re.compile(rf'"(?:[^"\\]|\\.)*+(?:"|\\?$)|(?<![0-9.e+-])(?P<bare>-?{_GROUPS})')


def as_json(written: str) -> str:
    """A model's output, or its start, with each fraction as a decimal and other groups of digits as a text."""
    return _OUTSIDE_STRINGS.sub(_spelled, written)


def _spelled(found: re.Match[str]) -> str:
    if not (bare := found["bare"]):
        return found[0]
    if re.fullmatch(_FRACTION, bare):
        numerator, denominator = map(int, bare.split("/"))
        return repr(numerator / denominator)
    return f'"{bare}"'
