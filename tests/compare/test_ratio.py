"""The ratio of two runs, against scipy and on simulated machines."""

import math
import random

import numpy as np
import pytest
from scipy import stats

from kprof.compare.ratio import Ratio, ratio
from kprof.records.timing import Timing


def timing(medians, calibration=()):
    counts = [1] * len(medians)
    return Timing(phase="step", samples_ms=medians, process_samples=counts, calibration_us=list(calibration))


def swinging(draw, processes, work, follows=1.5):
    """A machine with two speeds, each of which lasts for a few processes."""
    slow, speeds = draw.random() < 0.5, []
    for _ in range(processes):
        slow ^= draw.random() < 0.25
        speeds.append(1.4 if slow else 1)
    times = [work * speed**follows * draw.lognormvariate(0, 0.04) for speed in speeds]
    return timing(times, [20 * speed * draw.lognormvariate(0, 0.02) for speed in speeds])


def steady(draw, work, speed):
    """Eight processes at one speed, which the calibration loop reads with noise of its own."""
    times = [work * draw.lognormvariate(0, 0.03) for _ in range(8)]
    return timing(times, [20 * speed * draw.lognormvariate(0, 0.02) for _ in range(8)])


def test_it_is_welchs_interval():
    old, new = [10, 11, 10.4, 9.7], [12, 15, 13.1, 12.2, 14, 13]
    expected = stats.ttest_ind(np.log(new), np.log(old), equal_var=False).confidence_interval(0.99)
    found = ratio(timing(old), timing(new), 0.01, calibrate=True)
    assert (found.low, found.high) == pytest.approx(np.exp(expected))


def test_the_adjustment_is_a_least_squares_fit():
    draw = random.Random(1)
    old, new = swinging(draw, 12, 1), swinging(draw, 12, 1.25)
    design = np.c_[np.ones(24), np.repeat([0, 1], 12), np.log(old.calibration_us + new.calibration_us)]
    fit, (rest,), *_ = np.linalg.lstsq(design, np.log(old.samples_ms + new.samples_ms))
    residuals = np.log(old.samples_ms + new.samples_ms) - design @ fit
    freedom = stats.ttest_ind(*np.split(residuals, 2), equal_var=False).df * 21 / 22
    arm = stats.t.isf(0.025, freedom) * math.sqrt(rest / 21 * np.linalg.inv(design.T @ design)[1, 1])
    found = ratio(old, new, 0.05, calibrate=True)
    assert found.value == pytest.approx(math.exp(fit[1]))
    # The other arm also allows for a slope that noise has flattened.
    assert min(found.high / found.value, found.value / found.low) == pytest.approx(math.exp(arm))


@pytest.mark.parametrize("follows", [0, 1.5])
@pytest.mark.parametrize("processes", [1, 2, 3, 4, 8])
def test_a_machine_that_swings_is_seldom_taken_for_a_regression(processes, follows):
    draw = random.Random(processes)
    runs = [[swinging(draw, processes, 1, follows) for _ in range(2)] for _ in range(300)]
    assert sum(ratio(*pair, 0.05, True).verdict(0.05) == "slower" for pair in runs) <= 0.05 * len(runs)


def test_the_calibration_loop_finds_a_slowdown_that_the_swings_hide():
    draw = random.Random(0)
    runs = [(swinging(draw, 8, 1), swinging(draw, 8, 1.25)) for _ in range(200)]
    caught = [sum(ratio(*pair, 0.05, on).verdict(0.05) == "slower" for pair in runs) for on in (True, False)]
    assert caught[0] >= 180 > 130 > caught[1]


def test_a_run_that_was_slow_throughout_is_inconclusive():
    old = timing([10, 10.1, 9.9, 10], [20, 20.1, 19.9, 20.2])
    new = timing([13, 13.1, 12.9, 13], [26, 26.1, 25.9, 26.2])
    assert [ratio(old, new, 0.05, on).verdict(0.05) for on in (True, False)] == ["inconclusive", "slower"]


def test_one_stray_reading_does_not_bridge_two_speeds():
    draw = random.Random(0)
    old, new = steady(draw, 1, 1), steady(draw, 1.4, 1.4)
    old.calibration_us[0] = max(new.calibration_us)
    assert ratio(old, new, 0.05, True).verdict(0.05) == "inconclusive"


def test_a_drift_within_the_calibration_loops_own_noise_is_seldom_taken_for_a_regression():
    draw = random.Random(0)
    runs = [(steady(draw, 1, 1), steady(draw, 1.05**1.5, 1.05)) for _ in range(300)]
    assert sum(ratio(*pair, 0.05, True).verdict(0.05) == "slower" for pair in runs) <= 0.05 * len(runs)


@pytest.mark.parametrize(("work", "calibration"), [(1.25, 1.25), (1, 0.8)])
def test_code_that_moves_the_calibration_loop_gets_no_verdict_from_it(work, calibration):
    speeds = [1 + 0.1 * step for step in range(8)]
    old = timing(speeds, [20 * speed for speed in speeds])
    new = timing([work * speed for speed in speeds], [20 * calibration * speed for speed in speeds])
    found = ratio(old, new, 0.05, True)
    assert (found.value, found.measured.value) == pytest.approx((work / calibration, work))
    assert found.verdict(0.05) == "inconclusive"


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ((1.2, 1.02, 1.4), "slower"),
        ((1.2, 0.99, 1.4), "inconclusive"),
        ((1.03, 1.02, 1.04), "same"),
        ((1.04, 1.02, 1.06), "inconclusive"),
        ((1.0, 0.9, 1.01), "inconclusive"),
        ((0.8, 0.7, 0.98), "faster"),
    ],
)
def test_verdicts(figures, verdict):
    assert Ratio(*figures).verdict(0.05) == verdict
