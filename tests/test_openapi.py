"""Schemathesis, against a server of the test's own."""

import os
import subprocess
import sys
from pathlib import Path

from helpers import value
from test_server import serving

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"


def test_every_route_keeps_to_its_description(tmp_path):
    with serving(lambda _: value("ok"), lambda _: "ok", settings={"api_key": "key"}) as client:
        url, key = str(client.base_url), {"Authorization": "Bearer key"}
        assert client.post("/v1/runs", json={"task": "Go", "id": "0"}, headers=key).json()["answer"] == "ok"
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", "--checks", CHECKS]
        command += ["--header", "Authorization: Bearer key", "--seed", "1", "--max-examples", "25"]
        command += ["--generation-database", "none", "--suppress-health-check", "all", "--no-color"]
        direct = {name: text for name, text in os.environ.items() if not name.lower().endswith("_proxy")}
        done = subprocess.run(command, cwd=tmp_path, env=direct, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr
