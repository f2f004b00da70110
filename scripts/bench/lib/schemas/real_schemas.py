"""Real JSON Schemas as `returns`: how many can be used, and whether an invalid value is ever returned."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, validators

from lib.shared import common
from lib.shared.random_engine import RandomEngine
from treadle import Result, Runtime, UsageError, load
from treadle.engine.llm.backends import models
from treadle.engine.llm.chat import Chat
from treadle.testing import ScriptedEngine

RANDOM_RUNS = 3


def _ask(engine: ScriptedEngine, schema: Any, retries: int) -> Result:
    with Runtime(engine=engine, store=False, limits={"retries": retries}) as runtime:
        return runtime.run(program=[{"op": "call", "task": "Give one.", "returns": schema}], returns=schema)


def examine(row: dict[str, Any], chat: Chat, counts: Counter[str]) -> str | None:
    """Why the schema is of no use, if it is: neither a model that knows its instances nor a random one gave a value."""
    schema, given = row["schema"], []
    judge = validators.validator_for(schema, default=Draft202012Validator)(schema)
    try:
        for instance in row["gold"]:
            data, kind = instance["data"], "valid" if instance["valid"] else "invalid"
            result = _ask(ScriptedEngine(answers=lambda _, data=data: data, chat=chat), schema, 2 * instance["valid"])
            came_back = result.status == "done" and result.answer == data
            counts[f"{kind} instances"] += 1
            counts[f"{kind} instances returned"] += came_back
            given.append(result)
        given += [_ask(RandomEngine(seed, 0.7, chat=chat), schema, 0) for seed in range(RANDOM_RUNS)]
    except UsageError as error:
        return f"refused: {error}"
    answers = [result.answer for result in given if result.status == "done"]
    counts["values returned"] += len(answers)
    counts["of those, invalid for jsonschema"] += sum(not judge.is_valid(answer) for answer in answers)
    return None if answers else f"no value: {given[-1].error}"


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="holds jsonschemabench.jsonl")
    options = parser.parse_args()
    chat, counts = models.make_chat(models.load_tokenizer(models.locate(options.model, weights=False))), Counter[str]()
    for row in load(options.data / "jsonschemabench.jsonl"):
        counts["schemas"] += 1
        if problem := examine(row, chat, counts):
            common.say(f"{row['id']}: {problem}")
        counts["usable"] += not problem
    print(json.dumps(counts) if options.json else common.table([["", "count"], *sorted(counts.items())]))


if __name__ == "__main__":
    main()
