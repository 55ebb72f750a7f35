"""The whole DAG, on tiny local models and on a real one from the hub."""

import re
import subprocess
import sys
import urllib.request

import pytest

from kprof.plan.host import usable_threads
from tests.project import started
from tests.report.pages import open_page

QUICK = {"kind": "llm", "context": 8, "samples": 6, "warmup": 1, "threads": 1}
ODD_NAME = '=it\'s <b>"odd"</b> $(touch hit) {x}'
SPACE = {"BLOCK_M": [32, 256], "BLOCK_N": 128, "num_warps": 8, "num_stages": 2, "PRE_LOAD_V": False}
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"


@pytest.fixture(scope="module")
def run(new_project, tiny):
    """From nothing, so with its own probes, and with eight cores on offer."""
    project = new_project("a folder's name")
    project.env = {"KPROF_CACHE": str(project.folder / "cache")}
    project.configure(
        {
            **QUICK,
            "name": "moe",
            "model": tiny("qwen2_moe"),
            "backend": ["torch", "mlx"],
            "quantize": [None, 4],
        },
        {**QUICK, "name": ODD_NAME, "model": tiny("llama"), "backend": "mlx", "threads": None},
        {**QUICK, "name": "elsewhere", "model": "owner/never-fetched", "device": "cuda:99"},
        {"name": "attention", "kind": "sweep", "kernel": "flash_attention", "target": "l40s", "space": SPACE},
    )
    project.output = project.run(cores=8, env=project.env)
    return project


def test_every_job_is_listed_with_its_status(run):
    jobs = {job: (row["status"], row["reason"]) for job, row in run.jobs().items() if row["kind"] == "llm"}
    assert [job for job, (status, _) in jobs.items() if status != "ok"] == [
        "moe[backend=torch,context=8,quantize=4,threads=1]",
        "elsewhere[context=8,threads=1]",
    ]
    assert "has no device 'cuda:99'" in jobs["elsewhere[context=8,threads=1]"][1]
    assert len(jobs) == 6
    assert not (run.folder / "hit").exists()


def test_each_breakdown_adds_up_to_its_timing(run):
    parts = run.table("breakdown")
    timings = [row for row in run.table("timings") if row["phase"] in ("prefill", "decode")]
    assert len(timings) == 8
    for timing in timings:
        own = [row for row in parts if (row["job"], row["phase"]) == (timing["job"], timing["phase"])]
        assert sum(float(row["self_ms"]) for row in own) == pytest.approx(
            float(timing["median_ms"]), rel=1e-5
        )
        assert float(timing["ci_low_ms"]) <= float(timing["median_ms"]) <= float(timing["ci_high_ms"])
        assert (timing["samples"], timing["evidence"]) == ("6", "measured")
        assert float(timing["bandwidth_share"]) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="Triton runs only on Linux")
def test_the_sweep_is_pruned_and_then_executed(run):
    assert (
        started(run.output, "Pruning")
        == started(run.output, "Executing")
        == ["attention[kernel=flash_attention,target=l40s]"]
    )
    rows = run.table("sweeps")
    assert sorted(int(row["shared_bytes"]) > int(row["shared_limit"]) for row in rows) == [False, True]
    assert [row["outcome"] == "rejected" for row in rows] == [
        int(r["shared_bytes"]) > int(r["shared_limit"]) for r in rows
    ]


def test_the_record_says_where_it_comes_from_and_threads_do_not_follow_cores(run):
    result = run.result(f"'{ODD_NAME}[backend=mlx,context=8]")
    assert result["threads"] == usable_threads()
    assert result["command"].startswith("snakemake -s")
    assert {"python", "mlx", "mlx-lm"} <= set(result["versions"])
    assert all(result["host"][key] for key in ("name", "chip", "os"))
    assert [version[:7] for version in result["inputs"].values()] == ["sha256:"]


def test_nothing_runs_beside_a_timing_job(run):
    running, timed = {}, 0
    for start, verb, end in re.findall(
        r"^(?:Job (\d+): (\w+)|Finished jobid: (\d+))", run.output, re.MULTILINE
    ):
        running.pop(end, None)
        if start:
            running[start] = verb
        if {"Profiling", "Probing", "Executing"} & set(running.values()):
            timed += 1
            assert len(running) == 1, run.output
    assert timed >= 7  # Two probes, four profiles and a sweep.


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (380, "dark")])
def test_the_report_opens_offline(run, browser, width, scheme):
    page = open_page(browser, run.reports, width, scheme)
    assert page.locator(".finding .lead", has_text="of memory bandwidth").count() == 4
    assert page.locator("h4", has_text="Roofline").count() == 4
    assert page.locator("td", has_text="of which gate").count() == 4  # Two MLX jobs, two phases.
    assert ODD_NAME in page.locator("nav").inner_text()


def test_a_rerun_does_nothing_and_imports_no_framework(run):
    output = run.run(python=["-X", "importtime"], env=run.env)
    imported = set(re.findall(r"^import time:.*\| +(\w+)", output, re.MULTILINE))
    assert "Nothing to be done" in output
    assert {"kprof", "snakemake"} <= imported
    heavy = {"torch", "mlx", "triton", "transformers", "huggingface_hub", "matplotlib", "scipy"}
    assert imported & heavy == set()


def test_a_rerun_needs_no_pandas(run):
    """Snakemake's Slurm plugin imports it as Snakemake starts, so it is taken away after that."""
    script = "import sys, snakemake.cli as cli; cli.get_argument_parser(); sys.modules['pandas'] = None"
    assert "Nothing to be done" in run.run(python=["-c", f"{script}; cli.main(sys.argv[3:])"], env=run.env)


def test_planning_loads_no_numeric_library():
    script = "import sys, kprof, kprof.plan.config, kprof.records.tables; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def hub_in_reach(repo):
    try:
        with urllib.request.urlopen(f"https://huggingface.co/api/models/{repo}", timeout=20):
            return True
    except OSError:
        return False


def test_smollm2_from_the_hub_and_again_offline(project, require):
    repo, commit = SMOLLM2
    require(hub_in_reach(repo), "the Hugging Face hub")
    real = {**QUICK, "name": "real", "model": repo, "revision": commit, "context": 4, "samples": 3}
    project.configure({**real, "backend": ["torch", "mlx"], "breakdown": "decode"})
    project.run()
    for job in project.jobs():
        result = project.result(job)
        assert (result["inputs"], result["dtype"], result["notices"]) == ({repo: commit}, "bfloat16", [])
        assert result["llm"]["parameters"] == 134_515_008
        # Every weight once, one row of the embedding, and five positions of 3 heads of 64 in 30 layers.
        assert result["timings"][1]["bytes"] == 2 * (134_515_008 + 576 + 5 * 30 * 2 * 3 * 64)
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "Nothing to be done" in project.run(env=offline)
    project.configure({**real, "context": 2, "breakdown": []})
    assert len(started(project.run(env=offline))) == 1
