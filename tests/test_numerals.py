"""A number that the model spells as JSON does not is finished, and keeps its meaning."""

import pytest
from helpers import call, leaf, ret, value

from treadle.grammars.numerals import as_json
from treadle.testing import ScriptedEngine

MARK = 987654321


class Writes(ScriptedEngine):
    """It writes `bare` in place of the script's mark."""

    def __init__(self, bare, *script, **options):
        super().__init__(*script, **options)
        self.bare = bare

    def _target(self, request, written):
        return super()._target(request, written).replace(str(MARK).encode(), self.bare.encode())


@pytest.mark.parametrize(
    ("bare", "returns", "answer"),
    [
        ("1/4", "number", 0.25),
        ("-3/2", None, -1.5),
        ("12:33", None, "12:33"),
        ("09:40", None, "09:40"),
        ("2026-11-30", None, "2026-11-30"),
        ("11/30/2026", None, "11/30/2026"),
        ("007", None, "007"),
        ("1.05e-05", None, 1.05e-05),
    ],
)
def test_an_answer(scripted, real_chat, bare, returns, answer):
    runtime = scripted(engine=Writes(bare, [value(MARK)], chat=real_chat))
    result = runtime.run("Go", returns=returns)
    assert (result.answer, result.usage.discarded_outputs) == (answer, 0)
    assert runtime.replay(result.id).same


def test_an_argument_and_a_field(scripted, real_chat):
    def percent(share: float) -> float:
        return 100 * share

    engine = Writes("1/4", [call("percent", share=MARK), ret("percent")], [{"share": MARK}], chat=real_chat)
    runtime, schema = scripted(engine=engine, tools=[percent]), {"properties": {"share": {"type": "number"}}}
    assert runtime.run("Go").answer == 25
    assert runtime.run(program=[leaf("Give one.", returns={"type": "object", **schema})]).answer == {"share": 0.25}


@pytest.mark.parametrize("text", ['{"a": "1/4 at 12:33"}', '["\\" 1/4", 100, -0.05, 1e-05]', '{"why": "So 1/4 \\'])
def test_texts_and_plain_numbers_stay_as_they_are(text):
    assert as_json(text) == text
