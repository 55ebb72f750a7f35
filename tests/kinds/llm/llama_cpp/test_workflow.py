"""One run of the real workflow: llama.cpp beside another backend, on a hub model, and when it crashes."""

import json
import shutil
import subprocess
import threading

import pytest

from kprof.plan.llama_build import LIBRARY, library_files, library_in
from tests.kinds.llm.llama_cpp import tiny_ggufs as tiny
from tests.models.fake_hub import FakeHub

QUICK = {"kind": "llm", "context": 8, "samples": 3, "warmup": 0, "threads": 1, "device": "cpu"}


@pytest.fixture(scope="module")
def done(new_project, build, model):
    project = new_project()
    folder = project.folder
    for name in ("repo", "dense", "crashing"):
        (folder / name).mkdir()
    for family in ("dense", "moe"):
        shutil.copy(model(family), folder / "repo")
    config = {"model_type": "llama", "num_hidden_layers": tiny.LAYERS, "hidden_size": tiny.HIDDEN}
    config |= {"num_attention_heads": tiny.HEADS, "num_key_value_heads": tiny.KV_HEADS}
    config |= {"intermediate_size": tiny.WIDTH, "vocab_size": tiny.VOCAB, "rms_norm_eps": 1e-5}
    (folder / "dense/config.json").write_text(json.dumps(config))
    source = b"void abort(void); __attribute__((constructor)) static void crash(void) { abort(); }"
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-o", folder / "crashing" / LIBRARY], input=source, check=True
    )
    gguf = {**QUICK, "backend": "llama.cpp", "libllama": build, "model": "owner/model"}
    project.configure(
        {"name": "mlx", **QUICK, "backend": "mlx", "model": "./dense", "weights": "random"},
        {"name": "gguf", **gguf, "file": ["dense*", "moe*"]},
        {"name": "crash", **gguf, "file": "dense*", "libllama": "crashing"},
    )
    with FakeHub(folder / "repo") as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(folder / "hf"), "HF_HUB_CACHE": str(folder / "hf/hub")}
        project.run(status=1, env=env | {"HF_TOKEN": "", "HF_HUB_OFFLINE": "0"})
        hub.shutdown()
    return project


def test_a_hub_model_gets_the_same_tables_with_its_builds_ceilings(done, build):
    rows = [row for row in done.table("timings") if row["experiment"] == "gguf"]
    assert [(row["backend"], row["phase"]) for row in rows] == [
        ("llama.cpp", phase) for phase in ("prefill", "decode") * 2
    ]
    assert all(float(row["bandwidth_share"]) > 0 for row in rows)
    assert {"attention", "ffn", "experts"} <= {
        row["layer_kind"] for row in done.table("breakdown") if row["experiment"] == "gguf"
    }
    result = done.result(rows[0]["job"])
    assert {str(path) for path in library_files(library_in(build))} < result["inputs"].keys()
    assert result["llm"]["implementation"]["CPU features"] in done.page()
    assert "in quantised" in done.page()


def test_the_same_sizes_are_drawn_side_by_side(done):
    chart = done.page().partition("Backends side by side")[2].partition("<svg")[2].partition("</figure>")[0]
    assert (chart.count("mlx, float32"), chart.count("llama.cpp, Q4_K_M")) == (1, 1)


def test_a_crash_is_that_jobs_alone_and_says_what_to_try(done):
    (crashed,) = (job for job in done.jobs().values() if job["status"] != "ok")
    assert crashed["experiment"] == "crash"
    assert "signal 6" in crashed["reason"]
    assert "`llama-bench` of the same build" in crashed["reason"]
