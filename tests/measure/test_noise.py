import random
from types import SimpleNamespace

import pytest

from kprof.measure import noise
from kprof.records.timing import Timing


def jittered(count, centre):
    draw = random.Random(count)
    return [centre * draw.uniform(0.99, 1.01) for _ in range(count)]


def warnings_of(samples_ms, stopped_by="budget", calibration_us=()):
    timing = Timing(phase="step", samples_ms=samples_ms, stopped_by=stopped_by)
    return noise.noise_warnings(timing, calibration_us)


def test_steady_samples_get_no_warning():
    assert warnings_of(jittered(60, 10)) == []


@pytest.mark.parametrize(("later", "word", "advice"), [(12, "slower", "throttling"), (8, "faster", "warmup")])
def test_drift_says_its_direction_and_the_next_step(later, word, advice):
    [warning] = warnings_of(jittered(30, 10) + jittered(31, later))
    assert warning.code == "drift"
    assert word in warning.message
    assert advice in warning.next_step


def test_the_same_samples_shuffled_are_noise_and_not_drift():
    [warning] = warnings_of([10, 15] * 30)
    assert warning.code == "noise"
    assert "max_seconds" in warning.next_step


@pytest.mark.parametrize("samples_ms", [[10, 11], [10, 12] * 4])
def test_only_the_limit_that_ended_the_sampling_is_named(samples_ms):
    assert warnings_of(samples_ms, "budget")[0].next_step == "Raise `max_seconds`."
    assert warnings_of(samples_ms, "count")[0].next_step == f"Set `samples` above {len(samples_ms)}."


def test_more_samples_are_not_proposed_for_a_spread_that_they_cannot_narrow():
    samples_ms = [10, 10, 10, 16] * 30
    [warning] = warnings_of(samples_ms)
    assert (warning.code, noise.needs_more_samples(samples_ms)) == ("noise", False)
    assert "`" not in warning.next_step


@pytest.mark.parametrize(("calibration_us", "named"), [([14] * 30 + [8] * 30, True), ([14, 8] * 30, False)])
def test_a_processor_that_changed_speed_is_named_only_if_the_samples_followed_it(calibration_us, named):
    [warning] = warnings_of(jittered(30, 16) + jittered(30, 10), calibration_us=calibration_us)
    assert warning.code == "drift"
    assert ("1.8 times slower" in warning.message, "warmup" in warning.next_step) == (named, not named)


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
