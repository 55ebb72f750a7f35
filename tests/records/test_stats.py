import math
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import quantile_test
from scipy.stats import t as student

from kprof.records.stats import estimate, estimate_across, paired_ratio, student_t, summarise


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(0.001, 1e4), min_size=6, max_size=150))
def test_figures_agree_with_numpy_and_scipy(samples):
    summary, oracle = summarise(samples), quantile_test(samples).confidence_interval(0.95)
    assert (summary.low, summary.high) == (oracle.low, oracle.high)
    assert (summary.p10, summary.median, summary.p90) == pytest.approx(np.percentile(samples, [10, 50, 90]))
    assert (summary.mean, summary.std) == pytest.approx((np.mean(samples), np.std(samples, ddof=1)), abs=1e-9)


@pytest.mark.parametrize("count", [2, 3, 5, 6, 25])
def test_the_interval_holds_the_true_median_95_times_in_100(count):
    noise = random.Random(count)
    found = [estimate([noise.lognormvariate(0, 0.3) for _ in range(count)]) for _ in range(2000)]
    assert 0.935 <= sum(one.low <= 1 <= one.high for one in found) / 2000 <= 0.99


def test_p99_needs_a_hundred_samples():
    assert summarise(range(1, 100)).p99 is None
    assert summarise(range(1, 101)).p99 == pytest.approx(99.01)


def test_one_sample_has_no_spread():
    summary = summarise([4.0])
    assert (summary.median, summary.low, summary.high, summary.std) == (4, None, None, None)


def test_a_paired_ratio_cancels_common_drift():
    base = [10, 20, 40, 80, 160, 320]
    ratio = paired_ratio([ms * 1.02 for ms in base], base)
    assert (ratio.low, ratio.median, ratio.high) == pytest.approx((1.02,) * 3)


@pytest.mark.parametrize("dof", [1, 1.5, 2, 3.7, 9, 40, 900, 5e4, math.inf])
@pytest.mark.parametrize("tail", [0.3, 0.025, 1e-3, 1e-6])
def test_student_t_is_the_upper_quantile(tail, dof):
    assert student_t(tail, dof) == pytest.approx(student.isf(tail, dof), rel=1e-6)


def test_an_interval_across_processes_holds_the_true_median():
    draw = random.Random(0)

    def process():
        speed = draw.lognormvariate(0, 0.1)
        return [speed * draw.lognormvariate(0, 0.02) for _ in range(20)]

    found = [estimate_across([process() for _ in range(4)]) for _ in range(500)]
    assert 0.93 <= sum(one.low <= 1 <= one.high for one in found) / len(found) <= 0.98


@pytest.mark.parametrize("budget", ["Budget(margin=0)", "Budget(samples=3)"])
def test_scipy_is_never_imported_between_timed_samples(budget):
    script = f"""
import itertools, sys
from kprof.measure.sampler import Budget, Case, sample
times_ms = itertools.count(1)
def timer(work):
    assert "scipy" not in sys.modules
    return next(times_ms)
sample([Case("a", int), Case("b", int)], timer, {budget})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
