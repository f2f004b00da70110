"""Quality and tokens of chained reasoning against its rounds, beside one chain-of-thought call and a majority vote."""

import argparse
import asyncio
import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from lib.shared import common, scores
from treadle import Round, Verdict, load
from treadle.engine.core import events
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.settings import Limits
from treadle.engine.interpreter.chain.checks import Check
from treadle.engine.llm.backends.start import start_backend
from treadle.engine.llm.decoder import Decoder, Sampling
from treadle.engine.prompts import wording
from treadle.engine.prompts.chain import ChainPromptBuilder
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.runner import run_request
from treadle.engine.runtime.spec import Caller
from treadle.engine.tools.grants import Grants
from treadle.grammars import jsontext
from treadle.grammars.reasoning import State
from treadle.grammars.schemas import REASONING
from treadle.grammars.steps import answer_template
from treadle.grammars.template import seq
from treadle.grammars.types import ValueType

SETS = ("svamp", "gsm8k")
CAPS = (1, 3, 5, 8)
NUMBER = ValueType.of("number")
THOUGHT = seq('{"thought": "', REASONING, ', "answer":', NUMBER.template, "}")
RULES = 'Solve the problem. Reason step by step in "thought", then give the "answer". Reply with one JSON object.'
VOTE_TEMPERATURE = 0.7
Record = dict[str, Any]


def _worked_examples() -> tuple[tuple[str, str], ...]:
    """The chain's own examples that end in a number, as single calls."""
    pairs = []
    for example in wording.load("chain")["examples"]:
        edit = json.loads(example["edit"])
        working, conclusion = (
            edit.get("hypothesis") or example.get("hypothesis"),
            edit.get("text") or example.get("stable_conclusion"),
        )
        if working and (number := conclusion.split()[0]).isdigit():
            pairs.append((f"Question: {example['question']}", json.dumps({"thought": working, "answer": int(number)})))
    return tuple(pairs)


def _doubt_once(shown: Round) -> Verdict | None:
    if shown.number == 1 and not shown.after.remaining_doubts:
        return Verdict.edit(remaining_doubts=["Does the working use the right numbers, and answer what was asked?"])
    return None


class Bench:
    def __init__(self, resources: Resources, decoder: Decoder) -> None:
        self.resources, self.decoder = resources, decoder

    async def thought(self, question: str, sample: int) -> Record:
        """The first sample is greedy. Like a round, one that reaches its cap is tried again with the cap doubled."""
        chat, tokens = self.decoder.chat, 0
        prompt = [
            *chat.opening(RULES, _worked_examples()),
            *chat.vocabulary.encode(f"Question: {question}"),
            *chat.reply,
        ]
        for scale in (1, 2):
            heat = VOTE_TEMPERATURE if sample or scale > 1 else 0.0
            output = await self.decoder.decode(prompt, THOUGHT, Sampling(heat, 1000 * sample + scale, scale))
            tokens += output.cost.decoded_tokens
            if not output.problem:
                return {"answer": json.loads(output.text)["answer"], "tokens": tokens}
        return {"answer": None, "tokens": tokens}

    async def number_in(self, state: dict[str, Any]) -> Any:
        """The answer that the chain would give if it ended with this state."""
        prompt = (
            await ChainPromptBuilder(self.decoder, {}, {}, 0).turn(State(**state), returns=NUMBER)
            + self.decoder.chat.reply
        )
        output = await self.decoder.decode(prompt, answer_template(NUMBER, False), Sampling())
        return None if output.problem or not state["stable_conclusion"] else json.loads(output.text)["answer"]

    async def chain(self, question: str, check: Check | None) -> Record:
        """One chain of up to 8 rounds. No prompt names the limit, so its first N rounds are the chain of at most N."""
        seen: list[events.Event] = []
        request = RunRequest(task=question, returns="number", mode="reason", limits={"rounds": max(CAPS)})
        result = await run_request(self.resources, request, Caller(seen.append, check=check))
        rounds: list[Record] = []
        for event in seen:
            if isinstance(event, events.RoundStarted):
                rounds.append({"tokens": 0, "answer": rounds[-1]["answer"] if rounds else None, "edits": []})
            elif isinstance(event, events.Decoded):
                rounds[-1]["tokens"] += (last := event.output.cost.decoded_tokens)
            elif isinstance(event, events.RoundFinished) and not event.problem:
                retyped = len(self.decoder.vocabulary.encode(jsontext.dump(event.state)))
                answer = result.answer if event.state["is_finished"] else await self.number_in(dict(event.state))
                rounds[-1] |= {"answer": answer, "edits": [last, retyped]}
        return {"rounds": rounds, "done": result.status == "done", "diagnosis": result.diagnosis}

    async def one(self, row: Record, doubted: bool) -> Record:
        question = row["question"]
        record = {"gold": float(row["gold"]), "chain": await self.chain(question, None)}
        if doubted:
            record["doubted"] = await self.chain(question, Check.of(_doubt_once))
        votes, budget = [await self.thought(question, 0)], _tokens(record["chain"], max(CAPS))
        while (
            _affordable(votes, budget) == len(votes)
            and sum(v["tokens"] for v in votes) * (1 + 0.5 / len(votes)) < budget
        ):
            votes.append(await self.thought(question, len(votes)))
        return {**record, "votes": votes}


def _tokens(chain: Record, cap: int) -> int:
    return sum(entry["tokens"] for entry in chain["rounds"][:cap])


def _affordable(votes: Sequence[Record], budget: int) -> int:
    """The number of samples whose tokens come nearest to the budget."""
    return min(range(1, len(votes) + 1), key=lambda n: abs(sum(vote["tokens"] for vote in votes[:n]) - budget))


def _right(answer: Any, record: Record) -> bool:
    return answer is not None and abs(answer - record["gold"]) < 1e-3


def _chained(record: Record, cap: int, key: str = "chain") -> tuple[bool, int]:
    """A chain that has not converged within the limit has no answer."""
    chain = record[key]
    converged = chain["done"] and len(chain["rounds"]) <= cap
    return converged and _right(chain["rounds"][-1]["answer"], record), _tokens(chain, cap)


def _voted(record: Record, budget: int) -> tuple[bool, int]:
    votes = record["votes"][: _affordable(record["votes"], budget)]
    winners = Counter(vote["answer"] for vote in votes if vote["answer"] is not None).most_common(1)
    return bool(winners) and _right(winners[0][0], record), sum(vote["tokens"] for vote in votes)


def _means(outcomes: Sequence[tuple[bool, int]]) -> dict[str, float]:
    return {"accuracy": fmean(right for right, _ in outcomes), "decoded_tokens": fmean(n for _, n in outcomes)}


def _course(records: Sequence[Record], key: str) -> Record:
    chains = [(record, record[key]) for record in records if key in record]
    ends = [[_right(chain["rounds"][n]["answer"], record) for n in (0, -1)] for record, chain in chains]
    edits = [entry["edits"] for _, chain in chains for entry in chain["rounds"] if entry["edits"]]
    return {
        "chains": len(chains),
        "rounds_used": dict(sorted(Counter(len(chain["rounds"]) for _, chain in chains).items())),
        "unconverged": dict(Counter(chain["diagnosis"] for _, chain in chains if not chain["done"])),
        "repaired": ends.count([False, True]),
        "spoiled": ends.count([True, False]),
        "decoded_per_round": fmean(decoded for decoded, _ in edits),
        "retyped_per_round": fmean(retyped for _, retyped in edits),
    }


def figures(records: Sequence[Record]) -> Record:
    single, default = (
        [_voted(record, 0) for record in records],
        [_chained(record, Limits().rounds) for record in records],
    )
    return {
        "thought": _means(single),
        "chain": {cap: _means([_chained(record, cap) for record in records]) for cap in CAPS},
        "vote": {cap: _means([_voted(record, _tokens(record["chain"], cap)) for record in records]) for cap in CAPS},
        "default_minus_thought": scores.paired([right for right, _ in default], [right for right, _ in single], 100),
        "course": _course(records, "chain"),
        **({"course_when_doubted": _course(records, "doubted")} if "doubted" in records[0] else {}),
    }


def plot(found: dict[str, Record], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.6), layout="constrained")
    for column, (name, data) in zip(
        figure.subplots(2, len(found), sharex=True, sharey="row").T, found.items(), strict=True
    ):
        for axes, key, scale, label in zip(
            column, ("accuracy", "decoded_tokens"), (100, 1), ("right, %", "decoded tokens"), strict=True
        ):
            axes.axhline(scale * data["thought"][key], color="grey", linestyle=":", label="one chain-of-thought call")
            for method, style, title in (("vote", "s--", "majority vote at equal tokens"), ("chain", "o-", "chain")):
                axes.plot(CAPS, [scale * data[method][cap][key] for cap in CAPS], style, label=title)
            axes.set(ylabel=label, xticks=CAPS)
        column[0].set_title(name)
        column[1].set_xlabel("most rounds")
    for axes in figure.axes:
        axes.set_ylim(0, 1.15 * max(other.dataLim.y1 for other in axes.get_shared_y_axes().get_siblings(axes)))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def report(found: dict[str, Record]) -> str:
    def cell(means: dict[str, float]) -> str:
        return f"{100 * means['accuracy']:.0f}% / {means['decoded_tokens']:.0f}"

    rows = [["right / decoded tokens", *found], ["one call", *(cell(data["thought"]) for data in found.values())]]
    for method in ("chain", "vote"):
        rows += [[f"{method}, {cap} rounds", *(cell(data[method][cap]) for data in found.values())] for cap in CAPS]
    notes = (f"{name} {key}: {data[key]}" for name, data in found.items() for key in list(data)[3:])
    return "\n".join([common.table(rows), "", *notes, common.hardware()])


async def measure(options: argparse.Namespace, backend: Any = None) -> dict[str, Record]:
    settings, own = common.settings_of(options), backend is None
    saved = common.Saved(f"rounds-{options.split}", [*common.PRODUCT, Path(__file__)], settings, options.fresh)
    rows = {}
    for name in SETS:
        split = [
            row
            for n, row in enumerate(load(options.data / f"{name}.jsonl"))
            if (n % 4 == 0) == (options.split == "tune")
        ]
        rows[name] = Random(0).sample(split, len(split))[: options.count]
    waiting = [
        (row, n < options.doubted)
        for chosen in rows.values()
        for n, row in enumerate(chosen)
        if row["id"] not in saved.entries
    ]
    if waiting:
        backend = backend or await start_backend(settings)
        resources, turns = Resources(settings, Limits(), Grants(), False, backend), asyncio.Semaphore(options.load)
        bench = Bench(resources, await resources.engine())

        async def one(row: Record, doubted: bool) -> None:
            async with turns:
                saved.put(row["id"], await bench.one(row, doubted))

        try:
            await asyncio.gather(*(one(*entry) for entry in waiting))
        finally:
            await resources.close()
            if own:
                await backend.close()
    return {name: figures([saved.entries[row["id"]] for row in chosen]) for name, chosen in rows.items()}


def options_from(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = common.parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the folder of public data sets")
    parser.add_argument("--split", choices=("test", "tune"), default="test", help="every fourth row is for tuning")
    parser.add_argument("--count", type=int, default=75, help="problems from each set")
    parser.add_argument("--doubted", type=int, default=20, help="of those, how many also run with a doubt forced in")
    parser.add_argument("--load", type=int, default=48, help="problems at once")
    parser.add_argument("--plot", type=Path, default=common.ROOT / ".bench/rounds.png", metavar="FILE")
    return parser.parse_args(arguments)


def main() -> None:
    options = options_from()
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "12")
    plot(found := asyncio.run(measure(options)), options.plot)
    common.say(f"the plot is {options.plot}")
    print(json.dumps(found) if options.json else report(found))


if __name__ == "__main__":
    main()
