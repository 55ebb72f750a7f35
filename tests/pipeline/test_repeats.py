"""`repeats`: a runner in fresh processes."""

import os
import statistics
from pathlib import Path

import pytest

from kprof.backends import find_devices
from kprof.errors import Skip
from kprof.isolate import Died
from kprof.kinds.replay.facts import replay_ratio
from kprof.kinds.replay.settings import ModuleSettings
from kprof.pipeline.repeats import measure
from kprof.plan.settings import TaskSpec, Timed
from kprof.plan.task import Task
from tests.project import ROOT

RUNNERS = "tests.pipeline.runners"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def task(runner, settings, rule="profile", device=None):
    return Task("sweep", settings, runner, "", Path("results", rule, "0.json"), {}, 1, device)


def test_each_repeat_has_a_process_of_its_own_and_none_is_left():
    (timing,) = measure(task(f"{RUNNERS}:own_id", Timed(repeats=3))).timings
    ids = {int(samples[0]) for samples in timing.by_process()}
    assert (len(ids - {os.getpid()}), timing.process_samples) == (3, [2, 2, 2])
    for pid in ids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_one_repeat_runs_in_place():
    (timing,) = measure(task(f"{RUNNERS}:own_id", Timed())).timings
    assert (timing.samples_ms[0], timing.processes) == (os.getpid(), 1)


@pytest.mark.parametrize(("runner", "error", "text"), [("skips", Skip, "device"), ("dies", Died, "SIGKILL")])
def test_what_stops_a_process_stops_the_job(runner, error, text):
    with pytest.raises(error, match=text):
        measure(task(f"{RUNNERS}:{runner}", Timed(repeats=2)))


def test_a_task_that_cannot_repeat_says_so():
    class Swept(Timed):
        def task_specs(self):
            return (TaskSpec("execute", f"{RUNNERS}:own_id"),)

    found = measure(task(f"{RUNNERS}:own_id", Swept(repeats=3), "execute"))
    assert [warning.code for warning in found.warnings] == ["not_repeated"]
    assert found.timings[0].samples_ms[0] == os.getpid()


def test_a_real_module_keeps_its_pairs_and_its_sum():
    pytest.importorskip("mlx.core")
    written = {"source": "models_mlx.py:plain", "repeats": 2, "samples": 3, "replays": 5, "warmup": 1}
    settings = ModuleSettings.model_validate(written, context={"folder": ROOT / "tests/kinds/replay"})
    found = measure(task(settings.task_specs()[0].runner, settings, device=find_devices("mlx")[0]))
    assert [timing.process_samples for timing in found.timings] == [[3, 3], [5, 5]]
    assert sum(s.self_ms for s in found.spans) == pytest.approx(
        statistics.median(found.timings[0].samples_ms)
    )
    assert replay_ratio(found.timings).low > 0
    assert found.facts.finite == {"eager": True, "replay": True}
