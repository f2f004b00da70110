"""The 32 small tasks whose runs give the step benchmark its steps: eight shapes, four subjects each."""

from collections.abc import Callable
from typing import Any

from treadle import tool

PRODUCTS = ["desk", "lamp", "chair", "shelf"]


@tool(repeatable=True)
def unit_price(product: str) -> float:
    """A product's price in euros."""
    return 10.0 * len(product) + 0.5


@tool(repeatable=True)
def supplier(product: str) -> str:
    """The company that makes a product."""
    return f"{product.title()}works"


@tool(repeatable=True)
def lead_time(company: str) -> int:
    """The days that a company needs to deliver."""
    return len(company)


@tool(repeatable=True)
def order_contents(order: int) -> list[str]:
    """The products in an order."""
    return PRODUCTS[order % 2 :]


TOOLS: list[Callable[..., Any]] = [unit_price, supplier, lead_time, order_contents]


def _tasks(n: int, product: str) -> list[dict[str, Any]]:
    opinions = ["Sturdy and handsome.", "It broke in a week.", "Better than I hoped.", "A poor fit and a bad smell."]
    comments = [{"id": k, "text": f"About the {product}: {text}"} for k, text in enumerate(opinions)]
    sales = [{"product": PRODUCTS[k % 4], "units": k + n} for k in range(40)]
    rules = [f"Rule {k}: staff in room {k} sign the register each morning." for k in range(60)]
    rules[10 * n + 5] = f"A {product} can be returned within {14 + n} days."
    return [
        {"task": f"What does one {product} cost?", "tools": TOOLS},
        {"task": f"What is the price of {n + 3} of the product {product}?", "tools": TOOLS},
        {"task": f"How many days does the maker of the {product} need to deliver?", "tools": TOOLS},
        {"task": f"What is the total price of the products in order {41 + n}?", "tools": TOOLS},
        {"task": f"How many of the comments on the {product} are complaints?", "inputs": {"comments": comments}},
        {"task": f"How many units of the {product} were sold?", "inputs": {"sales": sales}},
        {"task": f"Within how many days can a {product} be returned?", "inputs": {"rules": "\n\n".join(rules)}},
        {"task": f"A van carries {12 + n} boxes of 8 {product} kits, and 30 are unloaded. How many kits remain?"},
    ]


TASKS = [task for n, product in enumerate(PRODUCTS) for task in _tasks(n, product)]
