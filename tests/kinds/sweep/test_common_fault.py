"""A fault that every config has ends a sweep early. One that only some have does not."""

import itertools

import pytest

from kprof.isolate import Died, Raised, TimedOut
from kprof.tuning.attempt import Attempt
from kprof.tuning.common_fault import MAX_FAULTS, CommonFault
from kprof.tuning.journal import Journal
from kprof.tuning.pool import WorkerPool
from tests.kinds.sweep.test_execute import ON_H100, launches
from tests.tuning.sweeps import swept

SPACE = [{"M": m, "N": n} for m, n in itertools.product(range(6), range(10))]


def attempts(journal, answer, size=1, default=SPACE[0]):
    """Of every config, where `answer(config)` stands for the worker."""
    with WorkerPool("", (), {}, journal, 1, size) as pool:
        pool.ask = lambda step, config: answer(config)
        pool.watch("time", SPACE, default)
        return [future.result() for future in [pool.submit("time", config) for config in SPACE]]


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("error", [Died("signal 11"), TimedOut("no answer"), Raised("illegal memory access")])
def test_a_few_configs_are_tried_and_none_is_stored(tmp_path, error, size):
    asked = []

    def answer(config):
        asked.append(config)
        raise error

    with pytest.raises(CommonFault, match=f"8 configs .* For all: .*{error}"):
        attempts(Journal(tmp_path / "journal"), answer, size)
    assert MAX_FAULTS <= len(asked) < MAX_FAULTS + size
    assert Journal(tmp_path / "journal").entries("time") == {}


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(
    "works",
    [lambda M, N: M == 5, lambda M, N: N == 9, lambda M, N: M > 2 and N < 3, lambda M, N: (M, N) == (2, 7)],
    ids=["last M", "last N", "a corner", "only the default"],
)
def test_a_sweep_goes_on_however_many_of_its_first_configs_crash(works, size):
    def answer(config):
        if not works(**config):
            raise Died("signal 11")
        return Attempt(samples_ms=[1])

    found = attempts(Journal(None), answer, size, default={"M": 2, "N": 7})
    assert [attempt.status == "ok" for attempt in found] == [works(**config) for config in SPACE]


def test_a_config_that_worked_in_an_earlier_run_shows_that_the_fault_is_not_common():
    def answer(config):
        raise Died("signal 11")

    (journal := Journal(None)).put("time", SPACE[33], Attempt(samples_ms=[1]))
    assert sum(attempt.status == "failed" for attempt in attempts(journal, answer)) == len(SPACE) - 1


@pytest.mark.parametrize(
    ("fault", "budget", "launch", "message"),
    [
        ("compile_crash", None, "dry", "screen crashed: the process ended on signal 11"),
        ("illegal_access", None, "run", "illegal memory access"),
        ("segfault", 15, "run", "time crashed: the process ended on signal 11"),
    ],
)
def test_a_whole_sweep_stops_and_names_the_fault(tmp_path, monkeypatch, fault, budget, launch, message):
    pytest.importorskip("triton")
    monkeypatch.setenv("PLANTED_LOG", str(log := tmp_path / "log"))
    space = {"BLOCK": [16, 32], "fault": fault, "UNUSED": list(range(8))}
    with pytest.raises(CommonFault, match=message):
        swept("planted.py:kernel", space=space, budget=budget, folder=tmp_path, **ON_H100)
    assert sum(count for line, count in launches(log).items() if line.startswith(launch)) == MAX_FAULTS
    assert not any('"failed"' in journal.read_text() for journal in tmp_path.glob("*.jsonl"))
