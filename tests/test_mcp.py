import subprocess
import sys
from contextlib import contextmanager, nullcontext

import psutil
import pytest
from helpers import ROOT, call, ret, var
from lib.shared.vllm_server import free_port, wait_for_port

from treadle import UsageError

SCRIPT = str(ROOT / "tests/mcp_server.py")
STDIO = {"command": sys.executable, "args": [SCRIPT]}


def config(entry):
    return {"mcpServers": {"mine": entry}}


@contextmanager
def listening(port, transport):
    with subprocess.Popen([sys.executable, SCRIPT, str(port), transport], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_port(port, process)
            yield {"type": transport, "url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}
        finally:
            process.kill()


@pytest.fixture(params=["stdio", "streamable-http", "sse"])
def server(request):
    with nullcontext(STDIO) if request.param == "stdio" else listening(free_port(), request.param) as entry:
        yield entry


def test_a_servers_tools_are_called_and_their_errors_reach_the_model(scripted, server):
    steps = [call("refuse"), call("add", a=2, b=var("n")), call("words", text="猫 and dog"), ret("[add, words]")]
    runtime = scripted(steps, mcp=config(server))
    assert runtime.run("Go", inputs={"n": 40}).answer == [42, ["猫", "and", "dog"]]
    assert "add(a: integer, b: integer). Adds two numbers." in runtime.engine.prompts[0]
    assert "not today" in runtime.engine.prompts[1]
    assert "crash" in runtime.run(program=[call("crash")], limits={"tool_seconds": 5}).error


def test_only_listed_tools_are_granted_and_the_server_ends_with_the_runtime(scripted):
    with scripted(mcp=config({**STDIO, "tools": ["process"]})) as runtime:
        pid = runtime.run(program=[call("process")]).answer
        with pytest.raises(UsageError, match="no tool or routine named add"):
            runtime.run(program=[call("add", a=1, b=2)])
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "/no/such/program"}, "No such file"),
        ({"command": sys.executable, "args": ["-c", "import missing_module"]}, "No module named 'missing_module'"),
        ({"command": sys.executable, "args": ["-c", "import time; time.sleep(20)"], "start_seconds": 0.5}, "in time"),
        ({"url": f"http://127.0.0.1:{free_port()}/mcp"}, "connect"),
        ({**STDIO, "repeatable": ["sub"]}, "no tool named sub"),
        ({**STDIO, "aproval": ["add"]}, "aproval"),
        ({**STDIO, "env": {"A": "${TREADLE_UNSET}"}}, "no variable TREADLE_UNSET"),
        ({}, "either `command` or `url`"),
    ],
)
def test_a_server_that_does_not_start_is_refused_before_the_model_is_asked(scripted, entry, cause):
    with pytest.raises(UsageError, match=f"the MCP server mine.*{cause}"):
        scripted(mcp=config(entry)).run("Go")


def test_results_of_several_blocks_or_with_an_image(scripted):
    program = [
        call("orders", "two", count=2),
        call("orders", "zero", count=0),
        call("chart", "chart"),
        ret("[two, zero, chart]"),
    ]
    image = {"type": "image", "data": "UE5H", "mime_type": "image/png"}
    assert scripted(mcp=config(STDIO)).run(program=program).answer == [[{"id": 0}, {"id": 1}], [], ["Sales", image]]


def test_configurations_of_other_clients_and_two_servers_with_one_tool_name(scripted, monkeypatch):
    monkeypatch.setenv("TEAM", "wiki")
    pasted = {**STDIO, "type": "stdio", "timeout": 60, "description": "Mine", "autoApprove": []}
    servers = {
        "team-wiki": {**pasted, "env": {"SETTING": "${TEAM}"}, "tools": ["setting", "add"]},
        "desk": {
            **pasted,
            "env": {"SETTING": "${TREADLE_UNSET:-desk}"},
            "disabledTools": ["add"],
            "approval": ["setting"],
        },
        "off": {"command": "${TREADLE_UNSET}", "disabled": True},
    }
    runtime = scripted(mcp={"mcpServers": servers})
    program = [call("team_wiki_setting", "a"), call("add", "n", a=1, b=2), call("desk_setting", "b"), ret("[a, n, b]")]
    assert runtime.run(program=program, id="job").pending[0].tool == "desk_setting"
    assert runtime.approve("job").answer == ["wiki", 3, "desk"]


def test_a_server_that_died_is_started_again(scripted):
    runtime = scripted(mcp=config(STDIO))
    assert [effect.outcome for effect in runtime.run(program=[call("crash")]).effects] == ["unknown"]
    first = runtime.run(program=[call("process")]).answer
    psutil.Process(first).kill()
    second = runtime.run(program=[call("process")])
    assert second.status == "done" and second.answer != first


@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
def test_a_server_that_was_down_is_reached_once_it_is_up(scripted, transport):
    port, program = free_port(), [call("add", a=1, b=2)]
    url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
    runtime = scripted(mcp=config({"type": transport, "url": url}))
    with pytest.raises(UsageError, match="did not start"):
        runtime.run(program=program)
    for _ in range(2):
        with listening(port, transport):
            assert runtime.run(program=program).answer == 3
    assert [effect.outcome for effect in runtime.run(program=program).effects] == ["failed"]
