"""The values of a schema's `format`: for each, what the model is told, what it can write and what judges it."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache
from ipaddress import IPv4Interface, IPv4Network, IPv6Interface, IPv6Network
from typing import Any

import pydantic

from treadle.grammars.patterns import compiled

COMPARISONS: dict[str, tuple[Callable[[Any, Any], bool], str]] = {
    "formatMinimum": (operator.ge, "at least"),
    "formatExclusiveMinimum": (operator.gt, "more than"),
    "formatMaximum": (operator.le, "at most"),
    "formatExclusiveMaximum": (operator.lt, "less than"),
    "formatMultipleOf": (lambda value, step: not value % step, "a multiple of"),
}
"""Keywords that bound a date, a time, a duration or a decimal number that is written as text."""


@cache
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(getattr(pydantic, kind) if isinstance(kind, str) else kind)


@cache
def _standard(name: str) -> Any:
    import jsonschema_rs

    return jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True)


@dataclass(frozen=True, slots=True)
class Format:
    """One value of `format`: how it is described, written and checked."""

    form: str
    """How a value is written, in words for the model."""
    pattern: str = ""
    """The texts that the grammar allows. It may match some that are not valid."""
    standard: str = ""
    """The format of JSON Schema that judges a value."""
    kind: Any = None
    """The type, or the name of one of pydantic's, that reads a value."""

    def parse(self, text: str) -> Any:
        """The value that `text` stands for. Raises ValueError."""
        if self.standard:
            if not _standard(self.standard).is_valid(text):
                raise ValueError(text)
        elif self.pattern and not re.fullmatch(self.pattern, text):
            raise ValueError(text)
        if self.kind is re.Pattern:
            return compiled(text)
        try:
            return _adapter(self.kind).validate_python(text) if self.kind else text
        except ArithmeticError as error:
            raise ValueError(text) from error

    def compares(self, holds: Callable[[Any, Any], bool], value: Any, bound: Any) -> bool:
        """Whether `holds(value, bound)`. If only one of two times has a zone, their clock readings are compared."""
        if not self.kind:
            return True
        try:
            bound = self.parse(str(bound))
            if isinstance(value, datetime | time) and (value.tzinfo is None) != (bound.tzinfo is None):
                value, bound = value.replace(tzinfo=None), bound.replace(tzinfo=None)
            return holds(value, bound)
        except ValueError, TypeError, ArithmeticError:
            return False


_YEAR = "([0-9]{3}[1-9]|[0-9]{2}[1-9]0|[0-9][1-9]00|[1-9]000)"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|([0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
_MINUTE, _SECOND = "([01][0-9]|2[0-3]):[0-5][0-9]", r":[0-5][0-9](\.[0-9]{1,9})?"
_CLOCK, _ZONE = f"{_MINUTE}({_SECOND})?", "([Zz]|[+-]([01][0-9]|2[0-3]):?[0-5][0-9])"
_RFC_TIME = f"{_MINUTE}{_SECOND}(Z|[+-]{_MINUTE})"


def _units(letters: str) -> str:
    """A pattern for one or more amounts, with these units in this order."""
    each = [rf"([0-9]{{1,9}}(\.[0-9]{{1,9}})?{letter})" for letter in letters]
    ways = (first + "".join(f"{later}?" for later in each[n + 1 :]) for n, first in enumerate(each))
    return f"({'|'.join(ways)})"


_DURATION = f"-?(P({_units('YMWD')}(T{_units('HMS')})?|T{_units('HMS')})|{_MINUTE}{_SECOND})"

_HEX = "[0-9a-fA-F]"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4, _GROUP = rf"{_OCTET}(\.{_OCTET}){{3}}", f"{_HEX}{{1,4}}"


def _groups(most: int) -> str:
    """A pattern for up to `most` groups of an IPv6 address."""
    return f"({_GROUP}(:{_GROUP}){{0,{most - 1}}})?" if most else ""


_IPV6_WAYS = [f"({_GROUP}:){{6}}({_GROUP}:{_GROUP}|{_IPV4})", *(f"{_groups(n)}::{_groups(7 - n)}" for n in range(8))]
_IPV6 = f"({'|'.join([*_IPV6_WAYS, *(f'{_groups(n)}::({_GROUP}:){{0,{5 - n}}}{_IPV4}' for n in range(6))])})"
_NET4, _NET6 = f"{_IPV4}(/(3[0-2]|[12]?[0-9]|{_IPV4}))?", f"{_IPV6}(/(12[0-8]|1[01][0-9]|[1-9]?[0-9]))?"

_WIDE = "\u00a1-\U0010ffff"
_LABEL = f"[a-zA-Z0-9{_WIDE}]+(-+[a-zA-Z0-9{_WIDE}]+)*"
_ATOM = f"[a-zA-Z0-9!#$%&'*+/=?^_`{{|}}~{_WIDE}-]+"
_MAILBOX = rf"{_ATOM}(\.{_ATOM})*@{_LABEL}(\.{_LABEL})"
_SCHEME = "[a-zA-Z][a-zA-Z0-9+.-]*:"
_IRI = rf"([a-zA-Z0-9._~:/?#@!$&'()*+,;=\[\]{_WIDE}-]|%{_HEX}{{2}})*"
_URL = rf"{_SCHEME}[^\x00-\x20]([^\x00-\x1f]*[^\x00-\x20])?"
_POINTER = "(/([^~/]|~[01])*)*"
_DECIMAL = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
_BASE64 = "([a-zA-Z0-9+/]{4})*([a-zA-Z0-9+/]{2}==|[a-zA-Z0-9+/]{3}=)?"
_UUID = "{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}"

# llguidance's own grammar serves for the standard formats that have no pattern here.
_STANDARD = {
    "time": ("hh:mm:ss and then Z or a zone +hh:mm", _RFC_TIME),
    "date-time": ("YYYY-MM-DDThh:mm:ss and then Z or a zone +hh:mm", f"{_DATE}T{_RFC_TIME}"),
    "duration": ("ISO 8601, like P2DT1H30M", ""),
    "email": ("name@domain", ""),
    "idn-email": ("name@domain", f"{_MAILBOX}*"),
    "hostname": ("a host's name", ""),
    "idn-hostname": ("a host's name", rf"{_LABEL}(\.{_LABEL})*"),
    "ipv4": ("n.n.n.n", _IPV4),
    "ipv6": ("hexadecimal groups with colons", _IPV6),
    "uri": ("scheme://host/path", ""),
    "uri-reference": ("a URI or a relative path", _IRI.replace(_WIDE, "")),
    "iri": ("scheme://host/path", _SCHEME + _IRI),
    "iri-reference": ("a URI or a relative path", _IRI),
    "uri-template": ("a URI with {variables}", r"([^\x00-\x20{}]|\{[^\x00-\x20{}]+\})*"),
    "uuid": ("8-4-4-4-12 hexadecimal digits", _UUID.format(_HEX, _HEX, _HEX)),
    "json-pointer": ("/key/key", _POINTER),
    "relative-json-pointer": ("a count and then /key/key", f"(0|[1-9][0-9]*)(#|{_POINTER})"),
}

FORMATS = {
    **{name: Format(*entry, name) for name, entry in _STANDARD.items()},
    "date": Format("YYYY-MM-DD", _DATE, kind=date),
    "regex": Format("a regular expression", kind=re.Pattern),
    # The schema writer's formats, for Python types that take more, or less, than the standard format does.
    "iso-date-time": Format("YYYY-MM-DDThh:mm:ss, zone optional", f"{_DATE}([T ]{_CLOCK}{_ZONE}?)?", kind=datetime),
    "date-time-local": Format("YYYY-MM-DDThh:mm:ss with no zone", f"{_DATE}([T ]{_CLOCK})?", kind=datetime),
    "date-time-zoned": Format(_STANDARD["date-time"][0], f"{_DATE}[T ]{_CLOCK}{_ZONE}", kind=datetime),
    "iso-time": Format("hh:mm:ss, zone optional", f"{_CLOCK}{_ZONE}?", kind=time),
    "iso-duration": Format(_STANDARD["duration"][0], _DURATION, kind=timedelta),
    "decimal-number": Format("digits, with a point before any decimals", _DECIMAL, kind=Decimal),
    "absolute-url": Format("scheme://host/path", _URL, kind="AnyUrl"),
    "email-address": Format("name@domain", f"{_MAILBOX}+"),
    # pydantic's formats.
    **{f"uuid{n}": Format(f"a UUID of version {n}", _UUID.format(_HEX, n, "[89abAB]")) for n in (1, 3, 4, 5, 6, 7, 8)},
    "ipvanyaddress": Format("an IP address", f"{_IPV4}|{_IPV6}"),
    "ipv4interface": Format("address/prefix", _NET4, kind=IPv4Interface),
    "ipv6interface": Format("address/prefix", _NET6, kind=IPv6Interface),
    "ipvanyinterface": Format("address/prefix", f"{_NET4}|{_NET6}", kind="IPvAnyInterface"),
    "ipv4network": Format("network/prefix", _NET4, kind=IPv4Network),
    "ipv6network": Format("network/prefix", _NET6, kind=IPv6Network),
    "ipvanynetwork": Format("network/prefix", f"{_NET4}|{_NET6}", kind="IPvAnyNetwork"),
    "multi-host-uri": Format("scheme://host/path", _URL),
    "name-email": Format("Name <name@domain>", rf"[^<>\x00-\x1f]*<{_MAILBOX}+>|{_MAILBOX}+"),
    "fraction": Format("n/m", f"-?[0-9]+/[1-9][0-9]*|{_DECIMAL}", kind=Fraction),
    "base64": Format("Base64 with its padding", _BASE64),
}
FORMATS |= {"ip-address": FORMATS["ipv4"], "host-name": FORMATS["hostname"]}  # their names in draft 3
