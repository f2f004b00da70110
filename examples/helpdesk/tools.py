"""A help desk's tools. They work on a few records in memory, where yours would call your own systems."""

from treadle import tool

ORDERS = {
    "A-1042": {"item": "desk lamp", "euros": 34.9, "parcel": "PX-771"},
    "A-1043": {"item": "office chair", "euros": 89.5, "parcel": "PX-790"},
}
PARCELS = {
    "PX-771": {"status": "lost in transit", "last_seen": "Leipzig depot"},
    "PX-790": {"status": "out for delivery", "last_seen": "Bremen depot"},
}


@tool(repeatable=True)
def find_order(order_id: str) -> dict:
    """An order's item, its price and the number of its parcel."""
    return ORDERS[order_id]


@tool(repeatable=True)
def track_parcel(parcel: str) -> dict:
    """The status of a parcel, and where it was last seen."""
    return PARCELS[parcel]


@tool(approval=True)
def refund(order_id: str) -> str:
    """Pays the price of an order back to the customer."""
    return f"Refunded {ORDERS[order_id]['euros']:.2f} euros."
