"""The manual's Python examples run, and the example programs do what they say."""

import json
import re
import subprocess
import sys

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


def test_the_command_reference_is_current():
    made = subprocess.run([sys.executable, ROOT / "scripts/cli_docs.py"], capture_output=True, text=True, check=True)
    assert made.stdout == (ROOT / "docs/cli.md").read_text(), "run scripts/cli_docs.py > docs/cli.md"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (file, anchor)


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


def test_the_files_that_users_write(scripted, tmp_path):
    page = (ROOT / "docs/formats.md").read_text()
    schema, labels, rows, tools, _, program, requests, check, _ = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    for name, text in {"rows.csv": rows, "tools.py": tools, "requests.jsonl": requests, "check.py": check}.items():
        (tmp_path / name).write_text(text)
    invoice = {"supplier": "Alder", "due": None, "total": 5}
    steps = [{"op": "return", "value": invoice}]
    assert scripted(steps).run("Make an invoice.", returns=json.loads(schema)).answer == invoice
    runtime = scripted(answers=lambda prompt: "shipping")
    results = runtime.batch(tmp_path / "rows.csv", task="Which?", labels={"team": json.loads(labels)})
    assert [result.answer for result in results] == ["shipping"] * 2
    stock = [{"op": "call", "name": "stock", "args": {"product": "desk"}}]
    assert scripted(tools=[tmp_path / "tools.py"]).run(program=stock).answer == 4
    assert scripted(answers=[True]).run(program=json.loads(program), inputs={"notes": ["Fire"]}).answer == 1
    runtime = scripted(lambda prompt: {"op": "return", "value": 7.5 if "Add the prices" in prompt else "hot"})
    assert [result.answer for result in runtime.batch(tmp_path / "requests.jsonl")] == ["hot", 7.5]
    edit = {"hypothesis": "So.", "conclusion": "extend", "text": "5", "is_finished": True, "finished_reason": "So."}
    assert scripted([edit] * 2).reason("How much?", check=tmp_path / "check.py").diagnosis == "rejected"
