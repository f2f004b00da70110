"""What the step benchmark replays: the steps of tasks, and a JSON answer with many keys."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lib.shared import small_tasks
from lib.tasks.suite import Suite
from treadle.engine.core.requests import RunRequest
from treadle.engine.llm.chat import Chat
from treadle.grammars.steps import answer_template
from treadle.grammars.types import ValueType
from treadle.serving.step_bench import Step

FAMILIES = ("calls", "workbench", "generated", "words")
"""The public families whose tasks take steps and need no files."""
_NAMES = ["Ada Okafor", "Bo Lindqvist", "Chen Wei", "Dara Nolan", "Emil Novak", "Farah Aziz", "Gil Amaral", "Hana Sato"]
_CITIES = ["Lagos", "Uppsala", "Chengdu", "Galway", "Brno"]


def tasks(data: Path | None, count: int) -> list[tuple[RunRequest, Sequence[Any]]]:
    """So many requests, each with its tools: public tasks if their folder is given, and else the small ones."""
    if not data:
        return [
            (RunRequest(task=task["task"], inputs=task.get("inputs", {})), task.get("tools", ()))
            for task in small_tasks.TASKS[:count]
        ]
    return [
        (RunRequest(task=task.text, inputs=task.inputs, returns=task.returns, system=task.system), task.tools())
        for task in Suite(data, "test").first(count, FAMILIES)[:count]
    ]


def _order(n: int) -> dict[str, Any]:
    return {
        "customer_name": _NAMES[n % len(_NAMES)],
        "delivery_city": _CITIES[n % len(_CITIES)],
        "product_ordered": small_tasks.PRODUCTS[n % 4],
        "order_number": 410 + n,
        "quantity_ordered": 2 + n % 7,
        "unit_price_in_euros": 35 + n,
        "days_until_delivery": 3 + n % 5,
        "payment_method": ["card", "cash", "invoice"][n % 3],
        "shipping_speed": ["standard", "express"][n % 2],
        "is_already_paid": n % 3 == 0,
        "is_gift_wrapped": n % 4 == 0,
        "needs_assembly": n % 5 == 0,
    }


def answers(chat: Chat, count: int) -> list[list[Step]]:
    """For each of some orders, the one output that restates it as an object of twelve keys."""
    kinds = {str: "string", int: "integer", bool: "boolean"}
    fields: dict[str, Any] = {key: {"type": kinds[type(value)]} for key, value in _order(0).items()}
    fields |= {
        "payment_method": {"enum": ["card", "cash", "invoice"]},
        "shipping_speed": {"enum": ["standard", "express"]},
    }
    template = answer_template(ValueType.of({"type": "object", "properties": fields, "required": list(fields)}), False)
    opening = chat.opening(f"Restate the order as one line of JSON with the keys {', '.join(fields)}.", ())
    encode, found = chat.vocabulary.encode, []
    for order in map(_order, range(count)):
        text = "; ".join(f"{key.replace('_', ' ')} {value}" for key, value in order.items())
        expected = encode(json.dumps({"answer": order}))
        found.append([Step([*opening, *encode(text), *chat.reply], template, expected, continues=False)])
    return found
