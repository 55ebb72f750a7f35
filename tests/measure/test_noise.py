import random
from types import SimpleNamespace

import pytest

from kprof.measure import noise as doubts


def wobble(count, centre):
    noise = random.Random(count)
    return [centre * noise.uniform(0.99, 1.01) for _ in range(count)]


def test_steady_samples_raise_no_doubt():
    assert doubts.doubts(wobble(60, 10)) == []


@pytest.mark.parametrize(("later", "word", "advice"), [(12, "slower", "throttling"), (8, "faster", "warmup")])
def test_drift_says_its_direction_and_the_next_step(later, word, advice):
    [notice] = doubts.doubts(wobble(30, 10) + wobble(31, later))
    assert notice.code == "drift"
    assert word in notice.message
    assert advice in notice.next_step


def test_the_same_samples_shuffled_are_noise_and_not_drift():
    [notice] = doubts.doubts([10, 15] * 30)
    assert notice.code == "noise"
    assert "max_seconds" in notice.next_step


@pytest.mark.parametrize(("own_s", "stolen_s", "busy"), [(8, 0, False), (4, 0, True), (8, 2, True)])
def test_only_other_work_makes_the_machine_busy(monkeypatch, own_s, stolen_s, busy):
    state = SimpleNamespace(wall=0, user=0, steal=0, own=0)
    monkeypatch.setattr(doubts, "usable_cpus", lambda: [0, 1])
    monkeypatch.setattr(
        doubts, "time", SimpleNamespace(monotonic=lambda: state.wall, process_time=lambda: state.own)
    )

    def cpu_times(percpu):
        ours = SimpleNamespace(user=state.user, nice=0, system=0, steal=state.steal)
        return [ours, ours, SimpleNamespace(user=state.wall, nice=0, system=0)]  # The third is not ours.

    monkeypatch.setattr(doubts.psutil, "cpu_times", cpu_times)
    neighbours = doubts.Neighbours()
    state.wall, state.user, state.steal, state.own = 5, 4, stolen_s / 2, own_s
    assert [notice.code for notice in neighbours.notices()] == ["busy"] * busy
