"""`kind: trace` from the config to the page."""

import csv
import json
import re

import pytest

from kprof.errors import ConfigError
from kprof.plan.config import load_config
from tests.project import ROOT, started
from tests.traces.files import annotation, csv_text, json_text, kernel, launch, op

HOSTILE = "=<script>alert(1)</script>"


@pytest.fixture(scope="module")
def done(new_project):
    project = new_project("traces")
    files = {
        "tracy/ops_perf_results_1.csv": csv_text(f"m:{HOSTILE}", f"c:{HOSTILE}", op(HOSTILE, 1000, 0)),
        "gpu.json": json_text(annotation("step", 0, 5), launch(1, 1), kernel("gemm", 9, 2, 1)),
        "lost.csv": csv_text(op("A", None)),
        "cut.json": json_text(kernel("gemm", 9, 2, 1))[:-30],
    }
    (project.folder / "tracy").mkdir()
    for name, text in files.items():
        (project.folder / name).write_text(text)
    paths = {"tour": ROOT / "config/synthetic_trace.csv", "tracy": "tracy"}
    paths["server"] = ROOT / "config/synthetic_server.json"
    paths |= {name.partition(".")[0]: name for name in files if "/" not in name}
    (project.folder / "own.py").write_text(
        "import sys, torch; torch.ones(4, 8) @ torch.ones(8, int(sys.argv[1]))"
    )
    script = {
        "name": "own",
        "kind": "trace",
        "script": "own.py",
        "args": [3],
        "op_classes": {"norm": "fill_"},
    }
    project.configure(
        *({"name": name, "kind": "trace", "file": path} for name, path in paths.items()), script
    )
    project.run(status=1)
    return project


def test_a_bad_trace_fails_alone_with_its_reason(done):
    jobs = done.jobs()
    assert [name for name, job in jobs.items() if job["status"] != "ok"] == ["cut"]
    assert "cut off at line" in jobs["cut"]["reason"]
    assert "could not be drawn" not in done.page()


def test_tables_are_marked_imported_and_use_no_ceiling(done):
    timings = done.table("timings")
    assert {row["evidence"] for row in (*timings, *done.table("breakdown"), *done.table("ops"))} == {
        "imported"
    }
    assert {row["bandwidth_share"] for row in timings} == {""}
    with (ROOT / "config/synthetic_trace.csv").open() as file:
        second = [row for row in csv.DictReader(file) if row["METAL TRACE REPLAY SESSION ID"] == "2"]
    samples_ms = done.result("tour")["timings"][1]["samples_ms"]
    assert samples_ms[1] == pytest.approx(
        sum(int(row["DEVICE KERNEL DURATION [ns]"]) for row in second) / 1e6
    )


def test_findings_name_gaps_low_core_use_and_conversions_and_say_what_is_synthetic(done):
    page = done.page()
    assert len(re.findall('class="lead"[^>]*>Synthetic trace, run on no device', page)) == 2
    assert "the longest gap, 1.47 µs, is before op 2, Matmul" in page
    assert "under 25% of 64 cores: LayerNorm" in page
    assert "Layout conversions take 6.5% of the device time, in Tilize" in page


def test_a_servers_trace_shows_classes_and_a_roofline(done):
    page = done.page()
    assert "The 28672x4096 GEMM (2048 rows) is 44% of the step, at 77% of compute" in page
    assert all(
        text in page for text in ("Classes in decode", "Each point is a shape", "Each layer in", "Idle time")
    )


def test_a_script_is_profiled_with_its_arguments_and_the_configs_rules(done):
    rows = {row["op"]: (row["op_class"], row["flops"]) for row in done.table("ops") if row["job"] == "own"}
    assert (rows["aten::mm"], rows["aten::fill_"][0]) == (("gemm", "192"), "norm")


def test_labels_stay_text(done):
    assert "<script>alert" not in done.page()
    assert next(row["op"] for row in done.table("ops") if row["job"] == "tracy") == f"'{HOSTILE}"


def test_the_timeline_is_exported(done):
    (path,) = done.reports.glob("timelines/gpu-*.json")
    events = json.loads(path.read_text())["traceEvents"]
    assert [(e["name"], e["dur"]) for e in events if e["ph"] == "X"] == [("gemm", 2), ("step", 2)]


def test_the_page_fits_a_phone_and_every_link_has_a_target(done, browser):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((done.reports / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    links = "[...document.querySelectorAll('a[href^=\"#\"]')].map(a => a.hash.slice(1))"
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []


def test_only_the_trace_in_a_folder_makes_its_job_stale(project):
    (folder := project.folder / "tracy").mkdir()
    (folder / "ops_perf_results.csv").write_text(csv_text(op("A", 1000)))
    project.configure({"name": "card", "kind": "trace", "file": "tracy"})
    project.run()
    (folder / "profile_log_device.csv").write_text("raw counters")
    assert started(project.run(), "Importing") == []
    (folder / "ops_perf_results.csv").write_text(csv_text(op("A", 2000)))
    assert started(project.run(), "Importing") == ["card"]
    assert project.table("timings")[0]["median_ms"] == "0.002"


def test_a_folder_without_a_trace_is_a_config_error(project):
    (project.folder / "empty").mkdir()
    project.configure({"name": "card", "kind": "trace", "file": "empty"})
    with pytest.raises(ConfigError, match="holds no ops_perf_results CSV"):
        load_config(project.folder / "config.yaml")
