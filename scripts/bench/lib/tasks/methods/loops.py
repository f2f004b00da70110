"""One direct call, ReAct and Plan-then-Execute, on Treadle's engine, tools, sandbox, search and grammar library.

Each output is one request under a grammar. Prompts only grow at the end, so the prefix cache serves them fully.
"""

import asyncio
import json
import tomllib
from pathlib import Path
from typing import Any

from lib.tasks.public_tasks import CODE_TOOL, SANDBOX
from lib.tasks.task import Trial
from treadle.engine.core.previews import describe
from treadle.engine.core.settings import Limits
from treadle.engine.data.passages import Corpus, as_text
from treadle.engine.interpreter.retries import MAX_ATTEMPTS
from treadle.engine.llm.backends.protocol import Backend, Request
from treadle.engine.prompts.step_texts import is_reading
from treadle.engine.tools.functions import Tool, from_function
from treadle.grammars import jsontext
from treadle.grammars.cursor import Cursor
from treadle.grammars.errors import StepError
from treadle.grammars.lark import to_lark
from treadle.grammars.schemas import PROSE, json_hole
from treadle.grammars.template import Template, choice, literal, seq
from treadle.grammars.types import ValueType

PROMPTS = tomllib.loads(Path(__file__).with_name("baselines.toml").read_text(encoding="utf-8"))
MAX_STEPS = 18
"""Enough for the longest task, done one tool call at a time."""
MAX_TOKENS = 384
_PLAN = json_hole({"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 6}, {})


class Failed(Exception):
    pass


class Agent:
    def __init__(self, backend: Backend, trial: Trial, method: str) -> None:
        self.backend, self.task, self.method = backend, trial.task, method
        self.steps = self.discarded = self.errors = 0
        self._failures = 0
        self._last: tuple[str, str] | None = None
        self._repeats = 0
        self.reading = {name: value for name, value in self.task.inputs.items() if is_reading(value)}
        own = self._own_tools() if method != "direct" else []
        self.tools = {tool.signature.name: tool for tool in [*trial.tools, *own]}
        self.tokens = self._opening()

    def _own_tools(self) -> list[Tool]:
        """What Treadle has as instructions."""
        corpus = Corpus("", next(iter(self.reading.values()), []))

        def search(query: str) -> str:
            """Finds the best passages in the documents."""
            return " ".join(f"[{passage.title}] {passage.text.strip()}" for passage in corpus.search(query, 4))

        async def calculate(expression: str) -> Any:
            """Evaluates a Python expression."""
            try:
                return await SANDBOX.evaluate(expression.strip(), self.task.inputs, Limits(expr_seconds=2))
            except (StepError, ValueError) as error:
                raise ValueError(str(error)) from None

        return [CODE_TOOL] if self.task.code else [from_function(search if self.reading else calculate)]

    def _opening(self) -> list[int]:
        task, chat = self.task, self.backend.chat
        topic = "code" if task.code else "text" if self.reading else "rows" if task.inputs else "plain"
        topics = {"all", "tools", *["nested"] * bool(task.inputs)} if task.tools else {"all", topic}
        examples = tuple(
            (example.get(f"{self.method}_ask", example["ask"]).strip(), example[self.method].strip())
            for example in PROMPTS["examples"]
            if example["for"] in topics
        )
        lines = ["Tools:", *(tool.signature.summary for tool in self.tools.values())] if self.tools else []
        for name, value in task.inputs.items():
            if name not in self.reading or self.method == "direct":
                lines.append(f"{name}:\n{as_text(value)}")
        turn = "\n".join([*lines, f"Task: {task.text}", f"Return: {task.returns}"])
        return [*chat.opening(PROMPTS["rules"][self.method], examples), *chat.vocabulary.encode(turn), *chat.reply]

    def append(self, text: str) -> None:
        self.tokens += self.backend.chat.vocabulary.encode(text)

    async def ask(self, template: Template) -> dict[str, Any]:
        """One output, with Treadle's retries: sampled, and with the cap doubled."""
        vocabulary, grammar = self.backend.chat.vocabulary, to_lark(Cursor.start(template).paths)
        self.steps += 1
        for attempt in range(MAX_ATTEMPTS):
            room = min(MAX_TOKENS << attempt, self.backend.profile.context - len(self.tokens))
            if room < 1:
                break
            heat = 0.7 if attempt or self._repeats else 0.0
            request = Request(list(self.tokens), room, grammar, temperature=heat, seed=self.steps * 10 + attempt)
            tokens = [token async for chunk in self.backend.generate(request) for token in chunk.tokens]
            tokens = [token for token in tokens if token != vocabulary.guidance.eos_token]
            try:
                output: dict[str, Any] = json.loads(vocabulary.decode(tokens))
            except ValueError:
                self.discarded += 1
                continue
            self.tokens += tokens
            return output
        raise Failed("no usable output")

    def actions(self) -> list[Template]:
        return [
            seq(f'"action": {literal(name)}, "args":', tool.signature.template(self.task.inputs), "}")
            for name, tool in self.tools.items()
        ]

    def answer(self) -> Template:
        return seq('"answer":', ValueType.of(self.task.returns).template, "}")

    async def act(self, output: dict[str, Any]) -> tuple[bool, Any]:
        """Calls a tool with Treadle's retries, and like Treadle gives up after four failures or repeats in a row."""
        tool, given = self.tools[output["action"]], output["args"]
        key = (output["action"], jsontext.dump(given))
        self._repeats, self._last = self._repeats + 1 if key == self._last else 0, key
        given = {
            k: self.task.inputs.get(v["var"]) if isinstance(v, dict) and "var" in v else v for k, v in given.items()
        }
        for _ in range(MAX_ATTEMPTS if tool.repeatable else 1):
            try:
                value = await asyncio.wrap_future(tool.start(tool.arguments(given), asyncio.get_running_loop))
            except Exception as error:
                worked, value = False, f"error: {type(error).__name__}: {error}"
            else:
                worked = True
                break
        self.errors += not worked
        self._failures = 0 if worked else self._failures + 1
        if max(self._failures, self._repeats + 1) >= 4:
            raise Failed(f"stuck at {key}")
        self.append(f"\nObservation: {value if isinstance(value, str) else describe(value, 600)}\n")
        return worked, value


def _thinking(endings: list[Template]) -> Template:
    return seq('{"thought": "', PROSE, ", ", choice(endings))


async def direct(agent: Agent) -> Any:
    """One output: reasoning and the answer, or one tool call whose result is the answer."""
    output = await agent.ask(_thinking([*agent.actions(), agent.answer()]))
    return output["answer"] if "answer" in output else (await agent.act(output))[1]


async def react(agent: Agent) -> Any:
    for left in reversed(range(MAX_STEPS)):
        output = await agent.ask(_thinking([*(agent.actions() if left else []), agent.answer()]))
        if "answer" in output:
            return output["answer"]
        await agent.act(output)
    raise Failed("out of steps")


async def plan(agent: Agent) -> Any:
    """Plans, carries out each step with as many tool calls as it needs, and plans again after an error."""
    planning = seq('{"plan":', _PLAN, "}")
    waiting, replans = (await agent.ask(planning))["plan"], 2
    while waiting and agent.steps < MAX_STEPS + 6:
        agent.append(f"\nStep: {waiting.pop(0)}\n")
        while agent.steps < MAX_STEPS + 6:
            output = await agent.ask(seq("{", choice([*agent.actions(), seq('"result": "', PROSE, "}")])))
            if "result" in output:
                break
            if not (await agent.act(output))[0] and replans:
                agent.append("New plan:\n")
                waiting, replans = (await agent.ask(planning))["plan"], replans - 1
                break
    agent.append("\nDone.\n")
    return (await agent.ask(seq("{", agent.answer())))["answer"]


METHODS = {"direct": direct, "react": react, "plan": plan}
