"""What is probed, for whom it is kept, and when it is probed again."""

import json
import os
import re
import shutil

import pytest

from kprof.plan.host import usable_threads
from tests.project import ROOT, profiled, small_module, started
from tests.report.pages import open_page

LLM = {"name": "a", "kind": "llm", "backend": "mlx", "context": 2, "samples": 2, "warmup": 0, "breakdown": []}


def ceilings(project):
    probes = json.loads((project.reports / "run.json").read_text())["probes"]
    return {
        (c["backend"], c["threads"], c["dtype"], c["method"]): c["per_second"]
        for p in probes
        for c in p["ceilings"]
    }


def test_only_what_is_used_is_probed_and_a_second_folder_probes_nothing(new_project):
    first, second = new_project(), new_project()
    first.configure(small_module(first, threads=[1, None]))
    first.run()
    assert {key[:2] for key in ceilings(first)} == {("mlx", 1), ("mlx", usable_threads())}
    second.configure(small_module(second, device="cpu"))
    assert started(second.run(), "Probing") == []
    assert ceilings(second) == {key: rate for key, rate in ceilings(first).items() if key[1] == 1}

    shutil.rmtree(second.folder / "results/machine")
    output = second.run()
    assert (started(output, "Probing"), profiled(output)) == (["this machine with mlx"], [])


def test_a_step_that_beats_its_ceiling_has_the_machine_probed_again_in_the_same_run(project, tiny):
    project.configure(small_module(project))
    project.run()
    [path] = project.folder.glob("results/machine/*.json")
    probe = json.loads(path.read_text())
    for ceiling in probe["ceilings"]:
        ceiling |= {"per_second": 1000, "notices": []}
    path.write_text(json.dumps(probe | {"attempt": 1}))
    project.configure({**LLM, "model": tiny("llama"), "threads": 1})
    assert "ran faster than a ceiling allows" in project.run()
    assert [0 < float(row["bandwidth_share"]) < 1 for row in project.table("timings")[:2]] == [True, True]
    assert "Nothing to be done" in project.run()


def test_a_gpu_that_torch_cannot_use_is_named_first(project, browser):
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("torch can use this machine's GPU")
    (smi := project.folder / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA L4'")
    smi.chmod(0o755)
    (project.folder / "m.py").write_text("import torch\ndef build(): return torch.nn.ReLU(), torch.ones(4)")
    project.configure(
        {"name": "m", "kind": "module", "source": "m.py:build", "samples": 1, "replays": 1, "threads": 1}
    )
    env, words = {"PATH": f"{project.folder}:{os.environ['PATH']}"}, "has an NVIDIA GPU that torch cannot use"
    assert re.search(f"(?s){words}.*Profiling", project.run(env=env))
    assert re.search(f"(?s){words}.*Building DAG", project.run(env=env))
    assert words in (project.reports / "summary.txt").read_text().splitlines()[0]
    assert words in open_page(browser, project.reports).locator(".finding").first.inner_text()


def test_a_ggml_for_another_processor_fails_only_its_own_jobs_and_says_how_to_rebuild(project, tiny):
    pytest.importorskip("gguf")
    (project.folder / "site").mkdir()
    (project.folder / "site/gguf.py").write_text("import signal; signal.raise_signal(signal.SIGILL)")
    env = {"PYTHONPATH": f"{project.folder / 'site'}:{ROOT}"}
    project.configure(small_module(project))
    project.run(env=env)
    project.configure(
        small_module(project), {"name": "f", "kind": "ffn", "model": tiny("llama"), "weight_types": "Q8_0"}
    )
    project.run(env=env | {"KPROF_CACHE": str(project.folder / "cache")}, status=1)
    fine, broken, *_ = project.table("jobs")
    assert (fine["status"], broken["status"]) == ("ok", "failed")
    assert re.search("built for a newer processor.*--no-cache-dir ggml-python", broken["reason"])
