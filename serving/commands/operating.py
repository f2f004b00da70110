"""The commands of whoever operates a machine."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from treadle.serving.options import Common, Granted, Json, Reading


def serve(
    host: Annotated[str | None, Option(metavar="H", help="127.0.0.1 by default. Others need TREADLE_API_KEY.")] = None,
    port: Annotated[int | None, Option(metavar="P", help="8000 by default.")] = None,
    queue: Annotated[int | None, Option(metavar="N", help="The most runs in progress of each kind.")] = None,
    max_body: Annotated[int | None, Option(metavar="BYTES", help="The largest request.")] = None,
    drain_seconds: Annotated[float | None, Option(metavar="S", help="How long runs get to end at SIGTERM.")] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", envvar="TREADLE_CONFIG", help="Any of these options.")
    ] = None,
    *,
    reading: Reading,
    granted: Granted,
    common: Common,
) -> None:
    """Serve runs, and an OpenAI-compatible API, over HTTP."""
    from treadle.engine.api import Runtime
    from treadle.serving import output
    from treadle.serving.http.server import Server
    from treadle.serving.http.settings import gather

    own = {"host": host, "port": port, "queue": queue, "max_body": max_body, "drain_seconds": drain_seconds}
    settings, arguments = gather(config, own | {"reading": reading.keywords()} | granted.keywords() | common.keywords())
    with Runtime(**arguments) as runtime:
        server = Server(runtime, settings)
        runtime.start()

        def drain(*_: object) -> None:
            """Starts to drain at the first signal, and interrupts at once at the second."""
            if server.stop.is_set():
                raise KeyboardInterrupt
            server.stop.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, drain)
        server.run(lambda: output.note(f"serving on {server.url}"))


def doctor(
    bench: Annotated[bool, Option("--bench", help="Also time steps on this engine, against stock requests.")] = False,
    *,
    common: Common,
    as_json: Json = False,
) -> None:
    """Check the versions, the GPU host, the store, the model's files and template, and that grammars are enforced."""
    import json

    from treadle.serving import output
    from treadle.serving.doctor import examine

    findings = []
    with output.private_stdout() as stdout:
        for finding in examine(common.keywords(), bench):
            findings.append(finding)
            if not as_json:
                output.say(f"{'ok' if finding.ok else 'FAILED':6}  {finding.name}: {finding.detail}", stdout)
        if as_json:
            output.say(json.dumps([finding._asdict() for finding in findings]), stdout)
    raise Exit(0 if all(finding.ok for finding in findings) else 1)
