"""Several ranks, in a folder or in one merged file."""

import json

import pytest

from kprof.errors import KprofError
from kprof.kinds.trace.findings import findings
from kprof.kinds.trace.run import import_file
from kprof.kinds.trace.tables import rank_rows
from tests.traces.files import annotation, imported, json_text, kernel, launch, ran, samples_us, warnings


def rank(gemm_us):
    """A GEMM, and an all-reduce that ends at 100 on every rank. A small kernel runs beside its last 4 us."""
    reduce = [launch(6, 6), kernel("ncclDevKernel_AllReduce", 10 + gemm_us, 90 - gemm_us, 6, stream=8)]
    return [annotation("decode", 0, 20), *ran(5, "gemm", gemm_us), *reduce, *ran(8, "silu", 4, delay=88)]


def renamed(events, pid):
    return [event | {"pid": pid(event["pid"])} for event in events]


def test_a_folder_keeps_its_ranks_apart(tmp_path):
    for number, gemm_us in enumerate((50, 80)):
        text = json.dumps({"distributedInfo": {"rank": number}, "traceEvents": rank(gemm_us)})
        (tmp_path / f"{9 - number}.pt.trace.json").write_text(text)
    result = import_file(tmp_path)
    figures = [
        (r.name, r.compute_us, r.communication_us, r.exposed_us, r.wait_us) for r in result.facts.ranks
    ]
    assert figures == [("rank 0", 54, 40, 36, 30), ("rank 1", 84, 10, 6, 0)]
    assert (result.facts.slowest_rank, result.facts.devices, result.facts.busy_us) == ("rank 1", 2, 180)
    assert "The slowest of 2 ranks is rank 1, with 84.0 µs" in list(findings(result.facts))[1].text
    assert (samples_us(result), result.warnings) == ({"decode": [94, 94]}, [])


@pytest.mark.parametrize(("gemm_us", "second"), [(50, "TP-1"), (80, "TP-1 (slowest)")])
def test_a_rank_is_marked_as_the_slowest_only_if_it_is_slower(tmp_path, gemm_us, second):
    for number, us in enumerate((50, gemm_us)):
        (tmp_path / f"17-TP-{number}.trace.json").write_text(json_text(*rank(us)))
    assert [row["Rank"] for row in rank_rows(import_file(tmp_path).facts)] == ["TP-0", second]


def test_files_are_ranks_only_if_they_or_their_names_say_so(tmp_path):
    for name in ("monday", "tuesday"):
        (tmp_path / f"{name}.json").write_text(json_text(*rank(50)))
    with pytest.raises(KprofError, match="2 possible traces, which are not one run's ranks"):
        import_file(tmp_path)
    for number in range(2):
        (tmp_path / f"17-TP-{number}.trace.json").write_text(json_text(*rank(50)))
    assert [one.name for one in import_file(tmp_path).facts.ranks] == ["TP-0", "TP-1"]


PREFILL = [annotation("prefill", 0, 50), *ran(5, "gemm", 30, "aten::mm")]
DECODE = [annotation("decode", 0, 50), *ran(5, "softmax", 20, "aten::softmax")]


@pytest.mark.parametrize(
    ("first", "second", "warned"),
    [("[TP00] {}".format, "[TP01] {}".format, False), (int, lambda pid: pid + 1, True)],
    ids=["named", "numbered"],
)
def test_ranks_of_a_merged_file_may_use_the_same_ids(tmp_path, first, second, warned):
    result = imported(tmp_path, json_text(*renamed(PREFILL, first), *renamed(DECODE, second)))
    rows = [(row.phase, row.op, row.time_ms) for row in result.ops]
    assert rows == [("prefill", "aten::mm", 0.03), ("decode", "aten::softmax", 0.02)]
    assert (len(result.facts.ranks), "ids_collide" in warnings(result)) == (2, warned)


def test_kernels_that_two_processes_may_have_launched_get_no_operator(tmp_path):
    result = imported(tmp_path, json_text(*PREFILL, *renamed(DECODE, lambda pid: pid and pid + 1)))
    assert {row.op for row in result.ops} == {"gemm", "softmax"}
    assert "2 processes use the same 1 correlation ids" in warnings(result)["ids_collide"]
