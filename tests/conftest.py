import os
from importlib.util import find_spec

import pytest
from helpers import SMALL_MODEL

from treadle import Runtime
from treadle.engine.llm.backends import models
from treadle.testing import ScriptedEngine


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def store(tmp_path_factory, monkeypatch):
    """Each test, and each command that it starts, has a store of its own."""
    monkeypatch.setenv("TREADLE_STORE", str(path := tmp_path_factory.mktemp("store") / "runs.db"))
    return path


@pytest.fixture(scope="session")
def has_vllm():
    if not find_spec("vllm"):
        pytest.skip("vLLM's CPU build installs only on x86-64 Linux with glibc 2.28 or later")


@pytest.fixture(scope="session")
def real_chat():
    """A real model's tokenizer and chat template."""
    return models.make_chat(models.load_tokenizer(models.locate(SMALL_MODEL, weights=False)))


@pytest.fixture
def scripted():
    """Makes a Runtime on a scripted engine, which is its `engine` attribute."""
    made = []

    def make(steps=(), answers=(), context=16384, chat=None, engine=None, **options):
        engine = engine or ScriptedEngine(steps, answers, context=context, chat=chat)
        made.append(runtime := Runtime(engine=engine, **options))
        runtime.engine = engine
        return runtime

    yield make
    for runtime in made:
        runtime.close()
