"""A working folder in which tests run the real workflow, as a user would."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from kprof.pipeline.probe_cache import MAX_ATTEMPTS
from tests.snakemake_server import can_fork, run_forked

ROOT = Path(__file__).resolve().parent.parent
SPACE = {"BLOCK_M": 256, "BLOCK_N": 128, "num_warps": 8, "num_stages": 2, "PRE_LOAD_V": False}
SWEEP = {"name": "sweep", "kind": "sweep", "kernel": "flash_attention", "target": "l40s", "space": SPACE}


class Project:
    def __init__(self, folder):
        self.folder, self.reports, self._checkout = folder, folder / "reports", ROOT

    def own_checkout(self):
        """From now on runs a copy of kprof that the test may edit. Returns its folder."""
        self._checkout = self.folder / "checkout"
        for name in ("kprof", "workflow", "profiles"):
            shutil.copytree(ROOT / name, self._checkout / name)
        shutil.copy(ROOT / "Snakefile", self._checkout)
        return self._checkout

    def configure(self, *experiments, **more):
        (self.folder / "config.yaml").write_text(
            json.dumps({"experiments": experiments, **more}, indent=1, default=str)
        )

    def _arguments(self, options, cores):
        options = [*(["--cores", str(cores)] if cores else []), *options]
        return ["-s", self._checkout / "Snakefile", "report", *options, "--configfile", "config.yaml"]

    def start(self, *options, cores=1, env=None, python=(), prefix=(), **popen):
        return subprocess.Popen(
            [*prefix, sys.executable, *python, "-m", "snakemake", *self._arguments(options, cores)],
            cwd=self.folder,
            env=_environment(env),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **popen,
        )

    def run(self, *options, status=0, cores=1, env=None, **settings):
        """Runs to the end, checks the exit status, and returns all output."""
        if not settings and can_fork(_environment(env)):
            ended, output = run_forked(self._arguments(options, cores), self.folder, _environment(env))
        else:
            process = self.start(*options, cores=cores, env=env, **settings)
            output, ended = process.communicate()[0], process.returncode
        assert ended == status, output
        self.settle_probes()
        return output

    def settle_probes(self):
        """The other tests disturb every probe, and whether it is then taken again is up to their timing."""
        for path in (
            *self.folder.glob("results/machine/*.json"),
            *Path(os.environ["KPROF_CACHE"]).glob("*/*.json"),
        ):
            probe, stat = json.loads(path.read_text()), path.stat()
            if probe["attempt"] < MAX_ATTEMPTS and any(ceiling["notices"] for ceiling in probe["ceilings"]):
                path.write_text(json.dumps(probe | {"attempt": MAX_ATTEMPTS}))
                os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    def table(self, name):
        with (self.reports / "tables" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def jobs(self):
        return {row["job"]: row for row in self.table("jobs")}

    def result(self, job):
        return json.loads((self.reports / self.jobs()[job]["result"]).read_text())

    def page(self):
        return (self.reports / "report.html").read_text(encoding="utf-8")


def _environment(env):
    return {**os.environ, "KPROF_VERBOSE": "1", **(env or {})}  # Tests follow the jobs by their output.


def small_module(project, body="pass", name="m", **settings):
    """The quickest timed experiment. `body` runs while its module is built."""
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    (project.folder / f"{name}.py").write_text(
        f"import mlx.core as mx, mlx.nn as nn, os, sys, time\ndef build():\n{lines}"
        "    return nn.Linear(4, 4), mx.ones((1, 4))\n"
    )
    quick = {"samples": 2, "replays": 1, "warmup": 0, "threads": 1}
    return {"name": name, "kind": "module", "source": f"{name}.py:build", **quick, **settings}


def small_trace(project, duration_ns=1000, name="t", **settings):
    """The quickest experiment of all."""
    (project.folder / f"{name}.csv").write_text(
        "OP CODE,OP TYPE,OP TO OP LATENCY [ns],DEVICE KERNEL DURATION [ns]\n"
        f"Matmul,tt_dnn_device,10,{duration_ns}\n"
    )
    return {"name": name, "kind": "trace", "file": f"{name}.csv", **settings}


def started(output, verb="Profiling"):
    """The labels of the jobs whose task a run started."""
    return sorted(re.findall(rf"^Job \d+: {verb} (.*)$", output, re.MULTILINE))


def profiled(output):
    """The experiments of the jobs that a run profiled."""
    return [label.partition("[")[0] for label in started(output)]


def kprof(folder, *arguments, status=0, **env):
    """Runs the command, checks its exit status, and returns all output."""
    done = subprocess.run(
        [sys.executable, "-c", "from kprof.cli import main; main()", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == status, done.stdout
    assert "Traceback" not in done.stdout or status == 1
    return done.stdout
