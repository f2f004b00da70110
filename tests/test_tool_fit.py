"""What a step may be, given the model's scores for whether the tools fit and whether the task needs any."""

import math

import pytest
from helpers import call, ret, value, write

from treadle import tool
from treadle.engine.core.outputs import Output
from treadle.engine.llm.decoder import Decoder
from treadle.testing import last_turn

GIVE_UP = {"op": "return", "error": "I cannot"}


@tool(repeatable=True)
def locker_of(member: str) -> int:
    return 77


@pytest.fixture
def run(scripted, monkeypatch):
    def run(fit, is_order, needs_none, steps):
        async def odds(self, prompt, presumed, sampling):
            text = self.vocabulary.decode(prompt)
            yes = fit if "with these tools" in text else is_order if "Request:" in text else needs_none
            return math.log(yes / (1 - yes)), Output()

        monkeypatch.setattr(Decoder, "odds", odds)
        runtime = scripted(steps, tools=[locker_of])
        result = runtime.run("Which locker?")
        return result, last_turn(runtime.engine.prompts[0]).partition("Which locker?")[2].strip()

    return run


@pytest.mark.parametrize(
    ("fit", "is_order", "needs_none", "advice", "may_call", "may_answer"),
    [
        (0.9, 0.9, 0.9, "Start with a call.", True, True),
        (0.6, 0.1, 0.9, "Start with a call.", True, True),
        (0.6, 0.9, 0.1, "", True, False),
        (0.3, 0.1, 0.9, "Answer from what you know.", True, True),
        (0.3, 0.1, 0.1, "", True, False),
        (0.1, 0.1, 0.9, "Answer from what you know.", False, True),
        (0.1, 0.1, 0.1, "No tool here can do this.", False, False),
    ],
)
def test_the_scores_decide_what_is_offered(run, fit, is_order, needs_none, advice, may_call, may_answer):
    called, told = run(fit, is_order, needs_none, [call("locker_of", member="Olaf"), value(77)])
    assert (told, called.answer == 77) == (advice, may_call)
    for guess in ([value(0)], [ret("0")], [write("0"), ret("value")]):
        assert (run(fit, is_order, needs_none, guess)[0].status == "done") == may_answer
    assert run(fit, is_order, needs_none, [GIVE_UP])[0].error == "I cannot"
