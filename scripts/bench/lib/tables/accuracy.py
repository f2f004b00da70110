"""Questions about tables: Treadle against one text-to-SQL request, and one request that reads the whole table."""

import argparse
import asyncio
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx

from lib.shared import common
from lib.shared.vllm_server import vllm_server
from lib.tables import analyst, baselines, reading, report, trials, wikitables
from lib.tables.progress import Progress, digest, product_digest
from lib.tables.question import Question, draw
from treadle import Runtime, TreadleError

FAMILIES = ("analyst", "reading", "wikitables")
METHODS = ("treadle", "sql", "direct")
MODEL = "HuggingFaceTB/SmolLM3-3B"


def questions_of(family: str, options: argparse.Namespace) -> list[Question]:
    if family == "analyst":
        return draw(analyst.questions(options.split), options.first)
    module = reading if family == "reading" else wikitables
    return draw(module.questions(options.split, options.data), options.first)


def methods_of(family: str, options: argparse.Namespace) -> list[str]:
    """Plain SQL has no routing to show, so it takes the questions that need reading only when answers are scored."""
    applies = {"treadle": True, "sql": family != "reading" or options.read_rows, "direct": family == "wikitables"}
    return [method for method in METHODS if method in options.methods and applies[method]]


class Benchmark:
    """It turns to the server, or starts one, only for a trial that is not saved. `engine` replaces it for Treadle."""

    def __init__(self, options: argparse.Namespace, stack: ExitStack, engine: Any = None) -> None:
        self.options, self._stack, self._engine = options, stack, engine
        self._product = product_digest()
        self._url = "" if options.engine == "vllm" else options.engine.rstrip("/").removesuffix("/v1")
        self._runtime: Runtime | None = None

    def _start(self, method: str) -> None:
        if not self._url:
            flags = (f"--{argument}" for argument in self.options.engine_arg or ())
            self._url = self._stack.enter_context(vllm_server(self.options.model, *flags))
        if method == "treadle" and not self._runtime:
            runtime = Runtime(engine=self._engine or self._url, model=self.options.model, store=False)
            self._runtime = self._stack.enter_context(runtime)
            runtime.start()

    def _key(self, method: str, question: Question) -> str:
        if method == "treadle":
            given = [question.text, question.returns, trials.limits_for(question, self.options.read_rows)]
        else:
            given = [baselines.request(method, question)]
        return digest(self.options.model, question.tables, given)

    async def _run(self, method: str, waiting: dict[str, Question], saved: Progress) -> None:
        left = iter(waiting.items())

        async def work(client: httpx.AsyncClient, name: str) -> None:
            for key, question in left:
                if method == "treadle" and self._runtime:
                    limits = trials.limits_for(question, self.options.read_rows)
                    record = await trials.run(self._runtime, question, limits)
                    if record["status"] == "failed":
                        await baselines.served_name(client)  # a run that failed for want of a server is not saved
                else:
                    record = await baselines.ask(client, name, baselines.request(method, question))
                saved.put(key, {"id": question.id, **record})
                common.say(f"  {question.id}")

        async with httpx.AsyncClient(base_url=self._url, timeout=None, trust_env=False) as client:
            name = await baselines.served_name(client)
            await asyncio.gather(*(work(client, name) for _ in range(self.options.concurrency)))

    def records(self, method: str, questions: list[Question]) -> list[trials.Record]:
        name = f"{self.options.split}-{questions[0].family}-{method}"
        saved = Progress(f"{name}-{self._product}" if method == "treadle" else name)
        keys = [self._key(method, question) for question in questions]
        pairs = zip(keys, questions, strict=True)
        if waiting := {key: question for key, question in pairs if self.options.fresh or key not in saved.entries}:
            common.say(f"{name}: {len(waiting)} runs, saved in {saved.path}")
            self._start(method)
            asyncio.run(self._run(method, waiting, saved))
        return [saved.entries[key] for key in keys]


def evaluate(options: argparse.Namespace, engine: Any = None) -> list[report.Scored]:
    scored, families = [], {family: questions_of(family, options) for family in options.families}
    with ExitStack() as stack:
        benchmark = Benchmark(options, stack, engine)
        for family, questions in families.items():
            for method in methods_of(family, options):
                for question, record in zip(questions, benchmark.records(method, questions), strict=True):
                    scored.append(trial := report.score(question, method, record, options.read_rows))
                    if options.show:
                        common.say(report.show(trial))
    return scored


def options_from(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = common.parser(__doc__)
    parser.set_defaults(model=None)
    parser.epilog = f"--engine is a vLLM server's URL. Without it, a server is started, by default for {MODEL}."
    parser.add_argument("--data", type=Path, metavar="DIR", help="the folder of public data sets")
    parser.add_argument("--split", choices=("tune", "test"), default="test")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--first", type=int, metavar="N", help="a seeded draw of N questions from each family")
    parser.add_argument("--concurrency", type=int, default=8, help="questions at once")
    parser.add_argument("--read-rows", action="store_true", help="finish the runs that need reading, and score them")
    parser.add_argument("--show", action="store_true", help="print each trial, on standard error")
    options = parser.parse_args(arguments)
    common.check_server(parser, options)
    if not options.data and set(options.families) != {"analyst"}:
        parser.error("the families reading and wikitables need --data")
    if options.concurrency < 1 or (options.first is not None and options.first < 1):
        parser.error("--concurrency and --first must be 1 or more")
    options.model = options.model or MODEL
    return options


def main() -> None:
    options = options_from()
    try:
        scored = evaluate(options)
    except httpx.HTTPError as error:
        raise SystemExit(f"the server failed, and the finished trials are saved: {error!r}") from None
    except (TreadleError, OSError) as error:
        raise SystemExit(str(error)) from None
    heading = f"{options.model}, {options.split} questions"
    print(json.dumps(report.figures(scored)) if options.json else f"{heading}\n\n{report.report(scored)}")


if __name__ == "__main__":
    main()
