import csv
import importlib.util

import pytest

from kprof.errors import KprofError, Skip
from kprof.hardware.gpus import TARGETS
from kprof.records.machine import DeviceInfo
from tests.tuning.sweeps import by, pruned, sweep_context, swept

pytest.importorskip("triton")


def test_arguments_are_specialised_as_in_a_real_launch():
    """Rows that are no multiple of 16 cannot be copied asynchronously, so they are not pipelined."""
    config = {"M": 64, "N": 64, "K": 32, "num_stages": 3}
    context = sweep_context("ordinary.py:plain", shape={"n": 4097, "k": 4097})
    with context.compilers(TARGETS["a100"], 1) as pool:
        assert pool.ask("screen", config).kernels[0].shared_bytes < 2 * (64 + 64) * 32 * 2


def test_a_launch_that_reads_a_value_is_screened_without_its_large_tensors():
    config = {"M": 64, "N": 64, "K": 32, "num_stages": 3}
    with sweep_context("ordinary.py:reads_a_value").compilers(TARGETS["a100"], 1) as pool:
        attempt = pool.ask("screen", config)
        (worker,) = pool._idle
        memory_bytes = worker.process.memory_info().rss
    assert attempt.kernels[0].shared_bytes == 2 * (64 + 64) * 32 * 2, attempt.reason
    assert memory_bytes < 2 * 2**30


@pytest.mark.parametrize(("target", "shared_bytes"), [("a100", 196608), ("l40s", 12288)])
def test_launch_code_that_asks_about_its_gpu_gets_the_targets_answers(target, shared_bytes):
    with sweep_context("literal.py:asks").compilers(TARGETS[target], 1) as pool:
        assert pool.ask("screen", {"num_stages": 4}).kernels[0].shared_bytes == shared_bytes


def test_a_rejection_names_what_an_autotuner_supplied():
    facts = pruned("literal.py:stages_only", target="l40s").facts
    assert facts.rows[0].reason.endswith("allowed 101376; square takes BLOCK=128")
    assert "no config that is known to fit" in facts.unfit()[0]


def test_tensor_memory_rejects_on_blackwell():
    space = {"M": [64, 256], "N": [16, 512], "K": 16, "num_stages": 1, "num_warps": 8}
    rows = pruned("ordinary.py:plain", target="b200", space=space).facts.rows
    assert [row.outcome for row in rows] == ["fits", "fits", "fits", "rejected"]
    assert rows[-1].reason == "tensor memory: requires 1024 columns, allowed 512"


def test_a_stand_in_is_modelled_and_several_limits_compile_once(capfd):
    space = {"M": 128, "N": 128, "K": [16, 32, 64, 48]}
    result = pruned("ordinary.py:plain", target="Iluvatar BI-V100", space=space, shared_limit=[65536, 32768])
    table = result.facts.table()
    assert capfd.readouterr().err.count("Screened 4/4") == 1
    assert [(row["shared_limit"], row["outcome"]) for row in table] == [
        (limit, outcome) for limit in (32768, 49152) for outcome in ("fits", "fits", "rejected", "failed")
    ]
    assert {row["evidence"] for row in table} == {"modelled"}
    assert table[2]["shared_share"] == 65536 / 32768
    assert "power of 2" in table[3]["reason"]
    assert "65536 is more than a block can have" in result.warnings[0].message


def test_a_dropped_parameter_is_pointed_out_and_a_budget_bounds_the_work():
    space = {"K": [16 * step for step in range(1, 200)]}
    result = pruned("ordinary.py:drops_its_config", target="h100", space=space, shape={"k": 1600}, budget=5)
    assert (result.facts.valid_configs, len(result.facts.rows)) == (100, 5)
    assert [warning.message.split()[0] for warning in result.warnings] == ["K"]


def test_without_a_gpu_a_shortlist_is_checked_and_nothing_is_timed():
    space = {"K": [16, 32, 64, 128]}
    result = swept("ordinary.py:autotuned", target="a100", space=space, dtype="bf16", shortlist=2)
    rows = by("K", result.facts.rows)
    assert [rows[k].outcome for k in space["K"]] == ["fits", "verified", "verified", "fits"]
    assert all(rows[k].registers and 0 < rows[k].occupancy <= 1 for k in (32, 64))
    assert "float32" in rows[32].reason
    assert "float32" in result.facts.checked
    assert {(row.median_ms, row.evidence) for row in rows.values()} == {(None, "compiled")}
    assert (result.timings, result.facts.finalists()) == ([], [])


def test_the_interpreter_survives_a_crash_and_finds_a_wrong_answer():
    space = {"BLOCK": 16, "fault": ["segfault", "wrong", "none"]}
    rows = swept("planted.py:kernel", target="a100", space=space).facts.rows
    assert [row.outcome for row in rows] == ["failed", "wrong", "verified"]


def test_a_liger_kernel_is_swept_unmodified(require):
    require(importlib.util.find_spec("liger_kernel"), "liger-kernel")
    rows = by("num_warps", swept("liger.py:kernel", target="h100").facts.rows)
    assert [rows[warps].outcome for warps in (4, 16)] == ["verified", "verified"]
    assert rows[4].registers > rows[16].registers
    assert rows[64].reason == "threads: requires 2048, allowed 1024"


def test_triton_with_no_gpu_and_no_target_is_skipped():
    with pytest.raises(Skip, match="target: h100"):
        pruned("ordinary.py:plain", device=DeviceInfo(id="cpu", name="a CPU"))


@pytest.mark.parametrize(
    ("kernel", "values", "message"),
    [
        (
            "ordinary.py:plain",
            {"space": {"num_stage": 2}},
            "no parameter 'num_stage'. Did you mean 'num_stages'",
        ),
        ("ordinary.py:plain", {"space": {"K": [24, 48]}}, "all 2 configs failed: product does not compile"),
        ("ordinary.py:product", {}, "wrap its launch code in a kprof.Kernel"),
    ],
)
def test_bad_input_is_named(kernel, values, message):
    with pytest.raises(KprofError, match=message):
        pruned(kernel, target="h100", **values)


@pytest.mark.parametrize(("device", "target"), [("NVIDIA_L40S", "l40s"), ("AMD_Instinct_MI300X", "mi300x")])
def test_the_largest_moe_tiles_in_use_fit_the_smallest_gpus(real_data, device, target):
    """benchmarks/moe_configs_in_use.py screens all of them."""
    with (real_data / "moe_configs_in_use.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["device"] == device]
    configs = [{name: int(row[name]) for name in list(row)[4:]} for row in rows]

    def tile_bytes(c):
        return 2 * (c["BLOCK_SIZE_M"] + c["BLOCK_SIZE_N"]) * c["BLOCK_SIZE_K"] * c["num_stages"]

    largest, limit = sorted(configs, key=tile_bytes)[-4:], TARGETS[target].shared_bytes
    assert tile_bytes(largest[-1]) > limit  # A formula would drop it.
    with sweep_context("fused_moe").compilers(TARGETS[target], 1) as pool:
        assert all(max(k.shared_bytes for k in pool.ask("screen", c).kernels) <= limit for c in largest)
