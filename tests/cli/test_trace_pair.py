"""`kprof compare` on two traces."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from kprof.cli import app
from kprof.cli.trace_pair import jobs_or_trace
from kprof.compare.verdicts import compare
from tests.traces.files import annotation, h100_text, ran


def test_it_names_the_classes_and_shapes_that_changed(tmp_path):
    for name, down_us in (("old", 100), ("new", 300)):
        gemms = [
            *ran(10, "k", 50, "aten::mm", (8, 64), (64, 256)),
            *ran(70, "k", down_us, "aten::mm", (8, 256), (256, 64)),
        ]
        (tmp_path / name).write_text(
            h100_text(annotation("decode", 0, 900), *gemms, *ran(500, "rms_norm", 9))
        )
    command = ["compare", str(tmp_path / "old"), str(tmp_path / "new")]
    (row,) = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert (row["phase"], row["verdict"]) == ("decode", "slower")
    assert row["parts"] == [
        {"part": "class", "name": "gemm", "old_ms": 0.15, "new_ms": 0.35},
        {"part": "shape", "name": "64x256 GEMM, 8 rows", "old_ms": 0.1, "new_ms": 0.3},
    ]
    assert "64x256 GEMM, 8 rows" in CliRunner().invoke(app, command).stdout


@pytest.mark.parametrize(("us", "verdict", "status"), [(50, "same", 0), (150, "slower", 1)])
def test_a_baseline_without_steps_or_a_named_gpu_is_compared(tmp_path, us, verdict, status):
    (tmp_path / "old").write_text(h100_text(*ran(10, "k", 50), *ran(510, "k", 50)))
    steps = [annotation("decode", ts, 400) for ts in (0, 500)]
    (tmp_path / "new").write_text(h100_text(*steps, *ran(10, "k", us), *ran(510, "k", us)))
    jobs = {name: jobs_or_trace(tmp_path / name) for name in ("old", "new")}
    released = jobs["old"][0].result
    released.facts = replace(released.facts, device=None, launch_coverage=None)
    found = compare(tmp_path / "old", tmp_path / "new", read=lambda path: jobs[path.name])
    assert [(row.phase, row.verdict, row.new_ms) for row in found.rows] == [("eager", verdict, 2 * us / 1e3)]
    assert found.exit_status() == status
