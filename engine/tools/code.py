"""The tool that runs model-written functions against tests, in the sandbox."""

import ast
import warnings
from typing import Any

from pydantic_monty import CollectString, MontyError

from treadle.engine.core.settings import Limits
from treadle.engine.tools.functions import Tool, from_function
from treadle.engine.tools.marks import tool
from treadle.engine.tools.sandbox import Sandbox, translate
from treadle.grammars.errors import StepError

NAME = "test_code"


def _statements(source: str) -> list[tuple[str | None, str]]:
    """A module's top-level statements with the lines above them, each with the name that it defines."""
    with warnings.catch_warnings(action="ignore"):
        nodes = ast.parse(source).body
    lines, start = source.split("\n"), 0
    found = []
    for node in nodes:
        if (end := node.end_lineno or start) > start:
            found.append((getattr(node, "name", None), "\n".join(lines[start:end])))
            start = end
    return found


def merge(base: str, code: str) -> str:
    """`base` with each function and class that `code` defines replaced or added. The rest keeps its very text."""
    kept, added = _statements(base), _statements(code)
    if not kept:
        return code
    new = {name: text.strip("\n") for name, text in added if name}
    texts = []
    for name, text in kept:
        gap = text[: len(text) - len(text.lstrip("\n"))]
        texts.append(gap + new[name] if name and name in new else text)
    old = {name or text.strip() for name, text in kept}
    fresh = [(name, text.strip("\n")) for name, text in added if (name or text.strip()) not in old]
    imports = [text for _, text in fresh if text.startswith(("import ", "from "))]
    tail = base.split("\n")[sum(text.count("\n") + 1 for _, text in kept) :]
    module = "\n".join([*imports, *texts, *tail]).rstrip("\n")
    return "\n\n\n".join([module, *(text for _, text in fresh if text not in imports)]) + "\n"


def code_tool(sandbox: Sandbox, limits: Limits) -> Tool:
    def failure(module: str, test: str) -> str | None:
        with sandbox.session(limits) as session:
            session.feed_run(module, print_callback=CollectString())
            try:
                result = session.feed_run(test, print_callback=CollectString())
            except MontyError as error:
                return f"{test} -> {translate(error, limits)}"
        return f"{test} -> False" if result is False else None

    @tool(repeatable=True, name=NAME)
    def test_code(code: str, tests: list[str], base: str | dict[str, Any] = "") -> dict[str, Any]:
        """Runs Python functions against assert statements and gives passed, failures and code.

        With base (source, or an earlier result), code replaces only the functions that it defines.
        """
        if not any(test.strip() for test in tests):
            raise ValueError("give at least one test")
        module = base if isinstance(base, str) else str(base["code"])
        try:
            module = merge(module, code)
            failures = [problem for test in tests if (problem := failure(module, test))]
        except SyntaxError as error:
            failures = [f"SyntaxError: {error.msg} in line {error.lineno}: {(error.text or '').strip()}"]
        except StepError as error:
            failures = [f"the code does not run: {error}"]
        return {"passed": not failures, "failures": failures, "code": module}

    tester = from_function(test_code)
    tester.signature.by_reference, tester.signature.tests_code = ["base"], True
    return tester
