"""A nested job on a scripted engine that depends only on its prompts, and that logs every call."""

import json
import os
import random
import re
import time

from helpers import call, leaf, loop, ret, var

from treadle import Runtime, tool
from treadle.engine import events
from treadle.testing import ScriptedEngine, last_turn

SHELVES = ["north", "south", "east", "west"]
TASK = "Count the heavy boxes and file the count."


def steps(prompt):
    turn, done = last_turn(prompt), prompt.rpartition("assistant\n")[2].count("\n=> ")
    if TASK in turn:
        per_shelf = {"op": "call", "task": "Count on this shelf.", "steps": True, "returns": "integer"}
        return [loop("shelves", per_shelf), call("file_note", text="counted"), ret("results")][done]
    return [
        call("boxes", shelf=var("item")),
        loop("boxes", leaf("Is it heavy?", returns=["heavy", "light"])),
        call("file_note", text=var("item")),
        ret("results.count('heavy')"),
    ][done]


def answer(prompt):
    return "heavy" if int(re.search(r"\d+", last_turn(prompt))[0]) % 3 else "light"


def tools(log, pause=lambda: None):
    @tool(repeatable=True)
    def boxes(shelf: str) -> list[str]:
        """The boxes on a shelf."""
        log(f"boxes {shelf}")
        pause()
        return [f"{shelf} box {n}" for n in range(3 + SHELVES.index(shelf))]

    def file_note(text: str) -> str:
        """Files a note."""
        pause()
        log(f"note {text}")
        pause()
        return "filed"

    return [boxes, file_note]


def main(folder, seed):
    """Runs the job in a folder, or resumes it."""
    descriptor = os.open(folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    jitter = random.Random(seed)

    def log(line):
        os.write(descriptor, f"{line}\n".encode())

    def pause():
        time.sleep(jitter.random() * 0.004)

    def listen(event):
        """The journal has an event before a listener hears of it."""
        if isinstance(event, events.Decoded):
            log(f"decoded {event.path}")
        elif isinstance(event, events.ToolFinished) and event.name == "boxes":
            log(f"listed {event.value[0].split()[0]}")

    engine = ScriptedEngine(steps, answer)
    with Runtime(engine=engine, tools=tools(log, pause), store=folder / "runs.db") as runtime:
        runtime.run(program=[ret("1")], store=False)
        log("ready")
        if runtime.store.status("job"):
            result = runtime.resume("job", on_event=listen)
        else:
            result = runtime.run(TASK, inputs={"shelves": SHELVES}, id="job", on_event=listen)
        while result.pending:
            # A person would look at what was filed. Here the log says whether the call took effect.
            waiting = result.pending[0]
            filed = f"note {waiting.arguments['text']}\n" in (folder / "log").read_text()
            result = runtime.approve("job", at=waiting.step, on_event=listen, **({"result": "filed"} if filed else {}))
        (folder / "result").write_text(json.dumps([result.status, result.answer, result.usage.instructions]))
