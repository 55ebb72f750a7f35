"""Tenstorrent CSVs: ranges, gaps, several devices, lost times and the details of an op."""

import pytest

from kprof.errors import KprofError
from tests.traces.files import csv_text, imported, labels, op, replay, warnings

HOST = {"name": "(torch) add", "type": "python_fallback", "host_ns": 7000}
MARKED = csv_text(
    op("A", 1000, 10),
    "step",
    op("B", 2000, 9000),
    op("C", 4000, 300),
    "done",
    "step",
    op("D", 8000, 50),
    "done",
)


@pytest.mark.parametrize(
    ("start", "end", "ops", "device_us", "gap_us"),
    [
        (None, None, 4, 15, 9.35),
        ("step", "done", 2, 6, 0.3),
        ("step", "step", 2, 6, 0.3),
        ("done", "done", 1, 8, 0),
        ("step", None, 3, 14, 0.35),
        (None, "done", 3, 7, 9.3),
    ],
)
def test_a_range_ends_at_the_first_signpost_after_its_start(tmp_path, start, end, ops, device_us, gap_us):
    facts = imported(tmp_path, MARKED, start, end).facts
    assert (facts.device_ops, facts.device_us, facts.gap_us) == (ops, device_us, gap_us)


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("Stp", None, "no signpost 'Stp'. Near it: 'step'$"),
        ("step", "finish", "no signpost 'finish'. The first ones: 'step', 'done'"),
        ("done", "step", "no device op ran after 'done' and before 'step'"),
    ],
)
def test_a_wrong_range_is_an_error(tmp_path, start, end, message):
    with pytest.raises(KprofError, match=message):
        imported(tmp_path, MARKED, start, end)


def test_an_end_before_the_start_is_an_error(tmp_path):
    with pytest.raises(KprofError, match="'a' does not come after 'b'"):
        imported(tmp_path, csv_text("a", op("A", 1), "b", op("A", 1)), "b", "a")


def test_labels_stick_until_the_next_of_their_level_also_into_a_range(tmp_path):
    text = csv_text(op("A", 1), "m:x.y", op("A", 1), "c:Norm", "go", op("A", 1), "m:z", op("A", 1))
    every = [(None, None), ("x.y", None), ("x.y", "Norm"), ("z", "Norm")]
    assert labels(imported(tmp_path, text), "eager") == every
    assert labels(imported(tmp_path, text, "go"), "eager") == every[2:]


def test_host_ops_are_apart_and_keep_the_gap_after_them(tmp_path):
    result = imported(tmp_path, csv_text(HOST, op("A", 1000, 500), op("B", 1000, -40)))
    facts = result.facts
    assert (facts.host_ops, facts.host_us, facts.device_ops, facts.device_us, facts.gap_us) == (
        1,
        7,
        2,
        2,
        0.5,
    )
    assert [(row.role, row.position) for row in result.ops] == [("host", None), ("device", 1), ("device", 2)]


def test_the_slowest_device_wins_and_a_collective_takes_the_mean(tmp_path):
    text = csv_text(
        *(op("Matmul", 1000, 0, device=1), op("Matmul", 1000, 0)),
        *(op("Matmul", 5000, 70, device=1), op("Matmul", 2000, 10)),
        *(op("AllGatherAsync", 9000, 800, device=1), op("AllGatherAsync", 1000, 200)),
    )
    result = imported(tmp_path, text)
    assert [(row.time_ms, row.gap_ms) for row in result.ops[1:]] == [(0.005, 0.00007), (0.005, 0.0002)]
    assert (result.facts.devices, result.facts.device_ops, result.warnings) == (2, 3, [])


def test_an_op_that_one_device_lacks_does_not_shift_the_pairs_after_it(tmp_path):
    text = csv_text(op("Extra", 1000, device=1), op("A", 2000), op("A", 3000, device=1))
    result = imported(tmp_path, text)
    assert (result.facts.device_ops, result.facts.device_us) == (2, 4)
    assert "Extra" in warnings(result)["unpaired"]


def test_lost_and_invalid_times_are_empty_and_coverage_is_reported(tmp_path):
    stale = op("Stale", 9_000_000, -8_000_000)
    text = csv_text(op("A", 1000, 0), op("B", -1, 5), stale, op("C", 2000, 5_000_000), op("Lost", None))
    result = imported(tmp_path, text)
    assert [row.time_ms for row in result.ops] == [0.001, None, None, 0.002, None]
    assert (result.facts.device_us, result.facts.gap_us, result.facts.coverage) == (3, 0.005, 0.4)
    assert "2 of 5 device ops" in warnings(result)["coverage"]
    assert [warning.code for warning in result.timings[0].warnings] == ["coverage"]


def test_without_any_time_there_is_no_total_and_no_timing(tmp_path):
    result = imported(tmp_path, csv_text(op("A", None), op("B", None)))
    assert (result.facts.device_us, result.facts.gap_us, result.timings, result.spans) == (None, None, [], [])
    assert warnings(result).keys() == {"coverage", "no_gaps"}


@pytest.mark.parametrize("calls", [(1, 2), (None, None)], ids=["by call count", "by position"])
def test_captured_ops_did_not_run_and_lost_ones_did(tmp_path, calls):
    lost = [op("A", None, call=8), op("B", None, call=9)]
    captured = [op("A", None, call=calls[0]), op("B", None, call=calls[1])]
    replayed = replay(1, op("A", 1000, 5, call=calls[0]), op("B", 1000, 5, call=calls[1]))
    facts = imported(tmp_path, csv_text(*lost, *captured, *replayed)).facts
    assert (facts.captured_ops, facts.device_ops, facts.timed_ops) == (2, 4, 2)


def test_an_op_says_why_it_takes_its_time(tmp_path):
    cells = {"MATH FIDELITY": "HiFi2", "PM IDEAL [ns]": "500.0"}
    for tensor, rows, memory in (("INPUT_0", "32[5]", "DRAM"), ("OUTPUT_0", "64[64]", "L1")):
        sizes = zip("WZYX", ("1[1]", "1[1]", rows, "96[96]"), strict=True)
        cells |= {f"{tensor}_{axis}_PAD[LOGICAL]": size for axis, size in sizes}
        cells |= {f"{tensor}_DATATYPE": "BFLOAT16", f"{tensor}_MEMORY": f"DEV_0_{memory}_INTERLEAVED"}
    text = csv_text(op("Matmul", 2000, cores=8, **cells), op("Add", 10, cores="?", **{"PM IDEAL [ns]": 1}))
    matmul, add = imported(tmp_path, text).ops
    assert matmul.shapes == "1x1x32[5]x96 -> 1x1x64x96"
    assert (matmul.dtype, matmul.memory) == ("BFLOAT16", "DRAM_INTERLEAVED -> L1_INTERLEAVED")
    assert (matmul.cores, matmul.math_fidelity, matmul.ideal_share) == (8, "HiFi2", 0.25)
    assert (add.ideal_ms, add.cores, add.shapes) == (None, None, None)


@pytest.mark.parametrize(
    ("rows", "code", "message"),
    [
        ([op("A", 1, 0, stamp=20), op("B", 1, 0, stamp=10)], "order", "backwards at line 3"),
        ([op("A", 1, 0), {"name": "Total", "ns": 1}], "ignored_rows", "on line 3"),
        ([op("A", 1, "1.23E+11")], "rounded", "on line 2"),
        (["eager", op("A", 1, 0)], "cut_off", "`eager` section never ends"),
    ],
)
def test_signs_of_an_edited_file_are_reported(tmp_path, rows, code, message):
    assert message in warnings(imported(tmp_path, csv_text(*rows)))[code]
