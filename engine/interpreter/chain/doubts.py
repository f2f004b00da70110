"""Doubts that a working itself gives cause for: a sum that does not hold, and a quote that is in no input."""

import asyncio
import re
import unicodedata
from collections.abc import Iterator

from treadle.engine.data.passages import as_text
from treadle.engine.interpreter.frame import Frame
from treadle.engine.prompts.wording import say
from treadle.grammars.errors import StepError

_SIGNS = {"\\times": "*", "\\cdot": "*", "×": "*", " x ": " * ", "\\div": "/", "÷": "/", "−": "-", "\\$": "", "$": ""}
_EQUATION = re.compile(
    r"(?:^|(?<=[^\W\d] )|(?<=[\u4e00-\u9fff])|(?<=[=。])|(?<=\D[.,:;])|(?<=[.,;] ))"
    r"(?P<sum>[-+*/(). \d]+)= *(?P<result>-?\d+(?:\.(?P<decimals>\d+))?)(?![.,:]?[\dA-Za-z]| *[-+*/^%(\\])",
    re.MULTILINE,
)
_SUM = re.compile(r"(?!.*(\*\*|/[ \d.]*/))\(*-?\d.*[-+*/].*[\d)]")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_QUOTE = re.compile(r'"([^"\n]*)"|“([^”\n]*)”|「([^」\n]*)」')
_LEAST_QUOTED = 20
"""A quote has at least this many bytes of letters and digits. Fewer are a name or a term."""


def _equations(working: str) -> Iterator[re.Match[str]]:
    """The equations that have only arithmetic on their left and one number on their right."""
    for sign, plain in _SIGNS.items():
        working = working.replace(sign, plain)
    found = _EQUATION.finditer(_THOUSANDS.sub("", working))
    return (equation for equation in found if _SUM.fullmatch(equation["sum"].strip()))


async def false_sums(frame: Frame, working: str) -> list[str]:
    """A result may be rounded or cut to the decimals that it shows."""
    doubts = []
    for equation in _equations(working):
        left, stated = equation["sum"].strip(), equation["result"]
        try:
            value = float(await frame.run.sandbox.evaluate(left, {}, frame.run.limits))
        except StepError, SyntaxError, OverflowError:  # it only looked like arithmetic
            continue
        if abs(value - float(stated)) >= 0.999 * 10 ** -len(equation["decimals"] or ""):
            doubts.append(say("false_sum", "chain", sum=left, value=f"{value:.12g}", stated=stated))
    return doubts


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def _false_quotes(frame: Frame, working: str) -> list[str]:
    quotes = (part for found in _QUOTE.findall(working) for part in re.split(r"\.\.\.|…", "".join(found)))
    if not (long := [quote.strip() for quote in quotes if len(_letters(quote).encode()) >= _LEAST_QUOTED]):
        return []
    texts = [_letters(as_text(value)) for value in (frame.stack[-1], frame.run.system, *frame.data.values())]
    return [say("false_quote", "chain", quote=quote) for quote in long if not any(_letters(quote) in t for t in texts)]


async def doubts_about(frame: Frame, working: str) -> list[str]:
    quotes = await asyncio.to_thread(_false_quotes, frame, working) if frame.variables else []
    return list(dict.fromkeys([*await false_sums(frame, working), *quotes]))
