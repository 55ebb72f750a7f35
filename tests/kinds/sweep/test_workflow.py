"""Sweeps through the real workflow."""

import json
import shutil
import time

import psutil
import pytest

from tests.project import ROOT, started
from tests.tuning.sweeps import KERNELS

pytest.importorskip("triton")

TILES = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": [64, 256], "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1}


def test_a_models_moe_is_swept_without_its_weights(project):
    sizes = {"hidden_size": 2048, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    (project.folder / "model").mkdir()
    (project.folder / "model/config.json").write_text(json.dumps(sizes | {"torch_dtype": "float16"}))
    space = TILES | {"num_warps": 4, "num_stages": 3}
    moe = {"name": "moe", "kind": "sweep", "kernel": "fused_moe", "model": "model", "tensor_parallel": 2}
    project.configure(moe | {"target": "l40s", "space": space})
    output = project.run()
    label = "moe[kernel=fused_moe,target=l40s,tensor_parallel=2]"
    assert started(output, "Pruning") == started(output, "Executing") == [label]
    shape = project.result(label)["sweep"]["shape"]
    assert (shape["experts"], shape["expert_size"], shape["dtype"]) == (128, 384, "float16")
    small, large = project.table("sweeps")
    assert (small["outcome"], small["evidence"], small["median_ms"]) == ("verified", "compiled", "")
    assert int(small["registers"]) > 0
    assert (large["outcome"], large["shared_limit"]) == ("rejected", "101376")
    assert "Nothing was timed, so there is no winner" in project.page()
    assert not (project.reports / "tuned").exists()
    assert "Nothing to be done" in project.run()


def test_after_a_kill_only_the_missing_configs_run(project):
    shutil.copy(KERNELS / "planted.py", project.folder)
    log, blocks = project.folder / "launches", [16, 32]
    env = {"PLANTED_LOG": str(log), "PYTHONPATH": str(ROOT)}
    sweep = {"name": "mine", "kind": "sweep", "kernel": "planted.py:kernel", "target": "a100", "shortlist": 1}
    project.configure(sweep | {"space": {"fault": ["none", "compile_hang"], "BLOCK": 16}})
    process = project.start(env=env)
    while process.poll() is None and not (log.exists() and "compile_hang" in log.read_text()):
        time.sleep(0.1)
    assert process.poll() is None, process.stdout.read()
    root = psutil.Process(process.pid)
    for victim in [root, *root.children(recursive=True)]:
        victim.kill()
    process.communicate()

    log.write_text("")
    project.configure(sweep | {"space": {"fault": "none", "BLOCK": blocks}})
    output = project.run(env=env)
    assert "Screened 2/2: 2 fits; 1 from an earlier run" in output
    assert log.read_text().splitlines()[0] == "dry 32 none 0"
    assert sorted(row["outcome"] for row in project.table("sweeps")) == ["fits", "verified"]
