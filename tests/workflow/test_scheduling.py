"""No job is lost when Snakemake works out its DAG again, as it does after each checkpoint."""

import os
import subprocess
import sys

from tests.project import ROOT, SWEEP, started

# `flaky` fails once the checkpoint is ready, which then takes both cores and ends before the retry can start.
RETRY_BEHIND_A_CHECKPOINT = """
from kprof.pipeline.retries import keep_retries_queued
onstart:
    keep_retries_queued(workflow)
rule all:
    input: "flaky", "urgent"
rule flaky:
    output: touch("flaky")
    shell: "until test -e first; do sleep 0.1; done; test -e failed || (touch failed; exit 1)"
rule first:
    output: touch("first")
checkpoint urgent:
    input: "first"
    output: touch("urgent")
    threads: 2
    priority: 10
"""


def test_a_retry_outlasts_a_checkpoint(tmp_path):
    (tmp_path / "Snakefile").write_text(RETRY_BEHIND_A_CHECKPOINT)
    subprocess.run(
        [sys.executable, "-m", "snakemake", "--cores", "2", "--retries", "1", "--keep-going"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        check=True,
        timeout=120,
    )
    assert (tmp_path / "flaky").exists()


def test_a_task_whose_marker_is_there_before_it_ends_still_leads_to_the_report(project):
    """A compute node leaves its marker before the scheduler hears of it. Forcing a task has that effect."""
    project.configure(SWEEP)
    project.run()
    for path in [*project.folder.glob("results/execute/*"), project.reports / "report.html"]:
        path.unlink()
    assert started(project.run("--forcerun", "prune"), "Executing")
    assert "flash_attention" in project.page()

    for path in project.folder.glob("results/prune/*"):
        path.unlink()
    assert "Nothing to be done" in project.run()
