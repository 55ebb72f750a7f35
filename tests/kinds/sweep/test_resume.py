"""What one run of a sweep leaves to the next: after a kill, a shortage, a wrong answer or a wider space."""

import pickle
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from kprof.kinds.sweep.execute import execute
from kprof.kinds.sweep.prune import prune
from kprof.tuning import context as contexts
from kprof.tuning.attempt import Attempt
from tests.kinds.sweep.test_execute import ON_H100, launches
from tests.tuning import stand_in
from tests.tuning.sweeps import by, sweep_context, swept

pytest.importorskip("triton")

EXECUTE = "import pickle, sys, kprof.kinds.sweep.execute as e; e.execute(*pickle.load(sys.stdin.buffer))"


def again(context, pruned, monkeypatch):
    """`execute` without its final, so that every launch is a trial."""
    monkeypatch.setattr("kprof.kinds.sweep.execute.run_final", lambda *_: ([], []))
    return execute(context, pruned).facts


def test_a_kill_in_the_middle_of_timing_loses_only_that_config(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED_LOG", str(log := tmp_path / "log"))
    space = {"BLOCK": [32, 64, 128]}
    context = replace(sweep_context("planted.py:kernel", space=space, folder=tmp_path, **ON_H100), threads=1)
    pruned = prune(context)
    with monkeypatch.context() as patch:
        patch.setenv("PLANTED_STALL", "128")
        sweep = subprocess.Popen([sys.executable, "-c", EXECUTE], stdin=subprocess.PIPE)
    with sweep.stdin:
        pickle.dump((context, pruned), sweep.stdin)
    try:
        deadline = time.monotonic() + 300
        while not (tmp_path / "log.stalled").exists():
            assert sweep.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.05)
        workers = psutil.Process(sweep.pid).children()
    finally:
        sweep.kill()
        sweep.wait()
    assert workers
    psutil.wait_procs(workers, timeout=5)
    assert all(not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE for worker in workers)
    launches(log)

    facts = again(context, pruned, monkeypatch)
    assert [row.median_ms for row in facts.rows] == pytest.approx([2.0, 1.0, 1.002])
    assert {line for line in launches(log) if "run" in line} == {"run 128 none 0", "run 16 none 0"}

    again(replace(context, remeasure_ns=time.time_ns()), pruned, monkeypatch)
    assert set(launches(log)) == {f"run {block} none 0" for block in (16, 32, 64, 128)}


def test_a_binary_that_is_wrong_only_in_the_final_never_wins(tmp_path, monkeypatch):
    def rows(unused):
        space = {"BLOCK": [64, 256, 1024], "UNUSED": unused}
        facts = swept("planted.py:kernel", space=space, folder=tmp_path, **ON_H100).facts
        assert facts.finalists()[0].config["BLOCK"] == 256
        return [
            (row.outcome, row.median_ms, row.reason[:32]) for row in facts.rows if row.config["BLOCK"] == 64
        ]

    wrong = ("wrong", None, "right at first, but in the final")
    with monkeypatch.context() as patch:
        patch.setenv("PLANTED_WRONG", "64")
        assert rows([1, 2]) == [wrong] * 2
    assert rows([0, 1, 2]) == [wrong] * 3


def test_a_disk_that_was_full_while_pruning_costs_no_config(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED_FULL_DISK", str(full := tmp_path / "full"))
    full.touch()
    context = sweep_context("planted.py:kernel", target="a100", shortlist=1, folder=tmp_path)
    pruned = prune(context)
    assert "No space left" in by("BLOCK", pruned.facts.rows)[32].reason
    monkeypatch.setattr("kprof.kinds.sweep.execute.verify", lambda context, facts: [])
    assert [warning.code for warning in execute(context, pruned).warnings] == ["shortage"]
    full.unlink()
    result = execute(context, pruned)
    assert (by("BLOCK", result.facts.rows)[32].outcome, result.warnings) == ("fits", [])


def test_a_search_builds_on_stored_times_and_spends_its_budget_once_for_each_space(tmp_path, monkeypatch):
    def tried(width):
        context = sweep_context(
            "vendor.py:landscape", space={"x": [*range(width)]}, budget=20, folder=tmp_path, **ON_H100
        )
        rows = again(context, prune(context), monkeypatch).rows
        return {(row.config["x"], row.config["y"]): row.median_ms for row in rows}

    narrow, wide = tried(10), tried(20)
    assert (len(narrow), len(wide)) == (20, 40)
    assert narrow.items() <= wide.items()
    assert min(wide.values()) < 5 <= min(narrow.values())  # Nothing in the narrow space is below 5 ms.
    assert tried(20) == wide


@pytest.mark.parametrize("identity", ["cpu_identity", "gpu_identity"])
def test_nodes_that_share_a_folder_share_no_journal(tmp_path, monkeypatch, identity):
    context = sweep_context("fused_moe", device=stand_in.H100, folder=tmp_path)

    def pools():
        return [
            context.compilers(context.target(), 1),
            context.interpreter(context.target()),
            context.benchmark(),
        ]

    for pool in pools():
        pool.journal.put("time", {}, Attempt())
    assert all(pool.stored("time", {}) for pool in pools())
    monkeypatch.setattr(contexts, identity, lambda: {"name": "another"})
    assert not any(pool.stored("time", {}) for pool in pools())


def test_a_journal_outlives_a_new_name_for_the_machine_and_other_repeats(tmp_path):
    def journals(**values):
        context = sweep_context("fused_moe", device=stand_in.H100, folder=tmp_path, **values)
        return [context.compilers(context.target(), 1).journal, context.benchmark().journal]

    for journal in journals():
        journal.put("time", {}, Attempt())
    assert all(journal.entries("time") for journal in journals(machine="there", repeats=3))
    assert not any(journal.entries("time") for journal in journals(seed=1))
