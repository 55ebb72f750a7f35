"""What shortens a sweep: earlier results as a prior, and idle GPUs. On stand-in devices."""

import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kprof.backends import idle_gpus
from kprof.hardware.gpus import TARGETS
from kprof.kinds.sweep.execute import execute
from kprof.kinds.sweep.prune import prune
from kprof.kinds.sweep.related import nearest_sweeps, stored_sweeps
from kprof.kinds.sweep.runners import on_idle_gpus
from kprof.plan.host import VISIBLE_DEVICES
from tests.kinds.sweep.test_execute import ON_H100
from tests.kinds.sweep.test_section import moe_result
from tests.tuning import stand_in
from tests.tuning.sweeps import sweep_context

pytest.importorskip("triton")

KERNEL = "on_several.py:kernel"


def test_a_search_starts_from_a_sweep_of_another_shape_on_another_gpu():
    def swept(size, budget, earlier):
        context = replace(sweep_context(KERNEL, shape={"size": size}, budget=budget, **ON_H100), threads=1)
        return execute(context, prune(context), earlier).facts

    first = swept(13, 30, []).model_copy(update={"target": TARGETS["a100"]})
    second = swept(14, 3, [first])
    assert (first.prior, second.prior) == ([], ["size=13 on a100"])
    assert second.finalists()[0].config == {"x": 13, "y": 4}


def test_the_nearest_timed_sweeps_of_the_same_kernel_are_taken(tmp_path):
    results = [moe_result(tokens) for tokens in (4, 16, 64, 128, 1024, 32)] + [moe_result(32, timed=False)]
    results[5].facts.kernel = "another"
    for number, result in enumerate(results):
        result.write(tmp_path / f"{number}.json")
    (tmp_path / "cut.json").write_text("{")
    found = nearest_sweeps(moe_result(40).facts, stored_sweeps(tmp_path))
    assert [facts.shape["tokens"] for facts in found] == [64, 16, 128]


def test_idle_gpus_share_the_trials_and_the_final_runs_on_the_jobs_own(tmp_path, monkeypatch):
    for name, value in {"IDLE": "cuda:1 cuda:2 cuda:3", "TAKEN": "cuda:3"}.items():
        monkeypatch.setenv(f"STAND_IN_{name}", value)
    monkeypatch.setenv("GPU_LOG", str(log := tmp_path / "log"))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    space = {"x": [*range(10, 16)], "y": [3, 4, 5]}
    context = replace(sweep_context(KERNEL, space=space, folder=tmp_path, **ON_H100), threads=4)
    facts = execute(context, prune(context)).facts
    assert {row.outcome for row in facts.rows} == {"measured"}
    assert {line.split()[0] for line in log.read_text().splitlines()} == {"cuda:0", "cuda:1", "cuda:2"}
    assert [row.final_ms for row in facts.finalists()[:5]] == pytest.approx([1, 2, 2, 2, 2])
    assert len(context.benchmark().journal.entries("time")) == len(facts.rows) + 1  # With the default.


@pytest.mark.parametrize(
    ("device", "variables", "expected"),
    [
        ("auto", {}, 2),
        ("cuda:0", {}, 1),
        ("auto", {"SLURM_JOB_ID": "7"}, 1),
        ("auto", {"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "2,3"}, 2),
    ],
)
def test_a_named_gpu_and_a_schedulers_allocation_are_kept_to(monkeypatch, device, variables, expected):
    for name in (*VISIBLE_DEVICES, "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    context = sweep_context(KERNEL, **ON_H100)
    context = replace(context, settings=context.settings.model_copy(update={"device": device}))
    main = SimpleNamespace(
        ask=lambda method: [stand_in.H100.model_copy(update={"id": "cuda:1"})], journal=None
    )
    with on_idle_gpus(context, main) as runners:
        assert runners.size == expected


@pytest.mark.parametrize(
    ("use", "idle"), [("0, 4", True), ("0, 530", False), ("9, 4", False), ("[N/A], 4", False)]
)
def test_an_nvidia_gpu_is_idle_with_no_work_and_no_context(monkeypatch, use, idle):
    monkeypatch.setattr(
        subprocess, "check_output", lambda command, **_: f"{use}\n" * ("--id=GPU-ab" in command)
    )
    assert idle_gpus.is_idle(SimpleNamespace(uuid="ab"), amd=False) == idle


def test_an_amd_gpu_is_idle_only_if_its_driver_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(idle_gpus, "_PCI_DEVICES", tmp_path)
    gpu = SimpleNamespace(pci_domain_id=0, pci_bus_id=0xC5, pci_device_id=0)
    assert not idle_gpus.is_idle(gpu, amd=True)
    (folder := tmp_path / "0000:c5:00.0").mkdir()
    (folder / "gpu_busy_percent").write_text("0\n")
    (folder / "mem_info_vram_used").write_text("297000000\n")
    assert idle_gpus.is_idle(gpu, amd=True)
