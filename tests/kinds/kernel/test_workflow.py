"""`kind: kernel` through the real workflow."""

import shutil

import pytest

from kprof.compare.verdicts import compare
from tests.kinds.kernel.jobs import KERNELS
from tests.project import ROOT

pytest.importorskip("triton")


def test_a_kernel_that_goes_wrong_is_wrong_in_a_comparison(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    source = (KERNELS / "doubling.py").read_text()
    (project.folder / "doubling.py").write_text(source)
    shared = {"kernel": "doubling.py:kernel", "target": "a100", "device": "cpu"}
    mine = {"name": "mine", "kind": "kernel", "exclude": "torch_compile", "samples": 6, "warmup": 0, **shared}
    project.configure(
        mine | {"tuned_by": "sweep"}, {"name": "sweep", "kind": "sweep", "shortlist": 1, **shared}
    )
    project.run()
    rows = {row["implementation"]: row for row in project.table("kernels")}
    assert float(rows["torch_best"]["speedup"]) > 0
    assert [rows["triton"][key] for key in ("outcome", "evidence", "median_ms")] == [
        "verified",
        "compiled",
        "",
    ]
    assert "its target (a100) is not here" in project.page()
    shutil.copytree(project.reports, project.folder / "before")

    broken = source.replace("x + x", "x * x").replace("size = len(x)\n", "size = len(x) - 1\n")
    (project.folder / "doubling.py").write_text(broken)
    project.configure(mine)
    project.run()
    rows = compare(project.folder / "before", project.reports).rows
    assert {row.phase: row.ratio for row in rows if row.verdict == "wrong"} == {
        "torch_best": None,
        "triton": None,
    }
