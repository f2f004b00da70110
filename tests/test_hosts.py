"""What Treadle asks of GPU hosts, servers and clusters, checked without any."""

import re
import sysconfig
from types import SimpleNamespace

import pytest
from helpers import SMALL_MODEL

from treadle import UsageError
from treadle.engine.batch.placement import Placement
from treadle.engine.core.settings import Settings
from treadle.engine.llm.backends import models, vllm_process
from treadle.engine.llm.backends.protocol import CPU_COSTS, GPU_COSTS, Capacity
from treadle.engine.llm.backends.server_layout import Layout
from treadle.engine.llm.backends.vllm_arguments import capacity_of, layout_defaults, relaxed
from treadle.serving import gpu_host, quick_bench

GIB = 2**30
HEAD, CARDS = {"CPU": 4}, {"CPU": 32, "GPU": 8}


def model(hybrid=False, window=None):
    return SimpleNamespace(
        is_hybrid=hybrid, is_attention_free=False, get_sliding_window=lambda: window, max_model_len=5280
    )


def test_a_default_that_vllm_refuses_is_given_up_unless_the_user_set_it():
    assert not layout_defaults(model())
    assert layout_defaults(model(window=1024)) == {"prefix_cache_retention_interval": None}
    arguments, advice = (
        layout_defaults(model(True)) | {"max_num_seqs": 320},
        "Please lower max_num_seqs to at most 100 or",
    )
    assert relaxed(arguments, {}, "Invalid prefix_match_unit=16") == {"async_scheduling": False, "max_num_seqs": 320}
    assert relaxed(arguments, {}, advice)["max_num_seqs"] == 90
    assert not relaxed(arguments, {"max_num_seqs": 320}, advice) and not relaxed(arguments, {}, "out of memory")


@pytest.mark.parametrize(("runs_ahead", "expected"), [(False, Capacity(64, 144, 528, 6, False, 2)), (True, None)])
def test_a_hybrid_models_capacity_counts_its_state(runs_ahead, expected):
    cache = SimpleNamespace(
        num_gpu_blocks=320, kv_cache_max_concurrency=10.0, block_size=528, enable_prefix_caching=True
    )
    config = SimpleNamespace(cache_config=cache, model_config=model(True), speculative_config=None)
    config.scheduler_config = SimpleNamespace(async_scheduling=runs_ahead, max_num_seqs=64)
    config.parallel_config = SimpleNamespace(data_parallel_size=2)
    assert capacity_of(config) == expected


def test_the_cause_is_the_fatal_error_and_not_an_earlier_one(tmp_path, monkeypatch):
    monkeypatch.setattr(vllm_process, "log_file", lambda: tmp_path / "log")
    (tmp_path / "log").write_text(harmless := "Skipping a plugin. ImportError: no module named plugin\n")
    assert vllm_process.explain("bad argument").startswith("bad argument (log: ")
    (tmp_path / "log").write_text(f"{harmless}EngineCore failed to start.\nTraceback\nValueError: no memory\n")
    assert vllm_process.cause() == "ValueError: no memory"


def test_vllm_finds_the_programs_of_this_environment(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin")
    assert vllm_process.search_path().split(":") == [*dict.fromkeys(["/usr/bin", sysconfig.get_path("scripts")])]


def test_a_revision_and_a_tokenizer_choose_the_files(tmp_path, monkeypatch):
    folder = models.locate(SMALL_MODEL)
    files = models.Files.of(SMALL_MODEL, {"revision": folder.name, "tokenizer": str(tmp_path)})
    assert (files.model, files.tokenizer) == (folder, tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UsageError, match="at v9 is neither"):
        models.Files.of(SMALL_MODEL, {"revision": "v9"})
    with pytest.raises(UsageError, match="has no revision"):
        models.Files.of(str(folder), {"revision": "v9"})


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (['block_size="16",engine="0"', 'block_size="16",engine="1"'], Layout(16, 2, GPU_COSTS)),
        (['block_size="528",prefix_match_unit="None",engine="3"'], Layout(528, 1, GPU_COSTS)),
        (['block_size="528",prefix_match_unit="16"'], Layout(16, 1, GPU_COSTS)),
        (['block_size="32",engine="0"'], Layout(32, 1, CPU_COSTS)),
        (["<html>"], Layout()),
        ([], Layout()),
    ],
)
def test_a_servers_layout_comes_from_its_metrics(labels, expected):
    assert Layout.of("".join(f"vllm:cache_config_info{{{line}}} 1.0\n" for line in labels)) == expected


def test_a_ray_job_waits_for_gpus_and_grows_with_them(caplog):
    placement = Placement(Settings(engine_args={"tensor_parallel_size": 2, "data_parallel_size": 2}), False)
    assert placement.more([HEAD]) == [{"num_gpus": 4}] and "waiting for a Ray node with 4 GPU" in caplog.text
    assert [len(placement.more([HEAD, *[CARDS] * count])) for count in (0, 1, 2, 1)] == [0, 1, 2, 0]


@pytest.mark.parametrize(("engine", "first"), [("http://127.0.0.1:1", [HEAD, CARDS]), ("transformers", [HEAD])])
def test_an_engine_that_needs_no_gpu_claims_none(engine, first):
    placement = Placement(Settings(engine=engine), False)
    assert placement.more(first) + placement.more([HEAD, CARDS]) == [{"num_cpus": 4}, {"num_cpus": 32}]


def test_the_doctor_names_what_a_gpu_host_lacks(monkeypatch):
    cards = [(20 * GIB, 24 * GIB)] * 2
    assert "15.0 GiB a GPU" in gpu_host.memory(cards, 30 * GIB, {"tensor_parallel_size": 2})
    with pytest.raises(UsageError, match=r"weights take 30\.0 GiB, and GPU 0 has 20\.0"):
        gpu_host.memory(cards, 30 * GIB, {})
    with pytest.raises(UsageError, match="ask for 4 GPUs"):
        gpu_host.memory(cards, GIB, {"data_parallel_size": 4})
    for program, cause in (("/no/such/cc", "does not run"), ("false", "headers")):
        monkeypatch.setenv("CC", program)
        with pytest.raises(UsageError, match=cause):
            gpu_host.compiler()


def test_the_doctors_bench_counts_fewer_passes_than_a_stock_request(scripted, real_chat, monkeypatch):
    def step(prompt):
        is_first = "\n=> " not in prompt.rpartition("assistant\n")[2]
        return (
            {"op": "call", "name": "price", "args": {"product": "desk"}}
            if is_first
            else {"op": "return", "expr": "price"}
        )

    monkeypatch.setattr(quick_bench, "_LOAD", 6)
    runtime = scripted(step, lambda _: "", chat=real_chat)
    alone, loaded = runtime.on_own_loop(quick_bench.measure(runtime.resources)).split("; ")
    ours, stock = map(float, re.search(r"([\d.]+) passes a step for its ([\d.]+)", alone).groups())
    assert 2 * ours < stock and loaded.startswith("6 at once")
