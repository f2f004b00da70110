import pytest
from helpers import ret, write

from treadle import Runtime, UsageError


@pytest.fixture(scope="module")
def evaluate():
    with Runtime(limits={"expr_seconds": 0.5, "value_bytes": 1_000_000}) as runtime:
        yield lambda expr, **inputs: runtime.run(program=[write(expr, "out"), ret("out")], inputs=inputs)


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("most_common(xs)", "b"),
        ("most_common(xs, 1)", [["b", 2]]),
        ("tally(xs + [None])", {"a": 1, "b": 2}),
        ("max(xs, key=xs.count)", "b"),
        ("unique([[1], [1], 2])", [[1], 2]),
        ("flatten([[1], None, 2, [3]])", [1, 2, 3]),
        ("[mean([1, 2]), median([1, 5, 9]), sqrt(9), floor(1.5), ceil(1.5)]", [1.5, 5, 3, 1, 2]),
        (r"findall('\\d+', 'a1 b22')", ["1", "22"]),
        ("[{'k': 1}.keys(), range(2), set(['a']), zip([1], [2])]", [["k"], [0, 1], ["a"], [[1, 2]]]),
        ("f'{len(xs)} 猫'  # a comment", "3 猫"),
        ("2 ** 100", 2**100),
    ],
)
def test_values_come_back_as_json(evaluate, expr, expected):
    assert evaluate(expr, xs=["a", "b", "b"]).answer == expected


@pytest.mark.parametrize(
    ("expr", "named"),
    [
        ("[1 for a in range(10**9) for b in range(10**9) if a < 0]", "`expr_seconds`"),
        ("9 ** 9 ** 9", "`value_bytes`"),
        ("'a' * 10 ** 10", "`value_bytes`"),
        ("'猫' * 500_000", "`value_bytes`"),
        ("(lambda f: f(f))(lambda f: f(f))", "RecursionError"),
        ("float('nan')", "not JSON compliant"),
    ],
)
def test_endless_and_huge_expressions_end_in_a_named_error(evaluate, expr, named):
    assert named in evaluate(expr).error
    assert evaluate("1 + 1").answer == 2


@pytest.mark.parametrize(
    "expr", ["open('notes.txt').read()", "__import__('socket')", "eval('1')", "_json", "().__class__", "print(1)"]
)
def test_files_the_network_and_the_host_are_out_of_reach(evaluate, expr):
    with pytest.raises(UsageError, match="not available in the sandbox"):
        evaluate(expr)


def test_an_expression_cannot_change_a_variable(scripted):
    assert scripted().run(program=[write("xs.append(2)"), ret("xs")], inputs={"xs": [1]}).answer == [1]
