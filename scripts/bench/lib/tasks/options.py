"""The evaluation's command line."""

import argparse
from pathlib import Path

from lib.shared import common
from lib.tasks.suite import FAMILIES
from lib.tasks.trials import METHODS

MODEL = "HuggingFaceTB/SmolLM3-3B"
PHASES = ("main", "latency", "faults")


def options_from(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = common.parser(
        "Public tasks: Treadle against native tool calls, a direct call, ReAct and Plan-then-Execute."
    )
    parser.set_defaults(model=None)
    parser.epilog = f"--engine is a vLLM server's URL. Without it, a server is started, by default for {MODEL}."
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="the folder of public data sets")
    add("--split", choices=("tune", "test"), default="test")
    add("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
    add("--first", type=int, default=24, metavar="N", help="the first N tasks of each family's seeded order (24)")
    add("--concurrency", type=int, default=32, help="runs at once (32)")
    add("--thinking", type=int, default=0, metavar="TOKENS", help="how long Treadle's model may think (0)")
    add("--phases", nargs="+", choices=PHASES, default=["main"], help="latency: lone runs; faults: a tool fails")
    add("--lone", type=int, default=2, metavar="N", help="the tasks of each family in the latency phase (2)")
    add("--saved", action="store_true", help="run nothing, and report the trials that are saved")
    add("--product", metavar="DIGEST", help="with --saved: report an earlier Treadle, named as in .bench/")
    add("--show", action="store_true", help="print each trial, on standard error")
    add("--plot", type=Path, metavar="FILE", help="draw the shares solved")
    options = parser.parse_args(arguments)
    common.check_server(parser, options)
    if min(options.concurrency, options.first, options.lone) < 1:
        parser.error("--concurrency, --first and --lone must be 1 or more")
    if (options.product and not options.saved) or (options.fresh and options.saved):
        parser.error("--product goes only with --saved, and --fresh only without it")
    options.model = options.model or MODEL
    return options
