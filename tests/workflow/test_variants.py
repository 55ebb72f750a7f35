"""Variants through the whole workflow: what runs, what is kept, and what the check says."""

import json

from tests.project import kprof, started

BENCH = """
import mlx.core as mx, mlx.nn as nn
import mylib

def build():
    layer = nn.Linear(4, 4)
    return (lambda x: mylib.scaled(layer(x))), mx.ones((1, 4))

def broken():
    raise ValueError("no weights here")
"""
JOB = "m[threads=1]"
# So short a budget allows one pair of processes.
QUICK = {"samples": 3, "warmup": 0, "threads": 1, "signposts": False, "variant_seconds": 0.01}


def library(folder, factor):
    folder.mkdir(exist_ok=True)
    (folder / "mylib.py").write_text(f"def scaled(x):\n    return x * {factor}\n")


def check(project, status, *more):
    output = kprof(project.folder, "run", "--verbose", "--fail-on-regression", *more, status=status)
    project.settle_probes()
    return output, {row["variant"]: row for row in project.table("variants")}


def test_a_check_of_another_checkout(project):
    (project.folder / "bench.py").write_text(BENCH)
    library(project.folder, 2)  # Beside the source, where it would hide the other.
    library(project.folder / "other", "2.0")
    base = {"name": "m", "kind": "module", "source": "bench.py:build", **QUICK, "variant_threshold": 0.99}
    other = {"other": {"env": {"PYTHONPATH": "other"}}}
    more = {"broken": {"source": "bench.py:broken"}, "absent": {"device": "cuda:7"}}

    project.configure(base | {"variants": other | more})
    output, rows = check(project, 1)
    assert started(output) == [JOB, f"{JOB} with broken", f"{JOB} with other"]
    assert f"  {JOB} with broken: failed\n  {JOB} with absent: skipped\n" in output
    assert (rows["broken"]["verdict"], rows["absent"]["verdict"]) == ("failed", "skipped")
    assert "no weights here" in rows["broken"]["reason"]
    assert (rows["other"]["agrees"], rows["other"]["error"], rows["other"]["pairs"]) == ("True", "0.0", "1")
    assert float(rows["other"]["ci_low"]) < float(rows["other"]["ratio"]) < float(rows["other"]["ci_high"])
    assert [(job, row["status"]) for job, row in project.jobs().items()] == [(JOB, "ok")]
    (entry,) = json.loads((project.reports / "run.json").read_text())["entries"]
    assert "ValueError" in (project.reports / entry["variants"][1]["log"]).read_text()
    assert "The end of the log of variant broken" in project.page()

    project.configure(base | {"variants": {"renamed": other["other"]}})
    output, rows = check(project, 0)
    assert (started(output), list(rows)) == ([], ["renamed"])

    library(project.folder / "other", 3)
    for option in ("--unlock", "--dry-run"):  # The report that passed is still there.
        assert "nothing to check" in kprof(
            project.folder, "run", "--fail-on-regression", "--", option, status=2
        )
    output, rows = check(project, 1)
    assert started(output) == [f"{JOB} with renamed"]
    assert (rows["renamed"]["agrees"], rows["renamed"]["error"]) == ("False", "0.5")
    assert "Variant renamed disagrees with the base" in output
