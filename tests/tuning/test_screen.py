"""Stopping the compiler early must give what a full compile gives. `.ci/tritons` repeats this on others."""

import os

import pytest

from kprof.hardware.gpus import TARGETS
from tests.tuning.sweeps import KERNELS, by, pruned, sweep_context

triton = pytest.importorskip("triton")

FLASH = {"BLOCK_M": 64, "BLOCK_N": 32, "num_warps": 4, "num_stages": 2, "PRE_LOAD_V": False}


def test_the_triton_under_test_is_the_one_asked_for():
    assert triton.__version__.startswith(os.environ.get("KPROF_TEST_TRITON", "3."))


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_100", "gfx942"])
def test_early_figures_equal_a_full_compile(target):
    configs = [FLASH, FLASH | {"BLOCK_M": 16, "BLOCK_N": 64, "num_warps": 8, "num_stages": 1}]
    with sweep_context("flash_attention").compilers(TARGETS[target], 1) as pool:
        assert pool.ask("stops_early")
        early, full = ([pool.ask(step, c).kernels[0] for c in configs] for step in ("screen", "compile"))
    for ours, theirs in zip(early, full, strict=True):
        assert ours.binary is None
        assert ours.shared_bytes > 0
        assert ours.model_dump(exclude_none=True).items() <= theirs.model_dump().items()
        assert 16 < theirs.registers <= 512
        assert theirs.spill_bytes is not None
    assert early[0].shared_bytes != early[1].shared_bytes
    assert (early[0].tensor_columns > 0) == (target == "sm_100")
    assert (full[0].waves_per_simd is not None) == (target == "gfx942")


@pytest.mark.parametrize("target", ["sm_90", "sm_100", "gfx942"])
def test_a_binary_is_the_same_from_another_file_and_line(tmp_path, target):
    (moved := tmp_path / "moved.py").write_text("\n" + (KERNELS / "planted.py").read_text())
    with sweep_context("planted.py:kernel").compilers(TARGETS[target], 1) as pool:
        first, other = (pool.ask("compile", {"BLOCK": block}).kernels[0].binary for block in (16, 32))
    with sweep_context(f"{moved}:kernel").compilers(TARGETS[target], 1) as pool:
        assert pool.ask("compile", {"BLOCK": 16}).kernels[0].binary == first != other


def test_configs_share_their_triton_ir_unless_the_kernel_asks_for_its_warps():
    with sweep_context("literal.py:asks").compilers(TARGETS["l40s"], 1) as pool:
        first, shared = (pool.ask("screen", {"num_stages": stages}).kernels[0] for stages in (2, 4))
        full = pool.ask("compile", {"num_stages": 4}).kernels[0]
    assert first.shared_bytes < shared.shared_bytes == full.shared_bytes
    with sweep_context("literal.py:counts_warps").compilers(TARGETS["l40s"], 1) as pool:
        assert [pool.ask("screen", {"num_warps": warps}).status for warps in (4, 8)] == ["ok", "failed"]


def test_a_large_tile_with_four_stages_is_rejected_on_l40s():
    tile = {"BLOCK_SIZE_M": [16, 128], "BLOCK_SIZE_N": 256, "BLOCK_SIZE_K": 128, "num_stages": [4, 2]}
    facts = pruned("fused_moe", target="l40s", space={**tile, "GROUP_SIZE_M": 1, "num_warps": 8}).facts
    rows = {(row.config["BLOCK_SIZE_M"], row.config["num_stages"]): row for row in facts.rows}
    # Three stages of both 16-bit operands are in flight.
    required = 3 * (128 + 256) * 128 * 2
    assert facts.screening == "early"
    assert rows[128, 4].outcome == "rejected"
    assert rows[128, 4].reason == f"shared memory: requires {required} bytes, allowed 101376"
    assert rows[16, 2].outcome == "fits"


def test_autotune_and_heuristics_give_way_to_the_swept_config():
    rows = by("K", pruned("ordinary.py:autotuned", target="a100").facts.rows)
    assert [rows[k].shared_bytes for k in (32, 64)] == [2 * (64 + 64) * k * 2 for k in (32, 64)]


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("import triton; triton.__version__ = '4.2.0'", "does not know this version"),
        (
            "import kprof.tuning.screen as s; real = s.screen\n"
            "s.screen = lambda unit: real(unit).model_copy(update={'shared_bytes': 10**6})",
            "stopping early gave [(1000000,",
        ),
        ("import kprof.tuning.screen as s; s.screen = lambda unit: unit.renamed", "AttributeError"),
    ],
    ids=["unknown version", "wrong figure", "changed internals"],
)
def test_falls_back_to_a_full_compile(in_every_worker, code, why):
    in_every_worker(code)
    result = pruned("ordinary.py:plain", target="a100")
    assert result.facts.screening == "full"
    assert why in result.warnings[0].message
    assert [(row.outcome, row.shared_bytes) for row in result.facts.rows] == [
        ("fits", 16384),
        ("fits", 32768),
    ]
    assert all(row.registers and row.occupancy for row in result.facts.rows)
