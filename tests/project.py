"""A working folder in which tests run the real workflow, as a user would."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class Project:
    def __init__(self, folder, probes):
        self.folder, self._probes, self._checkout = folder, probes, ROOT
        self.reports = folder / "reports"
        shutil.copytree(probes, folder / "results/machine")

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

    def start(self, *options, cores=1, env=None, python=(), prefix=(), **popen):
        command = [*prefix, sys.executable, *python, "-m", "snakemake", "-s", self._checkout / "Snakefile"]
        return subprocess.Popen(
            [
                *command,
                "report",
                *(["--cores", str(cores)] if cores else []),
                *options,
                "--configfile",
                "config.yaml",
            ],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **popen,
        )

    def run(self, *options, status=0, **settings):
        """Runs to the end, checks the exit status, and returns all output."""
        process = self.start(*options, **settings)
        output, _ = process.communicate()
        assert process.returncode == status, output
        if (
            not any(self._probes.iterdir())
            and status == 0
            and self._checkout == ROOT
            and not settings.get("env")
            and "machines" not in (self.folder / "config.yaml").read_text()
        ):
            for path in self.folder.glob("results/machine/*.json"):
                shutil.copy(path, self._probes)
        return output

    def table(self, name):
        with (self.reports / "tables" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def jobs(self):
        return {row["job"]: row for row in self.table("jobs")}

    def result(self, job):
        return json.loads((self.reports / self.jobs()[job]["result"]).read_text())

    def page(self):
        return (self.reports / "report.html").read_text(encoding="utf-8")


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
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == status, done.stdout
    assert "Traceback" not in done.stdout or status == 1
    return done.stdout
