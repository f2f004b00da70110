"""Generated tasks: chains and fan-outs of tools, and work that needs sub-tasks two deep."""

from random import Random
from typing import Any

from lib.tasks.answers import number_is, text_is
from lib.tasks.task import Task
from treadle.engine.tools.functions import Tool
from treadle.grammars.signatures import Signature

# A thing, the group that it belongs to, what the group belongs to, and what is measured of each.
WORLDS = [
    ("employee", "department", "building", "salary", "floors"),
    ("book", "author", "publisher", "pages", "staff"),
    ("flight", "airline", "alliance", "passengers", "members"),
    ("song", "album", "label", "plays", "artists"),
    ("patient", "ward", "hospital", "age", "beds"),
    ("player", "club", "league", "goals", "stadiums"),
]
NAMES = [
    *("Alder", "Birch", "Cedar", "Dune", "Ember", "Fjord", "Garnet", "Harbor", "Indigo", "Juniper", "Kestrel"),
    *("Lumen", "Maple", "Nimbus", "Onyx", "Pebble", "Quartz", "Raven", "Sable", "Topaz", "Umber", "Violet"),
    *("Willow", "Yarrow", "Zephyr"),
]


def lookup(name: str, description: str, parameter: str, table: dict[str, Any]) -> Tool:
    def find(**arguments: Any) -> Any:
        if (key := arguments[parameter].title()) not in table:
            raise LookupError(f"there is no {parameter} named {arguments[parameter]!r}")
        return table[key]

    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    returns = {str: "text", int: "integer", list: "list of text"}[type(next(iter(table.values())))]
    return Tool(Signature(name, description, schema, returns), find, repeatable=True)


class World:
    def __init__(self, random: Random) -> None:
        self.thing, self.group, self.top, self.measure, self.size = random.choice(WORLDS)
        names = iter(random.sample(NAMES, len(NAMES)))
        self.members = {next(names): [next(names) for _ in range(random.randint(3, 4))] for _ in range(3)}
        self.group_of = {thing: group for group, things in self.members.items() for thing in things}
        self.top_of = {group: next(names) for group in self.members}
        self.measures = dict(zip(self.group_of, random.sample(range(11, 99), len(self.group_of)), strict=True))
        self.sizes = {top: random.randint(5, 900) for top in self.top_of.values()}
        thing, group, top = self.thing, self.group, self.top
        self.tables: dict[str, tuple[str, str, dict[str, Any]]] = {
            f"get_{group}": (f"The {group} of one {thing}.", thing, self.group_of),
            f"get_{top}": (f"The {top} of one {group}.", group, self.top_of),
            f"list_{thing}s": (f"All the {thing}s of one {group}.", group, self.members),
            f"get_{self.measure}": (f"The {self.measure} of one {thing}.", thing, self.measures),
            f"count_{self.size}": (f"The number of {self.size} of one {top}.", top, self.sizes),
        }
        self.tools = [lookup(name, *entry) for name, entry in random.sample(list(self.tables.items()), 5)]

    def spare(self, name: str) -> Tool:
        description, parameter, table = self.tables[name]
        return lookup(f"archived_{name.partition('_')[2]}", f"{description[:-1]}, from the archive.", parameter, table)


def _task(name: str, subset: str, text: str, gold: Any, tools: list[Tool], **more: Any) -> Task:
    returns, check = ("text", text_is(gold)) if isinstance(gold, str) else ("integer", number_is(gold))
    return Task(name, "generated", text, returns, gold, check, subset, tools=lambda: tools, aid="calculate", **more)


def tool_task(name: str, shape: int) -> Task:
    w = World(random := Random(name))
    one, other = random.sample(list(w.group_of), 2)
    group, measured = w.group_of[one], f"get_{w.measure}"
    values = [w.measures[thing] for thing in w.members[group]]
    text, gold, fragile = [
        (f"Which {w.top} does the {w.group} of the {w.thing} {one} belong to?", w.top_of[group], f"get_{w.top}"),
        (f"What is the total {w.measure} of all {w.thing}s of the {w.group} {group}?", sum(values), measured),
        (
            f"How many {w.size} has the {w.top} of the {w.group} of the {w.thing} {one}?",
            w.sizes[w.top_of[group]],
            f"get_{w.group}",
        ),
        (
            f"What is the highest {w.measure} among the {w.thing}s of the {w.group} {group}?",
            max(values),
            f"list_{w.thing}s",
        ),
        (f"Add up the {w.measure} of the {w.thing}s {one} and {other}.", w.measures[one] + w.measures[other], measured),
    ][shape % 5]
    return _task(name, "tools", text, gold, w.tools, fragile=fragile, spare=w.spare(fragile))


def nested_task(name: str, shape: int, reviews: list[dict[str, Any]]) -> Task:
    """Each group needs several steps of its own, and one of those goes through the group's items."""
    w = World(random := Random(name))
    groups = list(w.members)
    if shape % 2:
        totals = {group: sum(w.measures[thing] for thing in things) for group, things in w.members.items()}
        text, best = (
            f"For each {w.group}, add up the {w.measure} of its {w.thing}s.",
            max(totals, key=totals.__getitem__),
        )
        tools, most = w.tools, f"Which {w.group} has the largest total?"
    else:
        label = random.choice(["positive", "negative"])
        totals = dict(zip(groups, random.sample([0, 1, 3], 3), strict=True))
        wanted, others = ([row["text"] for row in reviews if (row["gold"] == label) is same] for same in (True, False))
        texts = {
            g: random.sample(random.sample(wanted, n) + random.sample(others, 4 - n), 4) for g, n in totals.items()
        }
        tools = [lookup("get_reviews", f"The reviews of one {w.group}.", w.group, texts)]
        text, best = f"For each {w.group}, count its {label} reviews.", max(totals, key=totals.__getitem__)
        most = f"Which {w.group} has the most?"
    inputs = {f"{w.group}s": groups}
    if shape % 4 < 2:
        return _task(name, "nested", f"{text} {most}", best, tools, inputs=inputs)
    gap = max(totals.values()) - min(totals.values())
    text += " What is the difference between the largest result and the smallest?"
    return _task(name, "nested", text, gap, tools, inputs=inputs)
