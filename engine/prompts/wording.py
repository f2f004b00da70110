"""The words of all prompts, which are data: the TOML files beside this one."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from treadle.grammars import jsontext

type Opening = tuple[str, tuple[tuple[str, str], ...]]
"""A prompt's rules, and its example exchanges."""


@cache
def load(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def fingerprint() -> str:
    """A hash of all the words, by which a stored run can tell that they have changed."""
    names = sorted(file.name for file in files(__package__).iterdir() if file.name.endswith(".toml"))
    return jsontext.fingerprint([load(name.removesuffix(".toml")) for name in names])


def with_system(rules: str, system: str) -> str:
    """A prompt's rules, followed by the standing instructions."""
    return f"{rules}\n\n{system}" if system else rules


def say(key: str, file: str = "wording", /, **values: Any) -> str:
    """The text under `key`, with the names in braces filled in."""
    return str(load(file)[key]).format(**values)
