"""Nsight Systems' SQLite export."""

import sqlite3
from contextlib import closing

import pytest

from kprof.errors import KprofError
from kprof.kinds.trace.run import import_file
from tests.traces.files import imported

PROCESS = 1 << 48 | 77 << 24
THREAD = PROCESS + 5
EXPORT = f"""
create table StringIds (id integer primary key, value);
insert into StringIds values
    (1, 'void nvjet_tst<8>(int)'), (2, 'cudaLaunchKernel_v7000'), (3, 'layers.2.mlp');
create table TARGET_INFO_GPU (id, name, totalMemory, smCount);
insert into TARGET_INFO_GPU values (0, 'NVIDIA H100 80GB HBM3', 85000000000, 132);
create table CUPTI_ACTIVITY_KIND_KERNEL
    (start, end, globalPid, deviceId, streamId, correlationId, demangledName, gridX, gridY, gridZ);
insert into CUPTI_ACTIVITY_KIND_KERNEL values
    (9000, 12500, {PROCESS}, 0, 7, 1, 1, 4, 1, 1), (0, 0, {PROCESS}, 0, 7, 2, 1, 4, 1, 1);
create table CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
insert into CUPTI_ACTIVITY_KIND_RUNTIME values (3000, 4000, {THREAD}, 1, 2), (7000, 8000, {THREAD}, 2, 2);
create table NVTX_EVENTS (start, end, globalTid, text, textId);
insert into NVTX_EVENTS values (1000, 6000, {THREAD}, null, 3), (1500, null, {THREAD}, 'a mark', null),
    (2000, 5000, {THREAD}, 'aten::mm, op_id = 9, sizes = [[2, 4], [4, 8]], input_op_ids = [(0,0)]', null);
"""


@pytest.fixture
def export(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "run #1.sqlite")) as database:
        database.executescript(EXPORT)
    return path


def test_kernels_take_their_operator_and_stage_from_nvtx_ranges(export):
    result = import_file(export)
    row, facts = result.ops[0], result.facts
    assert (row.op, row.shapes, row.op_class, row.time_ms, row.grid) == (
        "aten::mm",
        "2x4, 4x8",
        "gemm",
        0.0035,
        "4x1x1",
    )
    assert (row.stage, row.layer_kind, result.spans[0].layer) == ("layers.2.mlp", "ffn", 2)
    assert (facts.source_format, facts.roof.target, facts.coverage) == ("nsight", "h100", 0.5)


def test_a_report_or_a_damaged_export_says_what_to_run(export, tmp_path):
    with pytest.raises(KprofError, match=r"Run `nsys export --type sqlite .*profile`"):
        imported(tmp_path, b"NVIDIA Tegra Profiler Report 2.0\n\x00\xff")
    with pytest.raises(KprofError, match="not a whole Nsight Systems export"):
        imported(tmp_path, export.read_bytes()[:5000])
