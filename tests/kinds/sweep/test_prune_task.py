"""What pruning hands to `execute` when a probe goes wrong, or the GPU is in another node."""

import os
import runpy
import sys
from concurrent.futures import Future
from dataclasses import replace
from unittest import mock

import pytest

from kprof.hardware.gpus import TARGETS
from kprof.kinds.sweep.execute import execute
from kprof.kinds.sweep.paste import triton_configs
from kprof.kinds.sweep.prune import Screener, prune
from kprof.records.machine import DeviceInfo
from kprof.tuning.attempt import Attempt, Resources
from kprof.tuning.configs import Autotuned, ConfigRow
from kprof.tuning.context import SweepContext
from tests.kinds.sweep.test_execute import ON_H100
from tests.project import ROOT
from tests.tuning import stand_in
from tests.tuning.sweeps import pruned, sweep_context, swept

triton = pytest.importorskip("triton")


class Compilers:
    """A config states its screened bytes. A full compile gives those in `full`, or crashes."""

    def __init__(self, full, reason="compile crashed"):
        self.full, self.reason = full, reason

    def stored(self, step, config):
        return None

    def attempt(self, step, config):
        size = config["size"] if step == "screen" else self.full.get(config["size"])
        if size is None:
            return Attempt(status="failed", reason=self.reason)
        return Attempt(kernels=[Resources(kernel="k", shared_bytes=size, tensor_columns=0, warps=4)])

    def submit(self, step, config):
        (future := Future()).set_result(self.attempt(step, config))
        return future


@pytest.mark.parametrize("full", [{}, {5: 5}, {2: 2, 4: 4}])
def test_when_the_assembler_refuses_a_probe_no_other_config_is_taken_on_trust(full):
    screener = Screener(Compilers(full, "k does not compile: PTXASError"), TARGETS["a100"], 100, early=True)
    rows = screener.rows([{"size": size} for size in (1, 2, 3, 4, 5, 200)])
    expected = ["fits" if size in full else "failed" for size in range(1, 6)]
    assert [row.outcome for row in rows] == [*expected, "rejected"]


@pytest.mark.parametrize(
    ("sizes", "full", "outcomes", "codes"),
    [
        ([200, 300], {}, ["rejected", "rejected"], ["unchecked"]),
        ([10, 20, 200], {20: 20}, ["failed", "fits", "rejected"], []),
        ([10, 20, 200], {20: 21, 200: 50}, ["failed", "fits", "fits"], ["full_compile"]),
    ],
)
def test_a_self_check_that_crashes_neither_passes_nor_undoes_a_rejection(sizes, full, outcomes, codes):
    screener = Screener(Compilers(full), TARGETS["a100"], 100, early=True)
    assert [row.outcome for row in screener.rows([{"size": size} for size in sizes])] == outcomes
    assert [warning.code for warning in screener.warnings] == codes


def test_a_search_outlives_a_default_that_does_not_compile():
    facts = swept("planted.py:bad_default", budget=3, **ON_H100).facts
    assert [row.outcome for row in facts.rows] == ["failed", "measured", "measured"]
    assert (facts.screening, facts.default_row.outcome) == ("early", "failed")


def test_pruning_for_the_jobs_gpu_looks_for_no_device(in_every_worker):
    in_every_worker("import kprof.backends.torch as backend; backend.devices = None")
    facts = pruned("planted.py:kernel", device=stand_in.H100).facts
    assert (facts.target.name, facts.target.present) == (stand_in.H100.name, True)
    assert {row.outcome for row in facts.rows} == {"fits"}


def test_a_cpu_node_compiles_ahead_what_the_gpu_node_will_ask_for(in_every_worker, tmp_path):
    in_every_worker(f"import os; os.environ['TRITON_CACHE_DIR'] = {str(tmp_path)!r}")
    context = sweep_context(
        "masked_softmax", device=stand_in.H100, space={"BLOCK_SIZE": 512, "num_warps": [1, 2, 4]}
    )
    facts = prune(context, compile_ahead=True).facts
    assert len(binaries := set(tmp_path.rglob("*.cubin"))) == 3
    with context.compilers(facts.target, 1) as on_the_node:
        assert {on_the_node.attempt("compile", row.config).status for row in facts.rows} == {"ok"}
    assert set(tmp_path.rglob("*.cubin")) == binaries


def test_the_nodes_of_one_machine_share_a_journal_and_other_machines_do_not(tmp_path, monkeypatch):
    def journal(site, node):
        monkeypatch.setattr("kprof.tuning.context.cpu_identity", lambda: node)
        return replace(sweep_context("masked_softmax", folder=tmp_path), site=site).benchmark().journal

    journal("gpu", "node-1").put("time", {"BLOCK_SIZE": 512}, Attempt(samples_ms=[1]))
    assert len(journal("gpu", "node-2").entries("time")) == 1
    assert journal("other", "node-1").entries("time") == {}


def test_a_gpu_whose_limits_only_its_driver_knows_is_pruned_by_execute(monkeypatch):
    context = sweep_context(
        "planted.py:kernel", device=DeviceInfo(id="cuda:0", name="Thor", architecture="sm_110")
    )
    monkeypatch.setattr(SweepContext, "target", mock.Mock(side_effect=LookupError("asked the driver")))
    first = prune(context)
    with pytest.raises(LookupError, match="asked the driver"):
        execute(context, first)


def pasted(rows, autotuned):
    exec(triton_configs(rows, autotuned), names := {"triton": triton})
    return {name: [c.all_kwargs() for c in value] for name, value in names.items() if "configs" in name}


def test_the_list_to_paste_has_what_the_kernels_own_autotune_supplied():
    facts = pruned("partly_swept.py:kernel", target="a100").facts
    assert pasted(facts.rows, facts.autotuned) == {
        "configs": [
            {
                "BLOCK": block,
                "DTYPE": triton.language.float32,
                "num_warps": 2,
                "num_stages": 3,
                "num_ctas": 1,
                "maxnreg": 64,
            }
            for block in (64, 128)
        ]
    }


def test_each_of_several_autotuners_gets_its_own_list():
    rows = [ConfigRow(config={"M": 64, "num_warps": 8}, outcome="fits")]
    lists = pasted(rows, [Autotuned(values={"M": "16", "K": "32"}), Autotuned(values={"B": "1"})])
    options = {"num_warps": 8, "num_stages": 3, "num_ctas": 1}
    assert lists == {"configs_1": [{"M": 64, "K": 32, **options}], "configs_2": [{"B": 1, **options}]}


def test_the_vllm_example_also_times_vllm_with_no_override():
    vllm = mock.MagicMock()
    with mock.patch.dict(os.environ), pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "vllm.model_executor.layers.fused_moe", vllm)
        kernel = runpy.run_path(str(ROOT / "config/examples/vllm_moe.py"))["kernel"]
    (untuned,) = kernel.alternatives.values()
    assert untuned(mock.Mock(is_meta=False), *[None] * 5) is vllm.fused_moe.fused_experts_impl.return_value
    vllm.override_config.assert_called_once_with({})
