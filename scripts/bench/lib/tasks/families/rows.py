"""Questions about twelve rows of public texts, each of which must be read."""

from random import Random

from lib.tables.question import as_csv
from lib.tasks.answers import number_is, text_is
from lib.tasks.task import Row, Task


def of_reviews(name: str, pool: list[Row], filtered: bool) -> Task:
    random = Random(name)
    rows, label = random.sample(pool, 12), random.choice(["positive", "negative"])
    site = rows[0]["source"]
    table = as_csv([{"id": n, "source": row["source"], "text": row["text"].strip()} for n, row in enumerate(rows, 1)])
    count = sum(row["gold"] == label and (not filtered or row["source"] == site) for row in rows)
    text = f"How many of the reviews {f'from {site} ' * filtered}are {label}?"
    return Task(name, "rows", text, "integer", count, number_is(count), tables={"reviews": table}, aid="sql")


def of_requests(name: str, pool: list[Row], most_common: bool) -> Task:
    random = Random(name)
    domains = random.sample(sorted({row["gold"] for row in pool}), 3)
    sizes = dict(zip(domains, (6, *random.choice([(4, 2), (3, 3), (2, 4)])), strict=True))
    texts = [t for d in domains for t in random.sample([row["text"] for row in pool if row["gold"] == d], sizes[d])]
    random.shuffle(texts)
    tables = {"requests": as_csv([{"id": n, "text": text} for n, text in enumerate(texts, 1)])}
    first, second, third = (domain.replace("_", " ") for domain in sorted(domains))
    intro = f"Each request is about {first}, {second} or {third}."
    if most_common:
        text = f"{intro} Which topic is the most common?"
        return Task(name, "rows", text, "text", domains[0], text_is(domains[0]), tables=tables, aid="sql")
    asked = random.choice(domains)
    text = f"{intro} How many are about {asked.replace('_', ' ')}?"
    return Task(name, "rows", text, "integer", sizes[asked], number_is(sizes[asked]), tables=tables, aid="sql")
