import ast
import json
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from helpers import ROOT


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository that holds the working tree as it is now."""
    folder = tmp_path_factory.mktemp("checkout") / "treadle"
    shutil.copytree(
        ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__")
    )
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_outside_the_checkout(checkout, tmp_path, source):
    def run(*command):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    venv.create(home := tmp_path / "venv", with_pip=True)
    python, target = home / "bin/python", f"git+file://{checkout}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", checkout)
        [target] = tmp_path.glob("*.whl")
    run(python, "-m", "pip", "install", "--no-deps", target)
    # Dependencies come from the tests' environment. A folder that a .pth file adds does not bring its editable install.
    [packages] = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "program.json").write_text(json.dumps([{"op": "return", "value": "installed"}]))
    assert run(home / "bin/treadle", "run", "--program", "program.json") == "installed\n"
    script = """import treadle, treadle.testing as t
print(treadle.__file__, treadle.Runtime(engine=t.ScriptedEngine([{"op": "return", "value": 7}])).run("Go").answer)"""
    assert run(python, "-c", script) == f"{packages}/treadle/__init__.py 7\n"


@pytest.mark.parametrize(("layer", "above"), [("grammars", ("engine", "serving")), ("engine", ("serving",))])
def test_imports_go_one_way(layer, above):
    for file in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names]
                assert not any(name.startswith(f"treadle.{other}") for name in names for other in above), file
