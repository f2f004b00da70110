import csv
import json
import signal
import subprocess
import sys

import pytest
from helpers import ROOT, SMALL_MODEL, TREADLE, call, check, leaf, loop, ret, treadle, write


@pytest.fixture
def run(tmp_path):
    def command(*arguments, program=None, **files):
        for name, text in {**files, "program_json": json.dumps({"instructions": program})}.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        return treadle("run", *(["--program", "program.json"] if program else []), *arguments, cwd=tmp_path)

    return command


def test_only_the_answer_goes_to_stdout(run):
    tools = "import os\nprint('loading')\ndef noisy() -> str:\n    os.system('echo child')\n    return '猫'\n"
    done = run("--tools", "t.py", program=[call("noisy")], t_py=tools)
    assert (done.returncode, done.stdout, sorted(done.stderr.split())) == (0, "猫\n", ["child", "loading"])


def test_the_result_shape(run):
    done = run(
        "--json",
        "--id",
        "7",
        "--input",
        "xs=xs.json",
        program=[loop("xs", [check("item", "zero"), write("item")])],
        xs_json="[0, 1]",
    )
    result = json.loads(done.stdout)
    assert result["usage"].keys() >= {
        "instructions",
        "model_requests",
        "prompt_tokens",
        "cached_tokens",
        "decoded_tokens",
        "forced_tokens",
        "seconds",
    }
    expected = {"id": "7", "status": "done", "answer": [None, 1], "error": None}
    assert result.items() >= {**expected, "skipped": [{"loop": "0", "item": 0, "reason": "zero"}]}.items()


def test_verbose_shows_the_counter_the_stack_and_the_changes(run):
    done = run("Add", "-v", program=[write("1 + 1", "two"), ret("two")])
    assert done.stderr.splitlines()[:3] == [
        "[0] stack: Add",
        '[0] {"op": "write", "expr": "1 + 1", "into": "two"}',
        "[0]   two = 2",
    ]


def test_a_run_that_does_not_finish_exits_with_1(run):
    done = run("--returns", "yes,no", program=[ret("'maybe'")])
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert 'expected "yes" or "no"' in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a task or a program"),
        (["Q", "--nope"], "--nope"),
        (["Q", "--input", "a=gone.csv"], "cannot read gone.csv: No such file"),
        (["Q", "--input", "gone.csv"], "NAME=VALUE"),
        (["Q", "--input", "len=bad.py"], "keyword or built-in"),
        (["Q", "--tools", "gone.py"], "no tool file gone.py"),
        (["Q", "--tools", "bad.py"], "does not import: ModuleNotFoundError"),
        (["Q", "--routines", "gone"], "gone"),
        (["Q", "--read", "gone"], "no folder gone"),
        (["Q", "--returns", "txet"], "unknown type"),
        (["Q", "--limit", "steps=3"], "no limit named 'steps'"),
        (["Q", "--limit", "depth=deep"], "depth"),
        (["Q", "--labels", "a=x,x"], "all different"),
        (["Q", "--engine", "ollama"], "use vllm, transformers or"),
        (["Q", "--model", "./gone"], "no model folder ./gone"),
        (["Q", "--save-items", "bad.py"], "already exists"),
    ],
)
def test_bad_usage_gives_one_line_and_exits_with_2(run, arguments, cause):
    done = run(*arguments, bad_py="import missing_module")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert cause in done.stderr


def test_ctrl_c_does_not_wait_for_a_tool_that_hangs(run, tmp_path):
    (tmp_path / "t.py").write_text("import time\ndef hang():\n    print('in', flush=True)\n    time.sleep(600)\n")
    (tmp_path / "p.json").write_text(json.dumps([call("hang")]))
    command = [TREADLE, "run", "--program", "p.json", "--tools", "t.py"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "in\n"
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (130, "treadle: interrupted\n")


def test_labelling_a_table_on_a_real_model_and_saving_it(run, tmp_path):
    options = [
        "--model",
        SMALL_MODEL,
        "--engine",
        "transformers",
        "--input",
        "rows=rows.csv",
        "--examples",
        "kind=shots.csv",
    ]
    program = [loop("rows", leaf("Animal or tool?", returns=["animal", "tool"]), field="text")]
    files = {"rows_csv": "id,text\n01,=1+1\n02,a dog\n", "shots_csv": "text,label\na cat,animal\na saw,tool\n"}
    done = run(*options, "--save-items", "out.csv", "--save-program", "out.json", program=program, **files)
    assert done.returncode == 0, done.stderr
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["id"], row["text"]) for row in rows] == [("01", "'=1+1"), ("02", "a dog")]
    assert [row["answer"] for row in rows] == json.loads(done.stdout)
    assert all(0.5 <= float(row["probability"]) <= 1 for row in rows)
    assert json.loads((tmp_path / "out.json").read_text())["instructions"][0]["over"] == "rows"


def test_a_program_without_a_model_imports_no_model_library():
    script = (
        "import sys, treadle; treadle.Runtime().run(program=[{'op': 'return', 'expr': '1 + 1'}]); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert not {"torch", "transformers", "vllm", "numpy", "mcp"} & set(loaded.split())
