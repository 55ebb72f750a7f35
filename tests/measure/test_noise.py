import random
from types import SimpleNamespace

import pytest

from kprof.measure import noise


def jittered(count, centre):
    draw = random.Random(count)
    return [centre * draw.uniform(0.99, 1.01) for _ in range(count)]


def test_steady_samples_get_no_warning():
    assert noise.noise_warnings(jittered(60, 10)) == []


@pytest.mark.parametrize(("later", "word", "advice"), [(12, "slower", "throttling"), (8, "faster", "warmup")])
def test_drift_says_its_direction_and_the_next_step(later, word, advice):
    [warning] = noise.noise_warnings(jittered(30, 10) + jittered(31, later))
    assert warning.code == "drift"
    assert word in warning.message
    assert advice in warning.next_step


def test_the_same_samples_shuffled_are_noise_and_not_drift():
    [warning] = noise.noise_warnings([10, 15] * 30)
    assert warning.code == "noise"
    assert "max_seconds" in warning.next_step


@pytest.mark.parametrize(("own_s", "stolen_s", "busy"), [(8, 0, False), (4, 0, True), (8, 2, True)])
def test_only_other_work_makes_the_machine_busy(monkeypatch, own_s, stolen_s, busy):
    state = SimpleNamespace(wall=0, user=0, steal=0, own=0)
    monkeypatch.setattr(noise, "usable_cpus", lambda: [0, 1])
    monkeypatch.setattr(
        noise, "time", SimpleNamespace(monotonic=lambda: state.wall, process_time=lambda: state.own)
    )

    def cpu_times(percpu):
        ours = SimpleNamespace(user=state.user, nice=0, system=0, steal=state.steal)
        return [ours, ours, SimpleNamespace(user=state.wall, nice=0, system=0)]  # The third is not ours.

    monkeypatch.setattr(noise.psutil, "cpu_times", cpu_times)
    contention = noise.CpuContention()
    state.wall, state.user, state.steal, state.own = 5, 4, stolen_s / 2, own_s
    assert [warning.code for warning in contention.warnings()] == ["busy"] * busy
