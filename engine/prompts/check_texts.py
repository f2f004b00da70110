"""The yes-or-no questions that the runtime asks the model."""

from collections.abc import Iterator
from typing import Any

from treadle.engine.llm.decoder import Decoder
from treadle.engine.prompts.leaves import Question
from treadle.engine.prompts.wording import load, say
from treadle.grammars.types import ValueType


def check_text(key: str, **values: Any) -> str:
    return say(key, "checks", **values)


def about_a_task(decoder: Decoder, key: str, task: str, rules: str = "parts_rules") -> list[int]:
    """A user's turn that asks about a task alone."""
    return [
        *decoder.chat.opening(check_text(rules), ()),
        *decoder.vocabulary.encode(check_text(key, task=task)),
    ]


def about_two_answers(decoder: Decoder, question: str, first: str, second: str) -> list[int]:
    """A user's turn that asks whether two answers agree."""
    text = check_text("agree", question=question, first=first, second=second)
    return [*decoder.chat.opening(check_text("agree_rules"), ()), *decoder.vocabulary.encode(text)]


def by_example(decoder: Decoder, key: str, subject: str) -> list[int]:
    """A user's turn that asks about `subject`, after examples of the same question. Only its end is ever computed."""
    check = load("checks")[key]
    examples = tuple((check["turn"].format(text), answer) for text, answer in check["examples"])
    opening = decoder.chat.opening(check["rules"], examples, block=decoder.profile.block)
    return [*opening, *decoder.vocabulary.encode(check["turn"].format(subject))]


def known_cases(decoder: Decoder) -> Iterator[tuple[list[int], bool]]:
    """Prompts that ask whether a text answers a question, each with the truth."""
    for case in load("checks")["cases"]:
        for truth, key in ((True, "answered"), (False, "unanswered")):
            for asked in case[key]:
                question, further = Question(asked, ValueType.of("text"), True), check_text("states", question=asked)
                yield question.prompt(decoder, 0, case["text"], "", further=further)[0] + decoder.chat.reply, truth
