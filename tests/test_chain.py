"""Chained reasoning, on the scripted engine."""

import io
import json

import pytest
from helpers import SMALL_MODEL, leaf, loop, ret, treadle
from lib.shared.random_engine import RandomEngine

from treadle import Runtime, UsageError, Verdict
from treadle.engine import events
from treadle.serving import rounds
from treadle.serving.progress import Progress
from treadle.testing import last_turn

QUESTION = "Which valve of the boiler in the north hall leaks water under pressure at night?"
DOUBT = "Is that valve really wet?"


def edit(text=None, working="The valve is wet.", evidence=None, closed=None, doubts=None, finish=None, **fields):
    conclusion = {"conclusion": "keep"} if text is None else {"conclusion": "extend", "text": text}
    if evidence:
        conclusion = {"conclusion": "replace", "evidence": evidence, "text": text}
    ending = {"doubts": doubts} if doubts else {"is_finished": False}
    if finish:
        ending = {"is_finished": True, "finished_reason": finish}
    return {"hypothesis": working, **conclusion, **({} if closed is None else {"closed": closed}), **fields, **ending}


def swap(text, doubt):
    return edit(text, evidence="Seen.", closed=[1], doubts=[doubt])


FIRST = edit("Valve 3 leaks.", doubts=[DOUBT])
FINISH = edit(working=None, closed=[1], finish="Checked.")


def problems(runtime, *, name="job"):
    found = runtime.store.history(name).standing
    return [e.problem.partition(":")[0] for _, _, e in found if isinstance(e, events.RoundFinished) and e.problem]


def test_a_chain_edits_its_state_and_gives_a_typed_answer(scripted):
    steps = [
        edit("Valve 3 leaks.", doubts=[DOUBT, "Is valve 4 dry?"]),
        edit("Valve 4 leaks.", evidence="Valve 3 is dry.", closed=[2]),
        edit("It drips.", working=None, closed=[1], finish="Checked."),
    ]
    runtime = scripted(steps, [4])
    result = runtime.reason(QUESTION, returns=int, id="job")
    assert (result.status, result.answer, result.diagnosis, result.usage.instructions) == ("done", 4, None, 3)
    assert result.state == {
        "question": QUESTION,
        "stable_conclusion": "Valve 4 leaks. It drips.",
        "hypothesis": "The valve is wet.",
        "remaining_doubts": [],
        "ruled_out": ["Valve 3 leaks."],
        "is_finished": True,
        "finished_reason": "Checked.",
    }
    assert runtime.replay("job").steps == 3 and runtime.store.result("job").state == result.state
    assert '1  round 2  => "Valve 4 leaks." (open doubts: 1)' in treadle("show", "job").stdout


@pytest.mark.parametrize(
    "steps",
    [
        [edit(finish="No conclusion.")],
        [FIRST, edit(closed=[], finish="A doubt remains.")],
        [FIRST, {"hypothesis": None, "conclusion": "replace", "text": "No evidence.", "closed": [1]}],
        [FIRST, {"hypothesis": None, "conclusion": "keep", "closed": [1], "is_finished": True}],
        [{"hypothesis": "So.", "question": "Another?"}],
    ],
)
def test_the_grammar_holds_the_rules(scripted, steps):
    """The scripted engine cannot write the last edit as it is given."""
    result = scripted(steps).reason(QUESTION, rounds=len(steps))
    assert not result.state["is_finished"] and not result.state["ruled_out"] and result.state["question"] == QUESTION


OFF_TOPIC = "Medieval poets often praised autumn gardens, nightingales, rivers and distant mountains."
PROVOKED = {
    "oscillation": ([FIRST, swap("Valve 4 leaks.", "Is valve 4 wet?")], swap("So the valve 3 leaks!", "Which valve?")),
    "idling": ([FIRST, edit(closed=[])], edit(working="The valve may be wet.", closed=[])),
    "drift": ([FIRST], edit(working=OFF_TOPIC, closed=[1])),
    "over-editing": (
        [edit("Valve 3 leaks.", working="The boiler is old.", doubts=["Is the hall cold?"])],
        edit("Valve 4 leaks.", evidence="A hunch.", closed=[]),
    ),
}


@pytest.mark.parametrize("kind", PROVOKED)
def test_a_bad_round_is_rolled_back_once_and_then_stops_the_chain(scripted, kind):
    good, bad = PROVOKED[kind]
    last_good = scripted(good).reason(QUESTION, rounds=len(good)).state
    result = scripted([*good, bad, bad]).reason(QUESTION)
    assert (result.status, result.diagnosis, result.answer, result.state) == ("unconverged", kind, None, last_good)
    runtime = scripted([*good, bad, FINISH])
    assert runtime.reason(QUESTION, id="job").answer == last_good["stable_conclusion"]
    assert problems(runtime) == [kind] and "Your last edit was undone" in last_turn(runtime.engine.prompts[-1])


@pytest.mark.parametrize(
    "steps",
    [
        [FIRST, swap("Valve 4 leaks.", "Is valve 4 wet?"), swap("Valve 3 never leaks.", "Which valve?")],
        [
            edit("A leaks more than B.", doubts=["Does B leak?"]),
            swap("Valve C.", "Valve C?"),
            swap("B leaks more than A.", "B?"),
        ],
        [FIRST, edit(closed=[]), edit(closed=[1], doubts=["Is the valve old?"]), edit(closed=[])],
        [FIRST, edit(working="Condensation gathers on cold copper, so a wet valve need not leak.", closed=[])],
        [edit("Valve 3 leaks.", working="The boiler is old.", doubts=[DOUBT]), swap("Valve 4 leaks.", "Valve 4?")],
    ],
    ids=["a negation", "another order", "idle rounds apart", "new words on topic", "a doubted conclusion"],
)
def test_what_only_looks_like_those_passes(scripted, steps):
    runtime = scripted([*steps, FINISH])
    assert runtime.reason(QUESTION, id="job").status == "done" and not problems(runtime)


@pytest.mark.parametrize("on_topic", [True, False])
def test_where_words_cannot_tell_a_leaf_judges_drift(scripted, on_topic):
    english = edit(
        "Paris.", working="Its government sits beside the Seine, in the largest city of that country.", finish="Known."
    )
    result = scripted([english, english], lambda prompt: on_topic).reason("法国的首都是哪一座城市，位于哪条河边？")
    assert (result.answer, result.diagnosis) == (("Paris.", None) if on_topic else (None, "drift"))


def test_a_capped_or_invalid_round_keeps_the_old_state(scripted):
    endless = edit(working=" ".join(f"valve {n}" for n in range(2000)), closed=[])
    runtime = scripted([FIRST, endless, endless])
    result = runtime.reason(QUESTION)
    assert (result.diagnosis, result.state["hypothesis"]) == ("invalid", "The valve is wet.") and "cap" in result.error


def test_a_users_fields_are_typed_kept_and_resumed(scripted):
    fields = {"risk": ["low", "high"], "count": {"type": "integer", "not": {"const": 0}}}
    steps = [edit("Valve 3.", doubts=[DOUBT], risk="low", count=count) for count in (0, 2)]
    assert scripted(steps).reason(QUESTION, fields=fields, rounds=1, id="job").diagnosis == "rounds"
    runtime = scripted([edit(closed=[1], risk="high", finish="Checked.")])
    state = runtime.resume("job", rounds=2).state
    assert (state["risk"], state["count"], problems(runtime), len(runtime.engine.prompts)) == (
        "high",
        2,
        ["invalid"],
        1,
    )
    with pytest.raises(UsageError, match="cannot be the name"):
        runtime.reason(QUESTION, fields={"hypothesis": str})


def test_the_prompt_stays_bounded_as_conclusions_are_ruled_out(scripted):
    runtime = scripted([FIRST, *(swap(f"Valve {n} leaks.", f"Is valve {n} wet?") for n in range(100, 160))])
    assert len(runtime.reason(QUESTION, rounds=61).state["ruled_out"]) == 60
    assert len(runtime.engine.prompts[-1]) <= len(runtime.engine.prompts[6]) + 2


def test_short_inputs_are_shown_whole_and_long_ones_searched_for_each_doubt(scripted):
    log = [f"Entry {n}: all quiet in the yard." for n in range(9000)]
    log[4000], log[7000] = "Valve 3 of the boiler leaks.", "The gasket was renewed in May."
    runtime = scripted([edit("Valve 3.", doubts=["Was its gasket renewed?"]), FINISH])
    result = runtime.reason(QUESTION, inputs={"log": log, "site": "Works 7"})
    first, second = map(last_turn, runtime.engine.prompts)
    assert "Works 7" in first and log[4000] in first and log[7000] not in first and log[7000] in second
    assert (result.sources[0].place, result.sources[0].quote) == ("item 4001", log[4000])


def test_a_check_accepts_edits_rejects_and_stops(scripted):
    verdicts = iter(
        [
            Verdict.edit(remaining_doubts=["Sure of the valve?"]),
            Verdict.reject("look again"),
            None,
            Verdict.stop("enough"),
        ]
    )
    steps = [edit("Valve 3.", finish="Plain."), FINISH, edit("It drips.", closed=[1]), edit("Badly.", finish="Plain.")]
    runtime = scripted(steps)
    result = runtime.reason(QUESTION, check=lambda round: next(verdicts), id="job")
    assert (result.diagnosis, result.state["stable_conclusion"]) == ("stopped", "Valve 3. It drips.")
    assert "Doubt 1: Sure of the valve?" in runtime.engine.prompts[1] and "look again" in runtime.engine.prompts[2]
    assert runtime.replay("job").same
    with pytest.raises(UsageError, match="had the check"):
        runtime.resume("job")


@pytest.mark.parametrize(
    ("verdict", "problem"),
    [
        (Verdict.edit(question="Other?"), "cannot change"),
        (Verdict.edit(is_finished=True), "no remaining doubt"),
        ("yes", "must return"),
    ],
)
def test_a_bad_verdict_fails_the_run_and_can_be_mended(scripted, verdict, problem):
    runtime = scripted([FIRST, FINISH])
    assert problem in runtime.reason(QUESTION, check=lambda round: verdict, id="job").error
    assert runtime.resume("job", check=lambda round: True).answer == "Valve 3 leaks."


def test_a_person_at_the_terminal(scripted, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("?\nr\nno\ne\nwrong=1\nstable_conclusion=Valve 9\n\n\n"))
    assert scripted([FIRST, FIRST, FINISH]).reason(QUESTION, check=rounds.person).answer == "Valve 9"
    assert f"+ remaining_doubts: {DOUBT}" in capsys.readouterr().err


def test_progress_shows_each_rounds_changes(scripted, capsys):
    scripted([FIRST, FINISH]).reason(QUESTION, on_event=Progress(False))
    assert capsys.readouterr().err.endswith(
        f"round 2:\n  - remaining_doubts: {DOUBT}\n    is_finished: true\n    finished_reason: Checked.\n"
    )


def test_a_fork_changes_the_state_of_a_round(scripted):
    runtime = scripted([FIRST, FINISH, FINISH])
    runtime.reason(QUESTION, id="job")
    assert runtime.fork("job", 1, set={"stable_conclusion": "Valve 8."}).answer == "Valve 8."


def test_a_program_calls_chains_as_sub_tasks(scripted):
    def steps(prompt):
        turn = last_turn(prompt)
        return FINISH if "Doubt 1" in turn else edit(f"Valve {turn.split()[1]}.", doubts=[DOUBT])

    program = [loop("xs", leaf(QUESTION, reason=True), "found"), ret("found")]
    runtime = scripted(steps)
    assert runtime.run(program=program, inputs={"xs": [1, 2]}).answer == ["Valve 1.", "Valve 2."]
    assert (
        "did not converge" in runtime.run(program=program, inputs={"xs": [1, 2]}, limits={"rounds": 1}, id="job").error
    )
    assert runtime.resume("job", rounds=2).answer == ["Valve 1.", "Valve 2."]


@pytest.mark.parametrize("seed", range(10))
def test_random_edits_never_break_the_state(seed):
    seen = []
    with Runtime(engine=RandomEngine(seed, 0.3)) as runtime:
        result = runtime.reason("Why?", fields={"sure": bool}, returns=bool, rounds=8, id="job", on_event=seen.append)
        assert runtime.replay("job").same
    assert not [e.discarded for e in seen if isinstance(e, events.Decoded) and e.discarded and not e.output.capped]
    assert result.status == ("done" if result.state["is_finished"] else "unconverged")


def test_the_command_on_a_real_model(tmp_path):
    (check := tmp_path / "rule.py").write_text(
        "from treadle import Verdict\ndef check(round):\n    return Verdict.edit(remaining_doubts=['Is 7 right?'])"
    )
    options = ["--model", SMALL_MODEL, "--engine", "transformers", "--check", check, "--rounds", 1, "--json"]
    ended = treadle("reason", "A box holds 3 red and 4 blue pens. How many pens are there?", *options)
    result = json.loads(ended.stdout)
    assert (ended.returncode, result["status"], result["state"]["remaining_doubts"]) == (
        1,
        "unconverged",
        ["Is 7 right?"],
    )
    assert "round 1:" in ended.stderr
