"""The doubts that the runtime raises in a chain, and the attempts that settle them."""

import asyncio

import pytest
from lib.chains import rounds
from test_chain import edit

from treadle import Runtime, Verdict
from treadle.engine import events
from treadle.engine.interpreter.chain.driver import Chain
from treadle.engine.runtime import setups
from treadle.testing import ScriptedEngine, last_turn

QUESTION = "A tank of 90 litres loses 4 litres a day. How much is left after a week?"


def concluded(text="62 litres.", working="The tank loses 28 litres.", **fields):
    return edit(text, working, finish="Worked out.", **fields)


def reason(steps, answers=(), *, attempts=(), checks=lambda turn: None, **options):
    """The result, and the prompts of the independent attempts. The run must also replay."""
    seen, engine = [], ScriptedEngine(steps, answers, attempts=attempts, checks=checks)
    with Runtime(engine=engine) as runtime:
        result = runtime.reason(QUESTION, on_event=seen.append, **options)
        assert runtime.replay(result.id).same
    decode = engine.chat.vocabulary.decode
    return result, [decode(e.prompt) for e in seen if isinstance(e, events.Decoded) and e.path.endswith("i")]


@pytest.mark.parametrize(
    ("working", "doubts"),
    [
        ("The tank loses 7 * 4 = 24 litres.", ["7 * 4 is 28, not 24."]),
        ("The tank costs $1,200 + $300 = $1,400.", ["1200 + 300 is 1500, not 1400."]),
        ("The tank has (90 - 28) ÷ 2 = 32 litres, and 7 \\times 4 = 28.", ["(90 - 28) / 2 is 31, not 32."]),
        ("tank litres 还剩90-28=52升。", ["90-28 is 62, not 52."]),
        ("The tank has 90 / 7 = 12.86 or 90 / 7 = 12 litres, and 0.1 + 0.2 = 0.3.", []),
        ("The tank has 3 + 4 = 7 + 2 = 9 litres, and 1 / 4 = 25%.", []),
        ("The tank has x + 3 * 2 = 10 litres, 2x + 3 - 1 = 8, 3 + 4 = 2y and 2^3 + 1 = 9.", []),
        ("The tank leaks at 9:30 + 45 = 10:15, and 2,5 * 2 = 5 litres.", []),
        ("The tank has 5 x 3 + 2 = 17 litres, and 6 ÷ 1/2 = 12.", []),
        ("The tank has 3 4 + 5 = 1, (3 + 4 = 1, 07 + 1 = 9, 2(3 + 4) = 1 and 1 + 2) * (3 = 4 litres.", []),
        ("The tank has 1 / 0 = 5 litres, and 9 ** 9 ** 9 = 1.", []),
    ],
)
def test_only_a_false_sum_is_doubted(working, doubts):
    result, attempts = reason([concluded(working=working)], rounds=1)
    assert result.state["remaining_doubts"] == doubts
    assert (result.status, len(attempts)) == (("unconverged", 0) if doubts else ("done", 1))


def test_the_next_round_works_on_a_false_sum():
    mended = edit("62 litres.", "The tank has 90 - 28 = 62 litres.", "90 - 28 is 62.", [1], finish="Mended.")
    result, _ = reason([concluded("52 litres.", "The tank has 90 - 28 = 52 litres."), mended])
    assert (result.answer, result.state["ruled_out"]) == ("62 litres.", ["52 litres."])


@pytest.mark.parametrize(
    ("quote", "is_doubted"),
    [("the tank was FILLED on Monday", False), ("the tank was emptied on Monday", True), ("a leak", False)],
)
def test_a_quote_must_be_in_an_input(quote, is_doubted):
    inputs = {"log": "Note: the tank was\nfilled, on Monday."}
    result, _ = reason([concluded(working=f'The log says "{quote}".')], inputs=inputs, rounds=1)
    assert result.state["remaining_doubts"] == [f'The inputs do not say "{quote}".'] * is_doubted


def test_an_attempt_sees_the_inputs_and_nothing_of_the_state():
    _, [attempt] = reason([concluded()], inputs={"site": "Works 7"})
    assert "Works 7" in last_turn(attempt) and QUESTION in attempt and "28" not in attempt and "62" not in attempt


@pytest.mark.parametrize(
    ("ends", "answer", "ruled_out"),
    [([62], 62, []), ([58, 62], 62, []), ([58, 58], 58, ["62 litres."]), ([58, 66, 58], 58, ["62 litres."])],
)
def test_the_first_answer_that_two_attempts_reach_stands(ends, answer, ruled_out):
    result, attempts = reason([concluded()], [62], attempts=[(f"So {end}.", end) for end in ends], returns=int)
    assert (result.status, result.answer, result.state["ruled_out"]) == ("done", answer, ruled_out)
    assert len(attempts) == result.usage.instructions == len(ends)


def test_a_chain_without_agreement_is_unconverged():
    result, _ = reason([concluded()], [62], attempts=[(f"So {n}.", n) for n in (1, 2, 3)], returns=int, rounds=3)
    assert (result.status, result.diagnosis, result.answer) == ("unconverged", "rounds", None)
    assert "end elsewhere: 1; 2; 3" in result.error


def test_an_attempt_with_a_false_sum_does_not_count():
    result, _ = reason([concluded()], [62], attempts=[("90 - 20 = 62", 62)], returns=int, rounds=1)
    assert result.state["remaining_doubts"] == ["No independent attempt has confirmed the conclusion."]


@pytest.mark.parametrize("is_same", [True, False])
def test_the_model_compares_answers_in_words(is_same):
    def checks(turn):
        return is_same if "62 litres." in turn and "Sixty-two" in turn else None

    result, _ = reason([concluded()], attempts=[("So.", "Sixty-two")], checks=checks, rounds=1)
    assert result.answer == ("62 litres." if is_same else None)


def test_fields_are_looked_at_again_when_attempts_replace_the_conclusion():
    steps = [concluded(enough=True), edit(working=None, closed=[1], enough=False, finish="Checked.")]
    result, _ = reason(steps, [62], attempts=[("So.", 8)] * 2, returns=int, fields={"enough": bool})
    assert (result.answer, result.state["enough"]) == (8, False)


def test_no_attempt_overrules_the_users_conclusion():
    def check(round):
        return Verdict.edit(stable_conclusion="70 litres.") if round.number == 1 else None

    result, attempts = reason([concluded()], [62, 70], attempts=[("So.", 58)] * 2, returns=int, check=check)
    assert (result.answer, len(attempts)) == (70, 1)


def test_later_attempts_are_told_why_a_round_was_rejected():
    verdicts = iter([Verdict.reject("The week has five days."), None])
    result, attempts = reason([concluded(), concluded("70 litres.")], check=lambda round: next(verdicts))
    assert result.answer == "70 litres." and ["five days" in prompt for prompt in attempts] == [False, True]


def test_an_earlier_releases_rounds_stand_untested(scripted, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(setups, "RULES", setups.RULES - 1)
        earlier.setattr(Chain, "_tested", lambda self, path, after: asyncio.sleep(0, after))
        scripted([concluded(working="The tank has 90 - 28 = 52 litres.")], [52]).reason(QUESTION, returns=int, id="old")
    assert scripted().replay("old").same


@pytest.mark.parametrize(("ends", "winner"), [([1, 2, 2], 2), ([1, 2, 3], 1), ([None, None, 3], 3), ([None], None)])
def test_the_benchmarks_vote(ends, winner):
    assert rounds.majority([{"answer": end} for end in ends]) == winner
