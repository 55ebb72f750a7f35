"""`kprof trace` as a whole process."""

import json
import subprocess
import sys

from tests.project import ROOT
from tests.traces.files import csv_text, h100_text, json_text, kernel, launch, op, ran

SYNTHETIC, SERVER = "config/synthetic_trace.csv", "config/synthetic_server.json"


def kprof_trace(*arguments, python=()):
    command = [sys.executable, *python, "-c", "from kprof.cli import main; main()", "trace", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_json_has_the_totals_of_the_range(tmp_path):
    (path := tmp_path / "ops.csv").write_text(
        csv_text(op("A", 9), "a", op("B", 1500, 7), op("C", 500, 250), "b")
    )
    figures = json.loads(kprof_trace(path, "--start", "a", "--end", "b", "--json").stdout)
    expected = {"device_ops": 2, "device_us": 2, "gap_us": 0.25, "host_ops": 0, "evidence": "imported"}
    assert {key: figures[key] for key in expected} == expected


def test_a_synthetic_trace_says_so_and_fits_a_screen():
    """tests/test_docs.py checks its lines against the manual."""
    done = kprof_trace(SERVER)
    assert "device ops" in done.stdout
    assert "synthetic" in done.stderr
    assert len(done.stdout.splitlines()) <= 40


def test_json_has_each_class_with_a_users_rule_applied():
    figures = json.loads(kprof_trace(SERVER, "--op-class", "other=act_and_mul", "--json").stdout)
    gemm, *others = figures["by_class"]
    assert (gemm["name"], gemm["count"]) == ("gemm", 32)
    assert gemm["flops"] == 2 * 2 * (2048 + 3 * 16) * 4096 * (6144 + 4096 + 28672 + 14336)
    assert {total["name"] for total in others} == {"attention", "norm", "other"}


def test_bad_input_exits_with_2_and_one_line():
    done = kprof_trace(SYNTHETIC, "--start", "tarce")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"kprof: {SYNTHETIC}: there is no signpost 'tarce'. Near it: 'trace'")
    assert done.stderr.count("\n") == 1


def test_a_name_cannot_drive_the_terminal(tmp_path):
    (path := tmp_path / "ops.csv").write_text(csv_text(op("Mat\x1b[2Jmul\x07", 9)))
    assert "\nMat [2Jmul " in kprof_trace(path).stdout


def test_it_loads_no_numeric_library_and_no_stored_record():
    done = kprof_trace(SYNTHETIC, python=("-X", "importtime"))
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "kprof.traces.totals" in loaded
    assert not loaded & {"numpy", "pandas", "scipy", "torch", "matplotlib", "kprof.records.store"}


def test_copies_that_outlast_the_kernels_are_named(tmp_path):
    copy = [launch(100, 100, "cudaMemcpyAsync"), kernel("Memcpy HtoD", 105, 900, 100, category="gpu_memcpy")]
    (tmp_path / "trace").write_text(json_text(*ran(10, "k", 50), *copy))
    text = kprof_trace(tmp_path / "trace").stdout
    assert "copies 0.900 ms, busy 0.950 ms" in text
    assert "copies take 0.900 ms beside 50.0 µs of kernels. The most is Memcpy HtoD." in text


def test_a_sliver_with_shapes_gives_no_ratio_for_its_class(tmp_path):
    matmul, product = ("aten::mm", (16, 4096), (4096, 8192)), ("aten::mul", (2, 8), (8,))
    for us, named in ((2, False), (20, True)):
        events = *ran(10, "nvjet", 500, *matmul), *ran(600, "k", us, *product)
        (tmp_path / "trace").write_text(h100_text(*events))
        line = kprof_trace(tmp_path / "trace").stdout.partition("where shapes are known:")[2].splitlines()[0]
        assert ("gemm" in line, "small kernels" in line) == (True, named)
