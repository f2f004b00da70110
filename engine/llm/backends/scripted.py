"""An engine without a model, for tests. It writes what a script says, and only where the grammar allows it."""

import asyncio
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from functools import cache
from os.path import commonprefix
from typing import Any

from llguidance import LLMatcher
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from treadle.engine.core.settings import DEFAULT_CONTEXT
from treadle.engine.llm.backends.protocol import Chunk, Profile, Request
from treadle.engine.llm.chat import Chat
from treadle.engine.llm.decoder import NO, YES
from treadle.engine.llm.vocabulary import Vocabulary
from treadle.grammars.errors import Refused
from treadle.grammars.shorthand import AND, DONE, FINAL, JUDGED, UNSEEN, WHERE, spell
from treadle.grammars.steps import NOT_FOUND
from treadle.grammars.template import literal

NAME = "scripted"
_START, _END = "<|im_start|>", "<|im_end|>"
_KEY_ORDER = (
    *(
        "op",
        JUDGED,
        "sql",
        FINAL,
        "from",
        "file",
        "find",
        "page",
        "over",
        WHERE,
        "field",
        "do",
        "name",
        "args",
        AND,
        "task",
    ),
    *("with", "steps", "returns", "why", "expr", "message", "value", DONE, UNSEEN, "error"),
)
_RETURN, _IS_DONE = b'{"op": "return"', f', "{DONE}": true}}\n'.encode()
_LEAF, _EDIT = (b'{"answer"', b'{"label"', b'{"quote"'), (b'{"hypothesis"', b'{"name"')
_NUMBER = re.compile(rb'(?:(?<=": )|(?<=, )|(?<=\[))-?[0-9][0-9.e+-]*(?=[],}]|$)')
_ESCAPED = re.compile(rb"(?<!\\)\\u00(3c|5b)")


@cache
def builtin_chat() -> Chat:
    """A tokenizer that needs no download: every byte, and every pair of common characters."""
    common = [*map(chr, range(33, 127)), "Ġ"]
    merges = [(a, b) for a in reversed(common) for b in common]
    words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(a + b for a, b in merges)]
    tokenizer = Tokenizer(models.BPE({word: n for n, word in enumerate(words)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([_START, _END])

    def render(messages: list[dict[str, str]], reply: bool, thinking: bool, tools: Any) -> str:
        turns = "".join(f"{_START}{message['role']}\n{message['content']}{_END}\n" for message in messages)
        return turns + (f"{_START}assistant\n" if reply else "")

    return Chat(Vocabulary(tokenizer.to_str(), tokenizer.get_vocab()[_END]), render)


class ScriptedEngine:
    """A back end that follows a script in place of a model. Give it to Runtime as `engine`.

    `steps` are the instructions that the model writes and `answers` what leaves answer. Each is a list, used up in
    order, or a function of the prompt's text; `answers` can also map a phrase in the leaf's last turn to its answer.
    The runtime names results, so a step's `into` is ignored. A chain's edits are `steps` too, with their keys in order.
    `checks` answers the runtime's own yes-or-no questions, from their last turn. Without it, the script goes on.
    `attempts` lists the working and the answer of a chain's independent attempts. Further ones agree with it.
    """

    def __init__(
        self,
        steps: Iterable[Mapping[str, Any]] | Callable[[str], Mapping[str, Any]] = (),
        answers: Iterable[Any] | Mapping[str, Any] | Callable[[str], Any] = (),
        *,
        checks: Callable[[str], bool | None] = lambda turn: None,
        attempts: Iterable[tuple[str, Any]] = (),
        context: int = DEFAULT_CONTEXT,
        chat: Chat | None = None,
    ) -> None:
        self.chat = chat or builtin_chat()
        self.profile = Profile(context, model=NAME)
        self.prompts: list[str] = []
        """The text of each prompt that an output was asked for."""
        self._steps = steps if callable(steps) else _in_order(steps, "steps")
        answers = self._by_phrase(answers) if isinstance(answers, Mapping) else answers
        self._answer = answers if callable(answers) else _in_order(answers, "answers")
        self._checks, self._attempts = checks, iter(attempts)
        self._attempt: tuple[str, Any] | None = None
        self._targets: dict[tuple[Any, ...], bytes] = {}
        self._recent: deque[tuple[str, list[int]]] = deque(maxlen=4)

    def _by_phrase(self, answers: Mapping[str, Any]) -> Callable[[str], Any]:
        def answer(prompt: str) -> Any:
            turn = last_turn(prompt)
            return next((value for phrase, value in answers.items() if phrase in turn), None)

        return answer

    def _target(self, request: Request, written: bytes) -> bytes:
        """The whole output that this request continues, short of its last brace or line break."""
        prompt = request.prompt[: len(request.prompt) - request.written]
        key = (request.affinity, request.seed - request.written, hash(tuple(prompt)))
        if key not in self._targets and request.presumed is not None:
            self._targets[key] = self._independent(request, request.presumed).encode()[:-1]
        elif key not in self._targets:
            self.prompts.append(text := self.chat.vocabulary.decode(prompt))
            if _is_free(request):
                answer = self._answer(text)
                output = f"{NOT_FOUND if answer is None else answer}\n"
            elif _listed(text) is not None:
                output = f" {literal(self._answer(text))}\n"
            elif written.startswith(_LEAF):
                output = spell({written.split(b'"')[1].decode(): self._answer(text)})
            else:
                output = spell(self._steps(text) if written.startswith(_EDIT) else _ordered(self._steps(text)))
            self._targets[key] = output.encode()[:-1]
        return self._targets[key]

    def _independent(self, request: Request, presumed: str) -> str:
        """An attempt's working, which is plain text, or its answer."""
        if _is_free(request) and not request.written:
            self._attempt = next(self._attempts, None)
            return f"{self._attempt[0] if self._attempt else presumed}\n"
        return spell({"answer": self._attempt[1]}) if self._attempt else presumed

    def choose(self, request: Request, written: bytes, matcher: LLMatcher | None) -> int:
        """The next token. `written` is the output so far."""
        vocabulary, target = self.chat.vocabulary, _as_begun(self._target(request, written), written)
        if _is_free(request):
            rest = vocabulary.guidance.tokenize_bytes(target[len(written) :][:64])
            return int(rest[0] if rest else vocabulary.guidance.eos_token)

        def legal(token: int) -> bool:
            return not matcher or matcher.validate_tokens([token]) == 1

        endings = [b"}\n", b"\n", *[_IS_DONE] * target.startswith(_RETURN)]
        for whole in _spellings(target, written):
            # The output goes on in one of a few ways. A token of the usual spelling is preferred to a single byte.
            rests = [(whole + ending)[len(written) :] for ending in endings]
            spelled = [vocabulary.guidance.tokenize_bytes(rest[:size])[:1] for size in (64, 1) for rest in rests]
            near = request.allowed or [token for tokens in spelled for token in tokens]
            fitting = [t for t in near if any(rest.startswith(vocabulary.pieces[t]) for rest in rests) and legal(t)]
            if fitting:
                return max(fitting, key=lambda token: len(vocabulary.pieces[token]))
        if written.startswith(target):
            return next(token for token in request.allowed or range(len(vocabulary.pieces)) if legal(token))
        good = target[: len(commonprefix([written, target]))].decode(errors="replace")
        raise Refused(f"the grammar does not allow the script's {target.decode()}}} beyond {good}")

    def _check(self, request: Request) -> int:
        vocabulary = self.chat.vocabulary
        if (verdict := self._checks(last_turn(vocabulary.decode(request.prompt)))) is None:
            return next(iter(request.allowed or ()))
        return vocabulary.fixed((YES if verdict else NO).encode())[0]

    async def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        vocabulary = self.chat.vocabulary
        cached = max(
            (_shared(request.prompt[:-1], seen) for salt, seen in self._recent if salt == request.salt), default=0
        )
        self._recent.append((request.salt, history := list(request.prompt)))
        written = b"".join(vocabulary.pieces[token] for token in history[len(history) - request.written :])
        matcher = LLMatcher(vocabulary.guidance, request.grammar, log_level=0) if request.grammar else None
        if matcher and matcher.is_error():
            raise Refused(f"the grammar does not compile: {matcher.get_error()}")
        await asyncio.sleep(0)
        for count in range(1, request.max_tokens + 1):
            token = self._check(request) if request.is_check else self.choose(request, written, matcher)
            if matcher:
                matcher.consume_token(token)
            written += vocabulary.pieces[token]
            history.append(token)
            last = (
                count == request.max_tokens
                or token in request.stops(self.chat)
                or bool(matcher and matcher.is_stopped())
            )
            scores = {other: 0.0 if other == token else -1e9 for other in request.allowed or ()}
            yield Chunk((token,), cached, last, scores if request.scored else None)
            if last:
                return

    async def check(self) -> None:
        pass

    async def close(self) -> None:
        self._targets.clear()


def _is_free(request: Request) -> bool:
    return not (request.grammar or request.allowed)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)])


def _as_begun(target: bytes, written: bytes) -> bytes:
    """`target` without the escapes that `written` has done without, and with the numbers that it has put in quotes."""
    while not target.startswith(written[: len(target)]):
        at = len(commonprefix([written, target]))
        if escape := _ESCAPED.match(target, at):
            target = target[:at] + _unescaped(escape) + target[escape.end() :]
        elif written[at : at + 1] == b'"' and (number := _NUMBER.match(target, at)):
            target = _quoted(target, number)
        else:
            break
    return target


def _quoted(target: bytes, number: re.Match[bytes]) -> bytes:
    return b'%s"%s"%s' % (target[: number.start()], number[0], target[number.end() :])


def _spellings(target: bytes, written: bytes) -> list[bytes]:
    """The ways to go on from `written`.

    A nested value has what looks like a control token plain, and a label has it escaped. A number is in quotes where
    the model is to spell it as a text does.
    """
    if not target.startswith(written[: len(target)]):
        return []
    plain = target[: len(written)] + _ESCAPED.sub(_unescaped, target[len(written) :], count=1)
    number = _NUMBER.search(target, len(written))
    return list(dict.fromkeys([plain, target, *([_quoted(target, number)] if number else [])]))


def _listed(prompt: str) -> str | None:
    """The text to label, if the prompt ends in a list of them."""
    line = prompt.rpartition("\n")[2]
    return str(json.loads(line[:-1])) if line.startswith('"') and line.endswith('":') else None


def last_turn(prompt: str) -> str:
    """The last user turn of a prompt from the scripted engine: a frame's task and variables, or a leaf's item."""
    if (item := _listed(prompt)) is not None:
        return item
    return prompt.rpartition(f"{_START}user\n")[2].partition(_END)[0]


def _shared(a: list[int], b: list[int]) -> int:
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low


def _in_order(entries: Iterable[Any], name: str) -> Callable[[str], Any]:
    remaining = iter(entries)

    def following(prompt: str) -> Any:
        for entry in remaining:
            return entry
        raise Refused(f"the script has run out of {name}, at {json.dumps(prompt[-300:], ensure_ascii=False)}")

    return following


def _ordered(step: Mapping[str, Any]) -> dict[str, Any]:
    step = {FINAL: False, **step} if "sql" in step else step
    return {key: _ordered(step[key]) if key == "do" else step[key] for key in _KEY_ORDER if key in step}
