"""The commands that look at stored runs, or remove them."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from treadle.serving.commands.running import Step
from treadle.serving.options import Json, RunId, StoreFile


def runs(
    count: Annotated[int, Option("--last", metavar="N", min=0, help="How many; 0 for all.")] = 100,
    store: StoreFile = None,
    as_json: Json = False,
) -> None:
    """List the stored runs, the newest first."""
    from treadle.engine.journal.store import Store
    from treadle.serving import output

    with Store(store) as stored:
        found = stored.runs(count + 1 if count else None)
    if count and len(found) > count:
        found.pop()
        output.note(f"these are the last {count} runs; --last 0 lists them all")
    if as_json:
        output.say(json.dumps([run.model_dump(mode="json") for run in found], ensure_ascii=False))
        return
    width = max((len(run.id) for run in found), default=0)
    for run in found:
        title = " ".join(run.title.split())[:70]
        output.say(f"{run.id:{width}}  {run.status:11}  {run.created.astimezone():%Y-%m-%d %H:%M}  {title}")


def show(
    run_id: RunId,
    step: Annotated[str | None, Argument(metavar="STEP", help="The same as --at.")] = None,
    at: Annotated[str | None, Step] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a page that needs no network.")] = None,
    whole: Annotated[bool, Option("--all", help="Leave out no loop item, and cut no value short.")] = False,
    store: StoreFile = None,
    as_json: Json = False,
) -> None:
    """Print a run's call tree, or one step's stack, variables and prompts."""
    from treadle.engine.journal.store import Store
    from treadle.serving import output
    from treadle.serving.viewer import page, text

    with Store(store) as stored:
        history = stored.history(stored.resolve(run_id))
    if html:
        output.write_page(html, page.render(history))
    elif path := at or step:
        output.say(text.step_json(history, path) if as_json else text.step(history, path, whole))
    else:
        output.say(history.result.model_dump_json() if as_json else text.tree(history, whole))


def export(
    run_id: RunId,
    target: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="In place of stdout.")] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Make it a routine of this name.")] = None,
    store: StoreFile = None,
) -> None:
    """Write a finished run as a program."""
    from treadle.engine.journal.store import Store
    from treadle.serving import output

    output.check_targets(None, target)
    with Store(store) as stored:
        output.write_program(stored.export(stored.resolve(run_id), name), target)


def delete(
    run_ids: Annotated[list[str] | None, Argument(metavar="ID...", help="Stored runs.")] = None,
    older_than: Annotated[str | None, Option(metavar="AGE", help="All runs older than 90s, 15m, 12h or 30d.")] = None,
    store: StoreFile = None,
) -> None:
    """Remove runs from the store, and overwrite what they held."""
    from treadle.engine.journal.store import Store
    from treadle.serving import arguments, output

    with Store(store) as stored:
        count = stored.delete(*map(stored.resolve, run_ids or ()), older_than=arguments.age(older_than))
    output.note(f"deleted {count} run{'s' * (count != 1)}")
