"""Checks a query before it runs, and finds the tables, columns and parameters that it names."""

import json
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

type Node = dict[str, Any]
"""A part of DuckDB's syntax tree."""

LEAVES = ("ask", "label")
_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
_ABOUT_THE_ENGINE = {"current_setting", "getvariable", "write_log", "sleep_ms", "json_serialize_plan"}
_SOURCES = {"BASE_TABLE", "JOIN", "SUBQUERY", "TABLE_FUNCTION", "EXPRESSION_LIST", "EMPTY", "PIVOT"}
_SEARCHES = re.compile(r".*(~~|like|regexp|contains).*|instr|strpos|position|(starts|ends)_with")
_PARSING = threading.Lock()


@dataclass(frozen=True)
class Query:
    """One SELECT statement that reaches nothing but the tables that it is given."""

    sql: str
    tables: tuple[str, ...]
    columns: frozenset[str] | None
    """The names that it may use as columns, in lower case. None if it may use any column."""
    parameters: tuple[str, ...]
    """The variables that it names as `$name`."""
    has_leaves: bool
    searched: frozenset[str]
    """The columns, in lower case, that it searches for words or patterns."""


@cache
def _parser() -> Any:
    import duckdb

    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


def syntax_tree(sql: str) -> Node:
    """DuckDB's own parse of one SELECT statement. Raises ValueError for anything else."""
    with _PARSING:
        [text] = _parser().execute(f"SELECT json_serialize_sql({_quoted(sql)})").fetchone()
    tree: Node = json.loads(text)
    if tree["error"] and tree["error_type"] == "parser":
        raise ValueError(tree["error_message"])
    if tree["error"] or len(tree["statements"]) != 1:
        raise ValueError("a query must be one SELECT statement")
    return tree


@cache
def reserved_words() -> frozenset[str]:
    """The words that name a column only in double quotes."""
    query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
    with _PARSING:
        return frozenset(word for (word,) in _parser().execute(query).fetchall())


def as_sql(tree: Node) -> str:
    with _PARSING:
        return str(_parser().execute(f"SELECT json_deserialize_sql({_quoted(json.dumps(tree))})").fetchone()[0])


def _quoted(text: str) -> str:
    """A text as an SQL literal. A bound parameter would make DuckDB import pandas."""
    return "'" + text.replace("'", "''") + "'"


def nodes(tree: Any) -> Iterator[Node]:
    """Every object in a tree, the outer ones first."""
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from nodes(child)


def is_leaf(node: Node) -> bool:
    return node.get("class") == "FUNCTION" and node["function_name"].lower() in LEAVES


def has_leaf(tree: Any) -> bool:
    return any(map(is_leaf, nodes(tree)))


@lru_cache(maxsize=1024)
def parse_query(sql: str) -> Query:
    """Raises ValueError, with the cause, for a query that must not run."""
    try:
        statement = syntax_tree(sql)["statements"][0]
        found, tables = list(nodes(statement)), tuple(dict.fromkeys(_tables(statement, frozenset())))
    except RecursionError:
        raise ValueError("the query is nested too deeply") from None
    for node in found:
        _check(node)
    parameters = tuple(entry["key"] for entry in statement["named_param_map"])
    if any(name.isdigit() for name in parameters):
        raise ValueError("a parameter must name a variable, as in $item")
    return Query(sql, tables, _columns(found), parameters, any(map(is_leaf, found)), frozenset(_searched(found)))


def _tables(tree: Any, defined: frozenset[str]) -> Iterator[str]:
    """The tables that a tree reads, apart from those that a WITH around them has `defined`."""
    if isinstance(tree, list):
        for child in tree:
            yield from _tables(child, defined)
    elif isinstance(tree, dict):
        for entry in tree.get("cte_map", {}).get("map", ()):
            yield from _tables(entry["value"], defined)
            defined |= {entry["key"].lower()}
        if tree.get("type") == "BASE_TABLE":
            if (name := ".".join(tree["qualified_name"]["path"])).lower() not in defined:
                yield name
        for key in tree.keys() - {"cte_map"}:
            recurs = key == "right" and tree.get("type") == "RECURSIVE_CTE_NODE"
            yield from _tables(tree[key], defined | {tree["cte_name"].lower()} if recurs else defined)


def _check(node: Node) -> None:
    name = str(node.get("function_name", "")).lower()
    if node.get("type") == "TABLE_FUNCTION":
        name = str(node["function"].get("function_name", "")).lower()
        if name not in _TABLE_FUNCTIONS:
            raise ValueError(f"{name}() is not available: a query reads only the run's variables")
    elif name in _ABOUT_THE_ENGINE or name.startswith(("pg_", "duckdb_")):
        raise ValueError(f"{name}() is not available: a query reads only the run's variables")
    elif "sample" in node and "alias" in node and node["type"] not in _SOURCES:
        raise ValueError("a query must be one SELECT statement")
    elif is_leaf(node):
        texts = [argument["expression"] for argument in node["arguments"][1:]]
        are_fixed = all(n["class"] == "PARAMETER" or n.get("literal", {}).get("kind") == "STRING" for n in texts)
        if not (are_fixed and texts) or (name == "ask" and len(texts) > 1):
            raise ValueError("write ask(column, 'a yes-or-no question') or label(column, 'a', 'b', ...)")


def _searched(found: list[Node]) -> Iterator[str]:
    for node in found:
        if _SEARCHES.fullmatch(str(node.get("function_name", "")).lower()):
            yield from (part["column_names"][-1].lower() for part in nodes(node) if "column_names" in part)


def _columns(found: list[Node]) -> frozenset[str] | None:
    """A star, a position, a natural join, a pivot or a table's name as a value can each stand for any column."""
    names, aliases = set(), set()
    for node in found:
        if node.get("class") in ("STAR", "POSITIONAL_REFERENCE") or node.get("ref_type") == "NATURAL":
            return None
        if node.get("type") == "PIVOT" or (node.get("type") == "BASE_TABLE" and node["column_name_alias"]):
            return None
        if node.get("type") == "BASE_TABLE":
            aliases |= {node["table_name"].lower(), node["alias"].lower()}
        names |= {name.lower() for name in (*node.get("column_names", ()), *node.get("using_columns", ()))}
    alone = {node["column_names"][0].lower() for node in found if len(node.get("column_names", ())) == 1}
    return None if alone & aliases else frozenset(names)


def constants_in(sql: str) -> Iterator[str | float]:
    """The texts and numbers that a query spells out."""
    for literal in (node["literal"] for node in nodes(syntax_tree(sql)) if node.get("class") == "CONSTANT"):
        if literal["kind"] == "STRING":
            yield literal["text"]
        elif re.fullmatch(r"-?[\d.]+", literal.get("text", "")):
            yield float(literal["text"])
