#!/usr/bin/env python3
"""Submits one of Snakemake's job scripts, and prints the scheduler's id for it."""

import json
import subprocess
import sys
from pathlib import Path

# A job's resources, and the option that each becomes.
OPTIONS = {
    "slurm_partition": "--partition={}",
    "slurm_account": "--account={}",
    "qos": "--qos={}",
    "constraint": "--constraint={}",
    "gres": "--gres={}",
    "slurm_extra": "{}",  # --exclusive, for a job that must have its node to itself.
    "cpus_per_task": "--cpus-per-task={}",  # -1 for all of the node's.
    "mem_mb": "--mem={}",
    "runtime": "--time={}",  # Minutes.
}

script = Path(sys.argv[-1])
mark = "# properties = "
job = json.loads(next(line for line in script.read_text().splitlines() if line.startswith(mark))[len(mark) :])
asked = job["resources"]
options = [
    option.format(asked[name]) for name, option in OPTIONS.items() if asked.get(name) not in (None, -1)
]
logs = Path(".snakemake/cluster_logs")
logs.mkdir(parents=True, exist_ok=True)
command = ["sbatch", "--parsable", f"--job-name=kprof-{job['rule']}", f"--output={logs}/%j.log", *options]
print(subprocess.check_output([*command, str(script)], text=True).strip().partition(";")[0])
