"""The DAG through a real Slurm, with both profiles."""

import threading
import time

import pytest

from kprof.plan.host import this_host
from tests import slurm as harness
from tests.project import ROOT, SWEEP

PROFILES = ROOT / "workflow/profiles"
SLURM = ("--profile", PROFILES / "slurm", "--slurm-status-command", "squeue")
PROMPT = ("--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1")
LLM = {
    "kind": "llm",
    "backend": "mlx",
    "context": 2,
    "samples": 2,
    "warmup": 0,
    "breakdown": [],
    "threads": 1,
}


@pytest.fixture(scope="module")
def slurm(require, tmp_path_factory):
    require(harness.available(), "root, and Slurm with munge and iproute2")
    with harness.Slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


def rule(job):
    return job["Comment"].split("_")[1]


@pytest.fixture(scope="module")
def run(slurm, new_project, tiny):
    """The first profiling job that is queued gets cancelled."""
    project = new_project("on a cluster")
    node = {"partition": "gpu", "gpu": "fake", "cpu_partition": "cpu", "expect": this_host().chip}
    project.configure(
        {**LLM, "name": "llm", "model": tiny("llama"), "machine": "node", "batch": [1, 2], "quantize": None},
        {**LLM, "name": "absent", "model": tiny("llama"), "machine": "node", "device": "cuda:9"},
        {**SWEEP, "machine": "node", "threads": 1},
        machines={"node": node | {"account": "team", "setup": 'echo "set up in job $SLURM_JOB_ID"'}},
    )
    project.on_slurm = {"cores": None, "prefix": slurm.prefix, "env": slurm.env}
    finished = threading.Event()

    def cancel_one():
        while not finished.is_set():
            if queued := [job for job in slurm.jobs() if rule(job) == "profile"]:
                slurm.ask("scancel", queued[0]["JobId"])
                return
            time.sleep(0.2)

    threading.Thread(target=cancel_one).start()
    try:
        quiet = project.on_slurm | {"env": slurm.env | {"KPROF_VERBOSE": ""}}
        project.output = project.run(*SLURM, *PROMPT, **quiet)
    finally:
        finished.set()
    project.submitted = slurm.jobs()
    return project


def test_timing_takes_whole_gpu_nodes_and_pruning_a_cpu_node(run):
    places = {
        (rule(job), job["Partition"], job["OverSubscribe"], job.get("TresPerNode")) for job in run.submitted
    }
    whole = ("gpu", "NO", "gres:gpu:fake:1")
    assert places == {
        ("machine", *whole),
        ("profile", *whole),
        ("execute", *whole),
        ("prune", "cpu", "OK", None),
    }
    assert {job["Account"] for job in run.submitted} == {"team"}
    assert [row["status"] for row in run.table("jobs")] == ["ok", "ok", "skipped", "ok"]
    assert {row["machine"] for row in run.table("jobs")} == {"node"}
    assert "Measured ceilings of node" in run.page()
    assert all(row["bandwidth_share"] for row in run.table("timings") if row["phase"] == "decode")


def test_the_terminal_gives_each_jobs_id_and_says_how_one_ended(run):
    assert all(f": cluster job {job['JobId']}\n" in run.output for job in run.submitted), run.output
    assert "CANCELLED" in run.output
    assert len(run.output.splitlines()) < 60


def test_hardware_is_probed_on_the_node_after_its_set_up(run):
    probing = {f"set up in job {job['JobId']}" for job in run.submitted if rule(job) == "machine"}
    assert {log.read_text().splitlines()[0] for log in run.folder.glob("results/machine/*.log")} == probing


def test_a_cancelled_job_is_retried_alone_with_more_memory_and_time(run):
    [cancelled] = [job for job in run.submitted if job["JobState"] != "COMPLETED"]
    assert cancelled["JobState"] == "CANCELLED"
    [again] = [
        job for job in run.submitted if job["Comment"] == cancelled["Comment"] and job is not cancelled
    ]
    assert len({job["Comment"] for job in run.submitted}) == len(run.submitted) - 1
    assert int(again["MinMemoryNode"][:-1]) > 1.9 * int(cancelled["MinMemoryNode"][:-1])
    assert again["TimeLimit"] > cancelled["TimeLimit"]


def test_a_second_run_submits_nothing_and_the_report_needs_no_cluster(run, slurm):
    before = len(slurm.jobs())
    assert "Nothing to be done" in run.run(*SLURM, **run.on_slurm)
    assert len(slurm.jobs()) == before
    (run.reports / "report.html").unlink()
    run.run()
    assert "Measured ceilings of node" in run.page()


def test_the_generic_profile_submits_what_is_missing(run, slurm):
    before = len(slurm.jobs())
    next(run.folder.glob("results/profile/*.json")).unlink()
    assert "this host must not stand in for it" in run.run(status=1)
    run.run("--profile", PROFILES / "cluster-generic", *PROMPT[2:], **run.on_slurm)
    [job] = slurm.jobs()[before:]
    assert [job[key] for key in ("JobName", "Partition", "OverSubscribe")] == ["kprof-profile", "gpu", "NO"]
    assert [row["status"] for row in run.table("jobs")] == ["ok", "ok", "skipped", "ok"]
