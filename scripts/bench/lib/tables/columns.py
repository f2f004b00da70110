"""Makers of seeded columns. Each is given the random source and the row so far."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, timedelta
from random import Random
from typing import Any

from lib.tables.question import as_csv

Maker = Callable[[Random, dict[str, Any]], Any]


def table(seed: str, count: int, columns: Mapping[str, Maker | Sequence[Any]]) -> str:
    """CSV text. A column is a maker, or its values in order."""
    random, rows = Random(seed), []
    for index in range(count):
        rows.append(row := dict[str, Any]())
        for name, column in columns.items():
            row[name] = column(random, row) if callable(column) else column[index]
    return as_csv(rows)


def codes(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number:0{len(str(count))}}" for number in range(1, count + 1)]


def pick(values: Sequence[Any]) -> Maker:
    """Some values are up to four times as common as others."""
    weights = [1 + 3 * n / len(values) for n in range(len(values))]
    Random(str(values[0])).shuffle(weights)
    return lambda random, row: random.choices(values, weights)[0]


def whole(low: int, high: int) -> Maker:
    return lambda random, row: random.randint(low, high)


def amount(low: float, high: float, digits: int = 2) -> Maker:
    """Small amounts are the more common."""
    return lambda random, row: round(low + (high - low) * random.random() ** 2, digits or None)


def part_of(column: str, low: float, high: float, digits: int = 0) -> Maker:
    return lambda random, row: round(row[column] * random.uniform(low, high), digits or None)


def day(first: str, last: str) -> Maker:
    start = date.fromisoformat(first)
    return lambda random, row: start + timedelta(random.randint(0, (date.fromisoformat(last) - start).days))


def moment(first: str, last: str) -> Maker:
    days = day(first, last)
    return lambda random, row: (
        datetime.fromisoformat(str(days(random, row))) + timedelta(minutes=round(random.triangular(0, 1439, 660)))
    )


def days_after(column: str, low: int, high: int) -> Maker:
    return lambda random, row: row[column] + timedelta(random.randint(low, high))


def sometimes(share: float, maker: Maker) -> Maker:
    """Null in the other rows."""
    return lambda random, row: maker(random, row) if random.random() < share else None


def where(column: str, value: Any, maker: Maker) -> Maker:
    """Null in the other rows."""
    return lambda random, row: maker(random, row) if row[column] == value else None


def prose(*parts: str, joint: str = " ") -> Maker:
    """A free text, with one of each part's phrases. Bars separate them."""
    return lambda random, row: joint.join(random.choice(part.split("|")) for part in parts)
