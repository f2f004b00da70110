import json
import re

import pytest
from helpers import ret, write

from treadle import Runtime, UsageError


@pytest.fixture(scope="module")
def evaluate():
    with Runtime(store=False, limits={"expr_seconds": 0.5, "value_bytes": 1_000_000}) as runtime:
        yield lambda expr, **inputs: runtime.run(program=[write(expr, "out"), ret("out")], inputs=inputs)


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("most_common(xs)", "b"),
        ("most_common(xs, 1)", [["b", 2]]),
        ("tally(xs + [None])", {"a": 1, "b": 2}),
        ("max(xs, key=xs.count)", "b"),
        ("unique([[1], [1], 2])", [[1], 2]),
        ("str(unique([1, 1.0, True, '1', 0.0, 0]))", "[1, '1', 0.0]"),
        ("str(unique([{'a': 1, 'b': [2]}, {'b': [2.0], 'a': 1}]))", "[{'a': 1, 'b': [2]}]"),
        ("flatten([(1,), {2}, range(3, 4), {4: 0}.keys(), (x for x in [5]), 'ab'])", [1, 2, 3, 4, 5, "ab"]),
        ("flatten([{'a': 1}, [[2]]])", [{"a": 1}, [2]]),
        ("[len(x for x in xs), reversed(xs)[0], [0] + zip(xs)]", [3, "b", [0, ["a"], ["b"], ["b"]]]),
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


INPUTS = {"xs": [3, 1, 0], "words": ["b", "A", "12"], "d": {"A": 1, "b": 2}}


@pytest.mark.parametrize(
    "expr",
    [
        "[any(1 / x for x in xs), all(1 / x > 1 for x in xs), 1 in (1 / x for x in xs)]",
        "[next(1 / x for x in xs if x < 3), next((x for x in xs if x > 3), None), next(iter(d))]",
        "next(a / y for a, ys in [(1, xs)] for y in ys)",
        "[next(zip(xs, words)), next(enumerate((1 / x for x in xs), 1)), next(reversed(xs))]",
        "list(zip(*[iter(xs + xs)] * 2))",
        "(lambda g: [list(g), list(g)])(x for x in xs)",
        "[list(x * y for y in xs if y != x) for x in xs]",
        "[sorted(words, key=str.lower), list(filter(str.isdigit, words)), str.join('-', words)]",
        "[list(map(d.get, words)), list(map('<{}>'.format, xs)), list(map(dict.fromkeys, [words]))]",
        "[[max - min for min, max in [(1, 5)]], [str(id) for id in xs], [zip.upper() for zip in words], max(xs)]",
        r"[findall(r'\d+$', 'a 12\n'), findall(r'[$]\d|\$', '$1 $'), findall('(?m)b$', 'b\nb')]",
    ],
)
def test_expressions_mean_what_they_do_in_python(evaluate, expr):
    expected = json.loads(json.dumps(eval(expr, {"findall": re.findall, **INPUTS})))
    assert evaluate(expr, **INPUTS).answer == expected


@pytest.mark.parametrize(
    ("expr", "named"),
    [
        ("[1 for a in range(10**9) for b in range(10**9) if a < 0]", "`expr_seconds`"),
        ("9 ** 9 ** 9", "`value_bytes`"),
        ("'a' * 10 ** 10", "`value_bytes`"),
        ("'猫' * 500_000", "`value_bytes`"),
        ("(lambda f: f(f))(lambda f: f(f))", "RecursionError"),
        ("float('nan')", "not JSON compliant"),
        ("sum(next(iter(x)) for x in [[1], [], [2]])", "found no item"),
        ("[row for row in [{}] if row.title]", "no attribute 'title'"),
        ("tally([1, '1'])", "occurs twice"),
        ("'a'.encode()", "bytes has no JSON form"),
    ],
)
def test_endless_huge_and_wrong_expressions_end_in_a_named_error(evaluate, expr, named):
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
