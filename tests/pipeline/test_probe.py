"""Probing a machine whose GPUs are simulated, and when a probe is taken again."""

from datetime import UTC, datetime, timedelta

import pytest

from kprof.errors import KprofError
from kprof.pipeline import probe as prober
from kprof.pipeline import probe_cache
from kprof.plan.layout import ProbeRequest
from kprof.plan.machines import Machine, Site
from kprof.records.machine import DeviceInfo, Probe, best_ceilings
from kprof.records.warning import ResultWarning
from tests.records.samples import CPU, ceiling, llm_result, probe

BUSY = [ResultWarning("busy", "other work ran", "Stop it.")]
UNNAMED = {"name": "AMD Radeon Graphics", "architecture": "gfx942", "memory_bytes": 196592 * 2**20}


@pytest.fixture
def take(tmp_path, monkeypatch):
    def probed(device="auto", broken=(), rate=100e9, warnings=(), site=None):
        def try_device(backend, info, threads):
            if info.id in broken:
                raise RuntimeError("CUDA error: device(s) is/are busy or unavailable\nMore advice")
            return info

        def measure(info, backend, timer):
            return [ceiling(rate, device=info.id).model_copy(update={"warnings": list(warnings)})], []

        gpus = [DeviceInfo(id=f"cuda:{index}", **UNNAMED) for index in range(2)]
        monkeypatch.setattr(prober, "find_devices", lambda backend: [*gpus, CPU])
        monkeypatch.setattr(prober, "try_device", try_device)
        monkeypatch.setattr(prober, "measure_ceilings", measure)
        prober.probe(ProbeRequest("torch", device), tmp_path / "probe.json", site or Site(), 1)
        return Probe.read(tmp_path / "probe.json")

    return probed


@pytest.mark.parametrize(
    ("device", "broken", "used"),
    [("auto", ["cuda:1"], "cuda:0"), ("auto", ["cuda:0"], "cuda:1"), ("cpu", ["cuda:0", "cuda:1"], "cpu")],
)
def test_a_broken_gpu_costs_no_job_that_can_do_without_it(take, device, broken, used):
    found = take(device, broken)
    assert [(c.device, c.threads) for c in found.ceilings] == [(used, 1 if used == "cpu" else None)]
    assert ["cuda:0 does not work" in w.message for w in found.warnings] == [True] * (used == "cuda:1")
    assert found.devices[0].id == ("cuda:1" if used == "cuda:1" else "cuda:0")


@pytest.mark.parametrize(("device", "broken"), [("cuda:1", ["cuda:1"]), ("auto", ["cuda:0", "cuda:1"])])
def test_a_job_whose_gpu_is_broken_fails_and_never_runs_on_the_cpu(take, device, broken):
    with pytest.raises(KprofError, match=r"cuda:1 does not work \(CUDA error: .* unavailable\)"):
        take(device, broken)


def test_an_instinct_with_no_name_is_known_by_its_architecture(take):
    assert take(site=Site("amd", "key", Machine(gpu="mi300x"))).ceilings
    with pytest.raises(KprofError, match="expects mi325x"):
        take(site=Site("amd", "key", Machine(gpu="mi325x")))


def test_a_disturbed_probe_is_due_once_the_machine_is_quiet_and_keeps_the_higher_ceiling(take, monkeypatch):
    first = take(rate=90e9, warnings=BUSY)
    monkeypatch.setattr(probe_cache, "_quiet", lambda: False)
    assert not probe_cache.due(first, Site())
    monkeypatch.setattr(probe_cache, "_quiet", lambda: True)
    assert probe_cache.due(first, Site())
    second = take(rate=80e9)
    assert (second.ceilings[0].per_second, probe_cache.due(second, Site())) == (90e9, False)


def test_a_machine_that_disturbs_every_probe_is_not_probed_for_ever(take, monkeypatch):
    monkeypatch.setattr(probe_cache, "_quiet", lambda: True)
    assert [probe_cache.due(take(warnings=BUSY), Site()) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize(
    ("hours", "scheduled", "due"), [(1, True, False), (25, True, True), (999, False, False)]
)
def test_a_clusters_nodes_are_probed_again_after_a_day(hours, scheduled, due):
    old = probe().model_copy(update={"finished_at": (datetime.now(UTC) - timedelta(hours=hours)).isoformat()})
    assert probe_cache.due(old, Site(scheduled=scheduled)) == due


@pytest.mark.parametrize(
    ("bandwidth", "changes", "beaten"),
    [
        (51e9, {}, False),
        (46e9, {}, True),
        (46e9, {"attempt": 3}, True),
        (46e9, {"finished_at": "2027"}, False),
    ],
)
def test_a_later_step_that_reads_faster_than_the_ceiling_beats_it(bandwidth, changes, beaten):
    found = probe(ceilings=[ceiling(bandwidth)]).model_copy(update=changes)
    assert probe_cache.beats(llm_result(), found, best_ceilings([found], "cpu")) == beaten  # At 50 GB/s.


@pytest.mark.parametrize(("code", "kept"), [("unused_gpu", True), ("gpu_unreachable", False)])
def test_a_gpu_that_may_come_back_is_looked_for_again_and_in_every_new_folder(tmp_path, code, kept):
    found = probe().model_copy(update={"unused_gpu": ResultWarning(code, "no GPU", "Mend it.")})
    found.write(path := tmp_path / f"{code}.json")
    probe_cache.keep(path)
    assert (probe_cache.cached(path).exists(), probe_cache.due(found, Site())) == (kept, not kept)
