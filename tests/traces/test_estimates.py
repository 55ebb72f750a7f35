"""A trace's shapes are shown beside good kernels, and projected to other GPUs."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kprof.cli import app
from kprof.errors import KprofError
from kprof.kinds.trace.run import import_file
from kprof.kinds.trace.section import section
from kprof.kinds.trace.settings import TraceSettings
from kprof.records.result import Result
from kprof.records.run import Entry, JobView
from tests.records.samples import llm_result
from tests.traces.files import h100_text, json_text, ran

SIDE = 8192
READ_US = 1e6 * 2 * SIDE * SIDE / 3350e9  # The weights, at an H100's bandwidth.
MATMUL = ran(10, "nvjet_gemm", 4 * READ_US, "aten::mm", (1, SIDE), (SIDE, SIDE))


@pytest.fixture
def traced(tmp_path):
    def run(text, *options):
        (tmp_path / "t.json").write_text(text)
        return CliRunner().invoke(app, ["trace", str(tmp_path / "t.json"), *options], catch_exceptions=False)

    return run


def test_a_slow_class_is_named_and_stays_as_slow_on_a_gpu_with_less_bandwidth(traced):
    assert "matmuls take 3.2 times what a good kernel would" in traced(h100_text(*MATMUL)).stdout
    [found] = json.loads(traced(h100_text(*MATMUL), "--target", "L40S", "--json").stdout)["estimates"]
    [here], [there] = found["classes"], found["targets"]["l40s"]
    assert there["projected_ms"] / there["estimate_ms"] == pytest.approx(
        here["measured_ms"] / here["estimate_ms"]
    )
    assert there["estimate_ms"] / here["estimate_ms"] == pytest.approx(3350 / 864, rel=0.12)


def test_a_trace_from_an_unknown_gpu_has_only_good_kernels_on_the_target(traced):
    [found] = json.loads(traced(json_text(*MATMUL), "--target", "h100", "--json").stdout)["estimates"]
    [there] = found["targets"]["h100"]
    assert (found["classes"], there["projected_ms"]) == ([], None)
    assert READ_US < 1e3 * there["estimate_ms"] < 1.4 * READ_US


def test_what_cannot_be_projected_gets_a_message_and_no_number(traced):
    lacking = traced(h100_text(*MATMUL), "--target", "t4")
    assert ("T4 cannot multiply in bfloat16" in lacking.stderr, "T4" in lacking.stdout) == (True, False)
    assert "nothing is projected" in traced(h100_text(*ran(10, "gemm", 5)), "--target", "b200").stderr
    with pytest.raises(KprofError, match="Did you mean 'b200'"):
        traced(h100_text(*MATMUL), "--target", "b2000")


def test_a_stored_projection_is_on_the_page_where_its_finding_leads(tmp_path):
    (tmp_path / "t.json").write_text(h100_text(*MATMUL))
    found = import_file(tmp_path / "t.json", targets=["b200"])
    settings = TraceSettings.model_validate({"file": "t.json"}, context={"folder": tmp_path}).model_dump()
    llm_result().model_copy(update={**dict(found), "kind": "trace", "settings": settings}).write(
        tmp_path / "result.json"
    )
    entry = Entry(experiment="a", job="a", kind="trace", axes={}, status="ok")
    shown = section(JobView(entry, Result.read(tmp_path / "result.json"), {}, Path()))
    titles = {block.anchor: block.title for block in shown.blocks if not isinstance(block, str)}
    led_to = [titles[finding.anchor].partition(",")[0] for finding in shown.findings[-2:]]
    assert led_to == ["Beside good kernels", "On the B200"]
