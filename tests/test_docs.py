"""The manual's Python examples run, and the example programs do what they say."""

import re

import pytest
from helpers import ROOT

from treadle import load

BLOCKS = {
    f"{page.name}-{number}": block
    for page in sorted(ROOT.glob("docs/*.md"))
    for number, block in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", BLOCKS)
def test_python_in_the_docs(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "assert " in BLOCKS[name]
    exec(BLOCKS[name], {"__name__": "example"})


def test_the_comparison(scripted):
    answers = {"longest": "the last", "Which company": "It", "25 years": "25 years", "How long": "less"}
    inputs = {"offers": load(EXAMPLES / "compare/offers")}
    result = scripted(answers=answers).run(program=EXAMPLES / "compare/program.json", inputs=inputs)
    assert result.answer["notes"][2] == "It gives a warranty of 25 years."


def test_the_tickets(scripted):
    folder = EXAMPLES / "tickets"
    inputs, labels = {"tickets": load(folder / "tickets.csv")}, {"team": load(folder / "teams.json")}
    runtime = scripted(answers={"parcel says": "shipping", "": "billing"})
    result = runtime.run(program=folder / "program.json", inputs=inputs, labels=labels)
    assert result.loops[0].counts == {"billing": 7, "technical": 0, "shipping": 1}


def test_the_repair(scripted):
    folder, start = EXAMPLES / "repair", "def discounted(price, percent):\n    return price"
    runtime = scripted(answers=[start, f"{start} * (1 - percent / 100)"], allow_code=True)
    inputs = {"module": load(folder / "shop.py"), "tests": load(folder / "tests.json")}
    assert runtime.run(program=folder / "program.json", inputs=inputs).answer.endswith("(1 - percent / 100)\n")
