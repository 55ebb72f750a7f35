import contextlib
import gc
import itertools
import random

import pytest

from kprof.measure.sampler import SETTLED_SAMPLES, Budget, Case, cold_timer, sample, wall_timer
from tests.fakes import FakeClock, QueueDevice


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def device(clock):
    return QueueDevice(clock)


def take(clock, times_ms, check=lambda timings: True, **budget):
    times = iter(times_ms)
    case = Case("step", lambda: clock.advance(next(times)))
    return sample([case], wall_timer(QueueDevice(clock), clock), Budget(**budget), clock, check)["step"]


def test_warm_up_lasts_until_times_stop_falling(clock):
    falling = [400, 200, 120, 90, 70, 55, 44, 35, 28, 22, 18, 14]
    timing = take(clock, itertools.chain(falling, itertools.repeat(10)))
    assert len(falling) <= timing.warmup <= len(falling) + 6
    assert timing.samples_ms == pytest.approx([10] * SETTLED_SAMPLES)
    assert timing.stopped_by == "interval"


def test_a_long_first_call_does_not_use_up_the_sampling_budget(clock):
    timing = take(clock, itertools.chain([60_000], itertools.repeat(10)), max_seconds=1)
    assert (timing.warmup, len(timing.samples_ms)) == (1, SETTLED_SAMPLES)


def test_noisy_work_stops_on_the_time_budget(clock):
    noise = random.Random(0)
    timing = take(clock, (noise.uniform(10, 90) for _ in itertools.count()), max_seconds=2, warmup=0)
    assert timing.stopped_by == "budget"
    assert 2000 <= sum(timing.samples_ms) < 2090
    assert [warning.code for warning in timing.warnings] == ["noise"]


def test_overtime_is_spent_only_until_the_checks_pass(clock):
    def seconds(times_ms, **options):
        timing = take(clock, times_ms, max_seconds=1, warmup=0, overtime=1, **options)
        return sum(timing.samples_ms) / 1e3, [warning.code for warning in timing.warnings]

    assert seconds(itertools.cycle([100, 103])) == (pytest.approx(1.015), [])
    assert seconds(itertools.repeat(260)) == (pytest.approx(6 * 0.26), [])
    assert seconds(itertools.cycle([50, 80])) == (pytest.approx(2, abs=0.08), ["noise"])


@pytest.mark.parametrize(("needed", "taken", "stopped_by"), [(30, 32, "interval"), (500, 200, "budget")])
def test_a_failing_check_keeps_even_a_tight_interval_sampling(clock, needed, taken, stopped_by):
    def check(timings):
        return len(timings["step"].samples_ms) >= needed

    timing = take(clock, itertools.repeat(10.01), check, max_seconds=1, warmup=0, overtime=1)
    assert (len(timing.samples_ms), timing.stopped_by) == (taken, stopped_by)


def test_a_fixed_count_gets_no_overtime(clock):
    timing = take(clock, itertools.repeat(300), lambda _: False, samples=50, max_seconds=1, overtime=1)
    assert len(timing.samples_ms) == 4


def test_work_slower_than_the_budget_still_gets_three_samples(clock):
    timing = take(clock, itertools.repeat(5000), max_seconds=1)
    assert len(timing.samples_ms) == 3
    assert [warning.code for warning in timing.warnings] == ["few_samples"]


def test_fixed_counts_are_kept_and_samples_stay_in_order(clock):
    timing = take(clock, [1, 2, 9000, 7000, 8000, 6000, 5000], samples=5, warmup=2)
    assert timing.samples_ms == pytest.approx([9000, 7000, 8000, 6000, 5000])
    assert (timing.warmup, timing.stopped_by) == (2, "count")


def test_a_time_budget_also_bounds_a_fixed_count(clock):
    assert len(take(clock, itertools.repeat(300), samples=50, warmup=0, max_seconds=1).samples_ms) == 4


def assert_times_the_device(device, clock):
    case = Case("kernel", lambda: device.launch(5))
    timing = sample([case], wall_timer(device, clock), Budget(samples=4, warmup=0), clock)["kernel"]
    assert timing.samples_ms == pytest.approx([5 + device.LAUNCH_MS] * 4)


def test_device_work_completes_inside_the_timer(device, clock):
    assert_times_the_device(device, clock)


def test_a_forgotten_synchronise_fails(device, clock):
    device.finish = lambda output=None: None
    with pytest.raises(AssertionError):
        assert_times_the_device(device, clock)


def test_set_up_stays_outside_the_timer_even_if_it_queues_device_work(device, clock):
    @contextlib.contextmanager
    def around():
        device.launch(100)
        yield
        clock.advance(100)

    case = Case("kernel", lambda: device.launch(5), around)
    timing = sample([case], wall_timer(device, clock), Budget(samples=3, warmup=0), clock)["kernel"]
    assert timing.samples_ms == pytest.approx([5 + device.LAUNCH_MS] * 3)


def test_cold_timer_flushes_each_time_and_counts_neither_flush_nor_launch(device, clock):
    case = Case("kernel", lambda: device.launch(2))
    timing = sample([case], cold_timer(device), Budget(samples=4, warmup=0), clock)["kernel"]
    assert timing.samples_ms == pytest.approx([2] * 4)
    assert device.flushes == 4


def test_alternatives_are_interleaved_so_that_drift_hits_both(device, clock):
    order = []

    def case(name):
        def run():
            order.append(name)
            clock.advance(10 + len(order))

        return Case(name, run)

    timings = sample([case("a"), case("b")], wall_timer(device, clock), Budget(samples=40, warmup=0), clock)
    rounds = [tuple(order[i : i + 2]) for i in range(0, 80, 2)]
    assert set(rounds) == {("a", "b"), ("b", "a")}
    assert sum(timings["a"].samples_ms) == pytest.approx(sum(timings["b"].samples_ms), rel=0.02)
    assert timings["a"].group == timings["b"].group


def test_a_run_of_several_steps_is_reported_per_step(device, clock):
    case = Case("loop", lambda: clock.advance(80), steps=8)
    timing = sample([case], wall_timer(device, clock), Budget(samples=1, warmup=0), clock)["loop"]
    assert (timing.samples_ms, timing.steps_per_sample) == (pytest.approx([10]), 8)


def test_the_collector_is_off_only_inside_a_sample(device, clock):
    seen = []
    sample([Case("a", lambda: seen.append(gc.isenabled()))], wall_timer(device), Budget(1, 0), clock)
    assert (seen, gc.isenabled()) == ([False], True)
