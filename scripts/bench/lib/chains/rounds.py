"""Chained reasoning, beside one call that reasons in prose and a majority vote of such calls."""

import argparse
import asyncio
import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from lib.shared import common, scores
from lib.shared.vllm_server import vllm_server
from lib.tables.progress import digest, product_digest
from lib.tasks import answers
from lib.tasks.families import questions
from lib.tasks.methods import chat
from lib.tasks.methods.server import Server, Session
from lib.tasks.options import MODEL
from lib.tasks.saved import Saved
from lib.tasks.suite import Suite, in_turns
from lib.tasks.task import Outcome, Record, Task
from lib.tasks.trials import Engine, connected, run_all, started
from treadle import Runtime
from treadle.engine.core import events

SETS = ("gsm8k", "mgsm_zh", "bbh")
_VOTE_TEMPERATURE, _MOST_TOKENS = 0.7, 1024


def problems(data: Path, split: str, count: int) -> list[tuple[str, Task]]:
    suite = Suite(data, split)
    sets = {name: list(map(questions.word_problem, suite.rows_of(name)[:count])) for name in SETS[:2]}
    sets["bbh"] = suite.first(count, ["bbh"])
    return list(in_turns([(name, task) for task in tasks] for name, tasks in sets.items()))


async def chain(runtime: Runtime, task: Task) -> Record:
    seen: list[events.Event] = []
    result = await runtime.areason(task.text, returns=task.returns, on_event=seen.append)
    return {
        **result.model_dump(mode="json", include={"status", "answer", "diagnosis"}),
        "decoded": result.usage.decoded_tokens,
        "rounds": sum(isinstance(event, events.RoundStarted) for event in seen),
        "trace": [f"{event.path} {event.output.text}" for event in seen if isinstance(event, events.Decoded)],
    }


async def call(server: Server, task: Task, number: int) -> Record:
    """A problem's first call is greedy. The others are sampled, without a seed, which would kill vLLM's CPU build."""
    session, heat = Session(server), _VOTE_TEMPERATURE if number else 0.0
    reply = await chat.reasoned(session, task, _MOST_TOKENS, temperature=heat)
    return {"answer": answers.from_reply(task, reply), "decoded": session.decoded}


def majority(calls: Sequence[Record]) -> Any:
    """A tie goes to the earliest call."""
    votes = Counter(each["answer"] for each in calls if each["answer"] is not None)
    return votes.most_common(1)[0][0] if votes else None


def _is_decided(calls: Sequence[Record], size: int) -> bool:
    """Whether the calls that a vote of this size has left could not change it."""
    counts = [*sorted(Counter(each["answer"] for each in calls).values(), reverse=True), 0, 0]
    return len(calls) >= size or counts[0] > counts[1] + size - len(calls)


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self.problems = options, problems(options.data, options.split, options.count)
        self._chains, self._calls = Saved(f"chain-{product_digest()}", "rounds"), Saved("calls", "rounds")
        if options.fresh:
            self._chains.entries, self._calls.entries = {}, {}

    def _key(self, task: Task, *more: Any) -> str:
        return digest(self._options.model, task.text, chat.PROMPTS, *more)

    def chain_of(self, task: Task) -> Record:
        return self._chains.entries[self._key(task)]

    def calls_of(self, task: Task) -> list[Record]:
        calls: list[Record] = []
        while saved := self._calls.entries.get(self._key(task, len(calls))):
            calls.append(saved)
        return calls

    def vote_size(self) -> int:
        """The fewest calls that decode at least as many tokens as a chain, on average."""
        tasks = [task for _, task in self.problems]
        one = fmean(self.calls_of(task)[0]["decoded"] for task in tasks)
        return math.ceil(fmean(self.chain_of(task)["decoded"] for task in tasks) / one)

    async def measure(self, url: str) -> None:
        async with AsyncExitStack() as stack:
            server = await connected(engine := Engine(url, self._options.model), stack)
            runtime, size = await started(engine, False, stack), 1

            async def one(task: Task) -> Record:
                if self._key(task) not in self._chains.entries:
                    self._chains.put(self._key(task), await chain(runtime, task))
                while not _is_decided(calls := self.calls_of(task), size):
                    self._calls.put(self._key(task, len(calls)), await call(server, task, len(calls)))
                return {}

            tasks = [task for _, task in self.problems]
            await run_all(one, tasks, self._options.load, lambda task, _: common.say(f"  {task.id}"))
            size = self.vote_size()
            await run_all(one, tasks, self._options.load, lambda task, _: common.say(f"  {task.id}: voted"))

    def figures(self, tasks: Sequence[Task]) -> Record:
        size = self.vote_size()

        def right(answer_to: Callable[[Task], Any]) -> list[bool]:
            return [task.check(Outcome("done", answer_to(task))) for task in tasks]

        chained = right(lambda task: self.chain_of(task)["answer"])
        single = right(lambda task: self.calls_of(task)[0]["answer"])
        voted = right(lambda task: majority(self.calls_of(task)[:size]))
        chains = list(map(self.chain_of, tasks))
        return {
            "problems": len(tasks),
            "right: chain": sum(chained),
            "right: one call": sum(single),
            f"right: a vote of {size} calls": sum(voted),
            "chain - one call, points": scores.paired(chained, single, 100),
            "chain - vote, points": scores.paired(chained, voted, 100),
            "chains that finished": sum(each["status"] == "done" for each in chains),
            "chains of one round": sum(each["rounds"] == 1 for each in chains),
            "decoded tokens: chain": round(fmean(each["decoded"] for each in chains)),
            "decoded tokens: one call": round(fmean(self.calls_of(task)[0]["decoded"] for task in tasks)),
        }

    def by_set(self) -> dict[str, Record]:
        groups = {name: [task for own, task in self.problems if name in (own, "all")] for name in (*SETS, "all")}
        return {name: self.figures(tasks) for name, tasks in groups.items()}


def report(found: dict[str, Record]) -> str:
    return common.table([["", *found], *([key, *(each[key] for each in found.values())] for key in found["all"])])


def options_from(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = common.parser(__doc__)
    parser.set_defaults(model=MODEL)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the folder of public data sets")
    parser.add_argument("--split", choices=("test", "tune"), default="test", help="every fourth row is for tuning")
    parser.add_argument("--count", type=int, default=50, help="problems from each set (50)")
    parser.add_argument("--load", type=int, default=48, help="problems at once (48)")
    common.check_server(parser, options := parser.parse_args(arguments))
    return options


def main() -> None:
    options = options_from()
    benchmark, flags = Benchmark(options), (f"--{argument}" for argument in options.engine_arg or ())
    with ExitStack() as stack:
        url = stack.enter_context(vllm_server(options.model, *flags)) if options.engine == "vllm" else options.engine
        asyncio.run(benchmark.measure(url.rstrip("/").removesuffix("/v1")))
    found = benchmark.by_set()
    print(json.dumps(found) if options.json else f"{options.model}, {common.hardware()}\n\n{report(found)}")


if __name__ == "__main__":
    main()
