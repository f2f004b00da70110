"""Rewrites a query so that its leaves see only the rows that its plain conditions, joins and limit leave."""

import copy
from functools import lru_cache

from treadle.engine.tools.sql.parsing import Node, as_sql, has_leaf, is_leaf, nodes, syntax_tree

# Naming every column keeps DuckDB from moving a condition to below a join.
_AFTER_JOINS = "isfinite(hash(*COLUMNS(*))::DOUBLE)"


@lru_cache(maxsize=1024)
def leaves_last(sql: str) -> str:
    """A query with the same result, in which each `ask` and `label` is evaluated as late as it can be."""
    tree = syntax_tree(sql)
    for node in reversed(list(nodes(tree))):
        if node.get("class") == "CONJUNCTION":
            node["children"].sort(key=has_leaf)
        elif node.get("type") == "SELECT_NODE":
            is_joined = node["from_table"]["type"] == "JOIN"
            node["where_clause"] = _guarded(node["where_clause"], is_joined)
            node["having"] = _guarded(node["having"], False)
            if _reads_only_its_first_rows(node):
                _limit_first(node)
    return as_sql(tree)


def _select(sql: str) -> Node:
    node: Node = syntax_tree(sql)["statements"][0]["node"]
    return node


def _conditions(condition: Node) -> list[Node]:
    is_and = condition["type"] == "CONJUNCTION_AND"
    return [part for child in condition["children"] for part in _conditions(child)] if is_and else [condition]


def _all_of(conditions: list[Node]) -> Node:
    return _select("SELECT a AND b")["select_list"][0] | {"children": conditions} if conditions[1:] else conditions[0]


def _guarded(condition: Node | None, is_joined: bool) -> Node | None:
    """`plain AND CASE WHEN plain THEN leaves END`. DuckDB orders the parts of an AND as it likes, but not of a CASE."""
    if not condition or not has_leaf(condition):
        return condition
    plain = [part for part in _conditions(condition) if not has_leaf(part)]
    guards = copy.deepcopy(plain) + (_select(f"SELECT {_AFTER_JOINS}")["select_list"] if is_joined else [])
    if not guards:
        return condition
    [case] = _select("SELECT CASE WHEN a THEN b END")["select_list"]
    case["case_checks"] = [{"when_expr": _all_of(guards), "then_expr": _all_of(_conditions(condition)[len(plain) :])}]
    return _all_of([*plain, case])


def _reads_only_its_first_rows(node: Node) -> bool:
    """Whether it sorts one table by that table's own columns, cuts it short, and lists columns and leaves of that."""
    modifiers, items = node["modifiers"], node["select_list"]
    if [modifier["type"] for modifier in modifiers] != ["ORDER_MODIFIER", "LIMIT_MODIFIER"] or not has_leaf(items):
        return False
    keys, aliases = [order["expression"] for order in modifiers[0]["orders"]], {item["alias"].lower() for item in items}
    used = {name.lower() for part in nodes([keys, node["where_clause"]]) for name in part.get("column_names", ())}
    cells = [item["arguments"][0]["expression"] if is_leaf(item) else item for item in items]
    return (
        node["from_table"]["type"] == "BASE_TABLE"
        and not (node["group_expressions"] or node["having"] or node["qualify"] or node["sample"] or used & aliases)
        and node["aggregate_handling"] == "STANDARD_HANDLING"
        and all(key["class"] == "COLUMN_REF" for key in keys)
        and all(
            cell["class"] == "COLUMN_REF" or (cell["class"] == "STAR" and not cell["replace_list"]) for cell in cells
        )
    )


def _limit_first(node: Node) -> None:
    table, source = node["from_table"], _select("SELECT * FROM (SELECT * FROM t) t")["from_table"]
    source["alias"] = table["alias"] or table["table_name"]
    source["subquery"]["node"] |= {key: node[key] for key in ("from_table", "where_clause", "modifiers")}
    node |= {"from_table": source, "where_clause": None, "modifiers": node["modifiers"][:1]}
