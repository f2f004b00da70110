"""A ReAct agent and its tools, offered to Treadle."""

from treadle import tool

__all__ = ["old_agent", "order_total", "orders_of"]

ORDERS = {"C-17": {"A1": 40.0, "A7": 12.5}, "C-04": {"B2": 99.0}}


@tool(repeatable=True)
def orders_of(customer: str) -> list[str]:
    """The ids of a customer's orders."""
    return list(ORDERS[customer])


@tool(repeatable=True)
def order_total(order: str) -> float:
    """What an order cost, in euros."""
    return next(orders[order] for orders in ORDERS.values() if order in orders)


def old_agent(question: str) -> str:
    """Answers any other question about customers."""
    # Call your own agent here. This one stands in for it.
    return f"The old agent was asked: {question}"
