"""A variant against its base, in real processes whose times are set by the test."""

import contextlib
import time
from pathlib import Path

import psutil
import pytest

from kprof.errors import KprofError
from kprof.isolate import Worker
from kprof.pipeline.side import Side
from kprof.pipeline.variant import compare_sides
from kprof.plan.settings import Timed
from kprof.plan.task import Task, VariantTask
from kprof.plan.variants import VariantCheck
from tests.project import ROOT

KEPT = []


@pytest.fixture
def compared(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def compare(base, own, timeout_seconds=None, **check):
        # With more threads than cores, one side is loaded after the other.
        sides = [
            Timed(samples=3, warmup=0, env={"PIDS": str(tmp_path), **env}, timeout_seconds=timeout_seconds)
            for env in (base, own)
        ]
        tasks = [Task("toy", settings, "", "", Path(), {}, 999) for settings in sides]
        try:
            return compare_sides(
                VariantTask(*tasks, "tests.pipeline.toy_steps", VariantCheck(**check)), ["step"]
            )
        finally:
            assert not [path for path in tmp_path.iterdir() if psutil.pid_exists(int(path.name))]

    return compare


def test_the_idle_side_is_stopped_and_sampling_ends_with_the_verdict(compared):
    found = compared({"MS": 2}, {"MS": 3})
    (row,) = found.phases
    assert (row.verdict, row.ratio, row.pairs, row.base_ms) == ("slower", pytest.approx(1.5), 1, 2)
    assert (found.alternation, found.agreement.agrees, found.warnings) == ("rounds", True, [])
    assert [(samples.base_ms, samples.variant_ms) for samples in found.samples] == [([2] * 3, [3] * 3)]


def test_no_more_pairs_are_spent_on_a_phase_that_is_not_awaited_and_one_that_the_base_lost_is_told(compared):
    found = compared({"MS": 2, "LOST": "no capture"}, {"MS": 2}, variant_phase="replay")
    step, replay = found.phases
    assert (step.verdict, step.pairs, found.warnings) == ("inconclusive", 1, [])
    assert (replay.verdict, replay.reason) == ("missing", "in its base: no capture")


def test_sampling_ends_before_the_timeout_would_lose_it(compared):
    found = compared({"MS": 2}, {"MS": 2}, timeout_seconds=0.01)
    assert (found.phases[0].verdict, found.phases[0].pairs) == ("inconclusive", 1)
    assert [warning.next_step for warning in found.warnings] == ["Raise `timeout_seconds` for a verdict."]


@pytest.mark.parametrize("large", ["weights", "capture"])
def test_where_memory_runs_out_whole_processes_take_turns(compared, large):
    found = compared({"MS": 9}, {"MS": 3, "LARGE": large})
    assert (found.alternation, [warning.code for warning in found.warnings]) == (
        "processes",
        ["whole_processes"],
    )
    assert (found.phases[0].verdict, found.agreement.agrees) == ("faster", True)


def test_a_base_that_differs_from_itself_does_not_make_the_variant_wrong(compared):
    found = compared({"MS": 2, "UNSEEDED": 1}, {"MS": 3, "UNSEEDED": 1}).agreement
    assert (found.agrees, "the base's own outputs differ" in found.reason) == (None, True)


def test_a_base_that_differs_from_itself_does_not_excuse_a_nan(compared):
    assert compared({"MS": 2, "UNSEEDED": 1}, {"MS": 3, "OUTPUT": "nan"}).agreement.agrees is False


def test_a_checkout_that_nothing_was_imported_from_fails(compared, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    with pytest.raises(KprofError, match=f"it imported nothing from {other} on its PYTHONPATH"):
        compared({"MS": 2, "PYTHONPATH": str(ROOT)}, {"MS": 2, "PYTHONPATH": f"{other}:{ROOT}"})


def stopped_side():
    """Runs in a worker, which keeps the side until it is killed."""
    task = Task("toy", Timed(), "", "", Path(), {}, 1)
    KEPT.append(Side(task, is_base=False, hash_seed=0))
    KEPT[0].call("prepare", task, "tests.pipeline.toy_steps")


def test_a_stopped_side_ends_when_its_parent_is_killed():
    with Worker({"PYTHONPATH": str(ROOT)}) as parent:
        parent.call("tests.pipeline.test_variant:stopped_side")
        (side,) = parent.process.children()
        parent.process.kill()
    deadline = time.monotonic() + 20
    with contextlib.suppress(psutil.NoSuchProcess):
        while side.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
