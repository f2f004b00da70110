"""Fields from receipts, and questions that a text may not answer: Treadle against one stock request."""

import argparse
import json
import secrets
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from lib.extract import cases, methods
from lib.extract.cases import Case
from lib.shared import common
from lib.tables.progress import digest, product_digest
from lib.tasks.methods.product import Runtime
from lib.tasks.options import MODEL
from lib.tasks.saved import Saved
from lib.tasks.task import Record
from lib.tasks.trials import run_all

Scored = Sequence[tuple[Case, Record]]
FAMILIES = ("receipts", "squad2")


def _receipts(scored: Scored) -> dict[str, Any]:
    right = [cases.fields_right(case, record["answer"]) for case, record in scored]
    return {
        "fields right, %": 100 * fmean(is_right for each in right for is_right in each.values()),
        **{f"{key} right": sum(each[key] for each in right) for key in right[0]},
        "corrupt dates": sum(cases.has_corrupt_date(case, record["answer"]) for case, record in scored),
    }


def _squad2(scored: Scored) -> dict[str, Any]:
    figures = {}
    for name, is_answerable in (("answerable right", True), ("unanswerable not found", False)):
        own = [(case, record) for case, record in scored if bool(case.gold) == is_answerable]
        right = sum(record["status"] == "done" and cases.is_right(case, record["answer"]) for case, record in own)
        figures[name] = f"{right} of {len(own)}"
    return figures


def _quotes(scored: Scored) -> dict[str, Any]:
    quotes = [
        (
            case.text[s["start"] : s["end"]],
            s["quote"],
            record["answer"][s["field"][1:]] if s["field"] else record["answer"],
        )
        for case, record in scored
        for s in record.get("sources", ())
        if "field" in s
    ]
    exact, spelling = sum(part == quote for part, quote, _ in quotes), sum(cases.spells(*quote[1:]) for quote in quotes)
    return {"quotes": len(quotes), "exact slices": exact, "spell the value": spelling} if quotes else {}


def figures(scored: Scored) -> dict[str, Any]:
    records = [record for _, record in scored]
    return {
        "documents": len(scored),
        "failed": sum(record["status"] != "done" for record in records),
        **(_receipts if scored[0][0].family == "receipts" else _squad2)(scored),
        **_quotes(scored),
        "at once": max(record["load"] for record in records),
        "seconds a document": fmean(record["share"] for record in records),
        **{
            f"{key} tokens": fmean(record[key] for record in records)
            for key in ("computed", "decoded")
            if key in records[0]
        },
    }


async def _run(
    method: str, runtime: Runtime, warm_up: Case, waiting: dict[str, Case], options: argparse.Namespace, saved: Saved
) -> None:
    """The method has a prefix cache of its own, which holds only what one other document has left in it."""
    runtime.salt, solve = secrets.token_hex(8), partial(methods.solve, method, runtime, options)
    await solve(warm_up)
    await run_all(lambda key: solve(waiting[key]), list(waiting), options.concurrency, saved.put)


def _options() -> argparse.Namespace:
    parser = common.parser(__doc__)
    parser.set_defaults(model=None)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="the folder of public data sets")
    add("--split", choices=("tune", "test"), default="test")
    add("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    add("--methods", nargs="+", choices=(*methods.METHODS, methods.PEER), default=methods.METHODS)
    add("--python", help=f"for {methods.PEER}: the Python of the environment that `scripts/environment.py peers` makes")
    add("--first", type=int, default=32, metavar="N", help="the first N documents of each family's seeded order (32)")
    add("--concurrency", type=int, default=32, help="documents at once (32)")
    add("--show", action="store_true", help="print each answer, on standard error")
    options = parser.parse_args()
    common.check_server(parser, options)
    suits_peer = options.python and options.families == ["receipts"] and options.engine != "vllm"
    if methods.PEER in options.methods and not suits_peer:
        parser.error(f"{methods.PEER} needs --python, --families receipts and a server's URL as --engine")
    options.model = options.model or MODEL
    return options


def main() -> None:
    options, found = _options(), dict[str, dict[str, Any]]()
    settings = common.settings_of(options)
    with Runtime(options.model, engine=options.engine, engine_args=settings.engine_args, store=False) as runtime:
        for family, method in ((family, method) for family in options.families for method in options.methods):
            saved = Saved(method if method in ("stock", methods.PEER) else f"{method}-{product_digest()}", "extract")
            drawn = cases.cases(options.data, options.split, family, options.first)
            keys = {digest(repr(settings), options.concurrency, methods.STOCK_RULES, vars(c)): c for c in drawn}
            if waiting := {key: case for key, case in keys.items() if options.fresh or key not in saved.entries}:
                warm_up = cases.cases(options.data, "tune", family, 1000)[-1]
                runtime.on_own_loop(_run(method, runtime, warm_up, waiting, options, saved))
            scored = [(case, saved.entries[key]) for key, case in keys.items()]
            for case, record in scored if options.show else ():
                common.say(f"{case.id} {method}: {record.get('error') or record['answer']}\n  gold: {case.gold}")
            found.setdefault(family, {})[method] = figures(scored)
    print(json.dumps(found) if options.json else f"{options.model}, {options.split} rows, {common.hardware()}")
    for family, columns in () if options.json else found.items():
        names = dict.fromkeys(name for column in columns.values() for name in column)
        rows = ([name, *(column.get(name, "") for column in columns.values())] for name in names)
        print(f"\n{common.table([[family, *columns], *rows])}")


if __name__ == "__main__":
    main()
