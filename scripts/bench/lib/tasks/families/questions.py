"""Questions with one short answer: about a table, a passage or several documents, or to be reasoned out."""

import re

from lib.tables import wikitables
from lib.tables.question import Question
from lib.tasks.answers import as_text, number_is, numbers, overlaps, says_absent
from lib.tasks.task import Outcome, Row, Task


def about_a_table(question: Question) -> Task:
    [[gold]] = question.gold

    def check(outcome: Outcome) -> bool:
        """As WikiTableQuestions compares, but a number may come with words, as in "5 games"."""
        found = numbers(outcome.answer) if isinstance(outcome.answer, str) else []
        return any(wikitables.matches(answer, gold) for answer in [outcome.answer, *found * (len(found) == 1)])

    text = f"{question.text}\nAnswer with just the name, number or value."
    return Task(question.id, "wikitables", text, None, gold, check, tables=question.tables, aid="sql")


def about_a_passage(row: Row) -> Task:
    def check(outcome: Outcome) -> bool:
        return any(overlaps(outcome.answer, gold) for gold in row["gold"]) if row["gold"] else says_absent(outcome)

    text, inputs = f"{row['question'].strip()}\nAnswer in a few words, from the passage.", {"passage": row["text"]}
    subset = "answerable" if row["gold"] else "unanswerable"
    return Task(row["id"], "squad2", text, "text", row["gold"], check, subset, inputs, aid="search", may_be_absent=True)


def multi_hop(row: Row) -> Task:
    def check(outcome: Outcome) -> bool:
        return overlaps(outcome.answer, row["gold"])

    text, inputs = f"{row['question'].strip()}\nAnswer in a few words.", {"documents": row["paragraphs"]}
    return Task(row["id"], "hotpotqa", text, "text", row["gold"], check, inputs=inputs, aid="search")


def word_problem(row: Row) -> Task:
    gold = float(row["gold"])
    return Task(row["id"], "words", row["question"], "number", gold, number_is(gold), aid="calculate")


def puzzle(row: Row) -> Task:
    """One of BIG-Bench Hard's: it has options, or else a whole number for its answer."""
    name, text, gold = row["id"], row["question"], row["gold"]
    if labels := re.findall(r"(?m)^\(\w\)|(?<=^- ).+", text.partition("Options:")[2]):
        return Task(name, "bbh", text, labels, gold, lambda outcome: as_text(outcome.answer) == gold, row["subset"])
    return Task(name, "bbh", text, "integer", gold, number_is(int(gold)), row["subset"], aid="calculate")
