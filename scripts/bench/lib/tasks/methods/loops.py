"""ReAct and Plan-then-Execute, with worked examples.

Each output is one JSON object under a grammar. Prompts only grow at the end, so the prefix cache serves them fully.
"""

import json
import tomllib
from pathlib import Path
from typing import Any

from lib.tasks.methods import chat
from lib.tasks.methods.chat import closed
from lib.tasks.methods.server import Session, Stopped
from lib.tasks.methods.toolbox import Toolbox, arguments_schema
from lib.tasks.task import MAX_STEPS, Record, Task, Trial

Schema = dict[str, Any]
PROMPTS = tomllib.loads(Path(__file__).with_name("loops.toml").read_text(encoding="utf-8"))
_PROSE = {"type": "string", "maxLength": 1000}
_PLAN = closed(plan={"type": "array", "items": {"type": "string", "maxLength": 200}, "minItems": 1, "maxItems": 6})
_PLAN_STEPS = 2 * MAX_STEPS
"""To plan and to end a step take outputs too, and those should not come out of the budget for calls."""


def _described(tool: dict[str, Any]) -> str:
    shown, notes = [], [tool["description"]]
    for key, schema in tool["parameters"].get("properties", {}).items():
        kind = {name: part for name, part in schema.items() if name != "description"}
        form = kind["type"].replace("string", "text") if kind.keys() == {"type"} else json.dumps(kind)
        shown.append(f"{key}{'' if key in tool['parameters']['required'] else '?'}: {form}")
        notes += [f"{key}: {schema['description']}"] if "description" in schema else []
    return f"{tool['name']}({', '.join(shown)}). {' '.join(notes)}"


def _answer(task: Task) -> Schema:
    if isinstance(task.returns, list):
        return {"enum": task.returns}
    if task.by_calls:
        return {"type": "string", "maxLength": chat.PROMPTS["max_unjudged_chars"]}
    return {"type": "string" if task.returns in (None, "text") else task.returns}


class Agent:
    def __init__(self, session: Session, trial: Trial, method: str) -> None:
        self.session, self.task, self.toolbox = session, trial.task, Toolbox(trial)
        self.answer = _answer(self.task)
        self._prompt = self._opening(method, bool(trial.tools))

    def _opening(self, method: str, has_tools: bool) -> str:
        task, tools = self.task, list(map(_described, self.toolbox.specifications))
        topics = ("all", "tools", f"tools and {task.aid}") if has_tools else ("all", task.aid)
        messages = [{"role": "system", "content": f"{PROMPTS['rules'][method]} {task.system}".strip()}]
        for example in PROMPTS["examples"]:
            if example["for"] in topics:
                messages += [{"role": "user", "content": example["ask"]}]
                messages += [{"role": "assistant", "content": example[method]}]
        returns = "text" if task.returns in (None, "text") else chat.answer_type(task)
        lines = [*["Tools:"] * bool(tools), *tools, *chat.material(task), f"Task: {task.text}"]
        lines += [chat.WORDS["absent"]] * task.may_be_absent
        lines += [f"Return: {'the code' if task.aid == 'test_code' else returns}"]
        return self.session.server.template.render([*messages, {"role": "user", "content": "\n".join(lines)}])

    def say(self, line: str) -> None:
        self._prompt += f"{line}\n"
        self.session.trace.append(line)

    def actions(self, **before: Schema) -> list[Schema]:
        """There are none once the budget is spent or the model is stuck."""
        tools = [] if self.toolbox.is_spent or self.toolbox.is_stuck else self.toolbox.specifications
        return [closed(**before, action={"const": tool["name"]}, args=arguments_schema(tool)) for tool in tools]

    async def ask(self, *forms: Schema) -> dict[str, Any]:
        """One output. If it is cut, a second try is sampled, with the cap doubled."""
        grammar = f"start: %json {json.dumps({'anyOf': forms, 'x-guidance': chat.SPACING})}"
        for attempt in range(2):
            most, heat = chat.MAX_TOKENS << attempt, 0.7 * attempt
            text = await self.session.complete(self._prompt, most, grammar, temperature=heat)
            try:
                output: dict[str, Any] = json.loads(text)
            except ValueError:
                self.session.discarded += 1
            else:
                self._prompt += f"{text}\n"
                return output
        raise Stopped("failed", "no usable output")

    async def act(self, output: dict[str, Any]) -> bool:
        """Whether the call worked."""
        [result] = await self.toolbox.run([(output["action"], output["args"])])
        self.say(f"Observation: {result}")
        return not self.toolbox.failures


async def react(session: Session, trial: Trial) -> Record:
    agent = Agent(session, trial, "react")
    while True:
        actions = agent.actions(thought=_PROSE) if session.outputs < MAX_STEPS - 1 else []
        output = await agent.ask(*actions, closed(thought=_PROSE, answer=agent.answer))
        if "answer" in output:
            return {"answer": output["answer"], "made": agent.toolbox.made}
        await agent.act(output)


async def plan(session: Session, trial: Trial) -> Record:
    """Plans, carries out each step with as many tool calls as it needs, and plans again after an error."""
    agent = Agent(session, trial, "plan")
    waiting, replans = (await agent.ask(_PLAN))["plan"], 2
    while waiting and session.outputs < _PLAN_STEPS:
        agent.say(f"Step: {waiting.pop(0)}")
        while "result" not in (output := await agent.ask(*agent.actions(), closed(result=_PROSE))):
            if not await agent.act(output) and replans:
                agent.say("New plan:")
                waiting, replans = (await agent.ask(_PLAN))["plan"], replans - 1
                break
    agent.say("Done.")
    return {"answer": (await agent.ask(closed(answer=agent.answer)))["answer"], "made": agent.toolbox.made}
