import subprocess
import sys

import psutil
import pytest
from helpers import ROOT, call, ret, var
from lib.vllm_server import free_port, wait_for_port

from treadle import UsageError

SCRIPT = str(ROOT / "tests/mcp_server.py")
STDIO = {"command": sys.executable, "args": [SCRIPT]}


def config(entry):
    return {"mcpServers": {"mine": entry}}


@pytest.fixture(params=["stdio", "http"])
def server(request):
    if request.param == "stdio":
        yield STDIO
        return
    with subprocess.Popen([sys.executable, SCRIPT, str(port := free_port())], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_port(port, process)
            yield {"url": f"http://127.0.0.1:{port}/mcp"}
        finally:
            process.kill()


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
        ({}, "either `command` or `url`"),
    ],
)
def test_a_server_that_does_not_start_is_refused_before_the_model_is_asked(scripted, entry, cause):
    with pytest.raises(UsageError, match=f"the MCP server mine.*{cause}"):
        scripted(mcp=config(entry)).run("Go")
