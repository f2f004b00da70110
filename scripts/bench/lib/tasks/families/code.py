"""Programming tasks from MBPP. Their tests run in Treadle's sandbox, which has only a part of Python."""

import ast
import re
import warnings
from typing import Any

from lib.tasks.task import Outcome, Row, Task
from treadle.engine.core.settings import Limits
from treadle.engine.tools.code import code_tool
from treadle.engine.tools.sandbox import Sandbox

SANDBOX, LIMITS = Sandbox(), Limits(expr_seconds=2)
CODE_TOOL = code_tool(SANDBOX, LIMITS)
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign)


def definitions(answer: Any, entry_point: str) -> str:
    """The last block of code that defines the function, without the asserts and prints that follow it."""
    text = answer if isinstance(answer, str) else ""
    blocks = re.findall(r"```\w*\n(.*?)(?:```|\Z)", text, re.DOTALL) or [text]
    for block in reversed(blocks):
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = ast.parse(block.strip()).body
        except SyntaxError, ValueError:
            continue
        if re.search(rf"\b{entry_point}\b", "".join(f"{getattr(node, 'name', '')} " for node in nodes)):
            return "\n".join(ast.unparse(node) for node in nodes if isinstance(node, _DEFINITIONS))
    return text


def passes(answer: Any, row: Row) -> bool:
    return bool(CODE_TOOL.function(code=definitions(answer, row["entry_point"]), tests=row["tests"])["passed"])


def is_runnable(row: Row) -> bool:
    """Whether the sandbox can run the data set's own solution."""
    return not row["setup"] and passes(row["gold"], row)


def task(row: Row) -> Task:
    def check(outcome: Outcome) -> bool:
        return passes(outcome.answer, row)

    text = f"{row['prompt']} Write it in Python, importing at most math and re. It must pass the tests, such as: "
    text, inputs = text + row["tests"][0], {"tests": row["tests"]}
    return Task(row["id"], "mbpp", text, "text", row["gold"], check, inputs=inputs, aid="test_code")
