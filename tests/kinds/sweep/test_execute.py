"""The GPU branch, on a stand-in device that replays recorded times."""

from collections import Counter

import pytest

from kprof.hardware.gpus import Target
from kprof.isolate import Died
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.final import ranks, run_final
from kprof.records.machine import DeviceInfo
from kprof.records.stats import estimate
from kprof.records.timing import Timing
from kprof.tuning.attempt import Attempt
from kprof.tuning.configs import ConfigRow, config_label
from tests.tuning import stand_in
from tests.tuning.sweeps import by, swept

pytest.importorskip("triton")

ON_H100 = {"device": stand_in.H100, "opener": stand_in.OPENER, "samples": 6, "warmup": 1}
BLOCKS = [32, 64, 128, 256, 512, 1024]


def launches(log):
    found = Counter(log.read_text().splitlines())
    log.write_text("")
    return found


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("journals")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLANTED_LOG", str(folder / "log"))
        result = swept(
            "planted.py:kernel", space={"BLOCK": BLOCKS, "UNUSED": [0, 1]}, folder=folder, **ON_H100
        )
    return result, launches(folder / "log"), folder


def test_each_config_gets_its_cold_time(timed):
    facts = timed[0].facts
    assert (facts.target.name, facts.target.present) == (stand_in.H100.name, True)
    assert {(row.outcome, row.evidence) for row in facts.rows} == {("measured", "measured")}
    assert [row.median_ms for row in facts.rows[::2]] == pytest.approx([2.0, 1.0, 1.002, 1.5, 3.0, 5.0])
    assert all(row.registers and row.occupancy for row in facts.rows)


def test_identical_binaries_are_timed_once(timed):
    result, log, _ = timed
    for first, second in zip(result.facts.rows[::2], result.facts.rows[1::2], strict=True):
        assert (first.same_as, second.same_as, second.median_ms) == (None, first.config, first.median_ms)
    assert {line.split()[-1] for line in log if line.startswith("run")} == {"0"}


def test_finalists_are_timed_with_the_default_and_the_reference_and_ties_are_ties(timed):
    result = timed[0]
    finalists = result.facts.finalists()
    assert [(row.config["BLOCK"], row.rank) for row in finalists] == [
        (64, 1),
        (128, 1),
        (256, 3),
        (32, 4),
        (512, 5),
    ]
    assert finalists[0].speedup == pytest.approx(4.0)
    assert (result.facts.default_row.config, result.facts.default_row.rank) == ({"BLOCK": 16}, 6)
    medians = {timing.phase: estimate(timing.samples_ms).median for timing in result.timings}
    others = ("BLOCK=16", "reference", "torch_best", "sum")
    assert [medians[phase] for phase in others] == pytest.approx([4.0, 10.0, 8.0, 6.0])
    assert len({timing.group for timing in result.timings}) == 1
    assert "broken" not in medians
    assert any("'broken' was not timed" in warning.message for warning in result.warnings)


def test_a_grown_space_runs_only_what_is_missing(timed, monkeypatch, capfd):
    folder = timed[2]
    monkeypatch.setenv("PLANTED_LOG", str(folder / "log"))
    result = swept(
        "planted.py:kernel", space={"BLOCK": [16, *BLOCKS], "UNUSED": [0]}, folder=folder, **ON_H100
    )
    log = launches(folder / "log")
    assert len(result.facts.rows) == 7
    assert {line for line in log if line.startswith("dry")} == {"dry 16 none 0"}
    assert "run 1024 none 0" not in log  # It is too slow for the final.
    assert (
        "Tried 7/7: 7 measured; 6 from an earlier run; best so far 1 ms (BLOCK=64" in capfd.readouterr().err
    )


def test_nothing_that_a_config_does_costs_another_its_result():
    expected = {
        "compile_hang": ("failed", "screen timed out: no answer within 8 s"),
        "compile_crash": ("failed", "screen crashed: the process ended on signal 11"),
        "hang": ("failed", "time timed out"),
        "refused": ("rejected", "threads: requires 2048, allowed 1024"),
        "illegal_access": ("failed", "illegal memory access"),
        "skips_the_last": ("wrong", "first at [99]: nan for 198"),
    }
    space = {"BLOCK": 64, "fault": [*expected, "needs_a_gpu", "none"]}
    rows = by("fault", swept("planted.py:kernel", space=space, timeout_seconds=8, **ON_H100).facts.rows)
    for fault, (outcome, reason) in expected.items():
        assert (rows[fault].outcome, rows[fault].median_ms) == (outcome, None)
        assert reason in rows[fault].reason
    assert (rows["needs_a_gpu"].outcome, rows["needs_a_gpu"].shared_bytes) == ("measured", None)
    assert (rows["none"].outcome, rows["none"].rank) == ("measured", 1)


def test_a_search_screens_only_what_it_proposes(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED_LOG", str(tmp_path / "log"))
    space = {"BLOCK": [16, *BLOCKS], "UNUSED": list(range(30))}
    facts = swept("planted.py:kernel", space=space, budget=3, **ON_H100).facts
    screened = {(int(line.split()[1]), int(line.split()[3])) for line in launches(tmp_path / "log")}
    assert (facts.valid_configs, len(facts.rows)) == (210, 3)
    assert screened == {(16, 0), *((row.config["BLOCK"], row.config["UNUSED"]) for row in facts.rows)}


def test_a_search_finds_the_best_in_a_tenth_of_the_trials():
    facts = swept("vendor.py:landscape", budget=40, **ON_H100).facts
    assert (facts.screening, facts.valid_configs, len(facts.rows)) == ("none", 400, 40)
    assert facts.finalists()[0].config == {"x": 13, "y": 4}


def test_a_launch_without_triton_is_timed_unpruned_on_the_cpu():
    facts = swept("vendor.py:matmul", device=DeviceInfo(id="cpu", name="a CPU"), samples=1, warmup=0).facts
    assert [(row["target"], row["outcome"], row["shared_bytes"]) for row in facts.table()] == [
        ("cpu", "measured", None)
    ] * 2
    assert all(row.median_ms > 0 for row in facts.rows)


def test_noise_is_a_tie_and_a_steady_gap_is_not():
    base = [1.0, 1.2, 0.9, 1.1, 1.0, 1.3, 0.8, 1.0]
    noisy = [time * factor for time, factor in zip(base, [1.1, 0.9] * 4, strict=True)]
    assert ranks({"a": base, "b": noisy, "c": [time * 1.2 for time in base]}) == {"a": 1, "b": 1, "c": 3}


def test_a_finalist_that_only_sometimes_crashes_does_not_cost_the_others_their_final():
    class BenchmarkWorker:
        def ask(self, method, configs, extra_s):
            if {"B": 1} in configs:
                raise Died("signal 11")
            return [
                Timing(phase=config_label(config), samples_ms=[config["B"]] * 6) for config in configs
            ], []

        def attempt_anew(self, step, config):
            return Attempt(status="failed", reason="crashed") if config["B"] == 1 else Attempt(samples_ms=[1])

    rows = [ConfigRow(config={"B": ms}, outcome="measured", median_ms=ms) for ms in (1, 2, 3)]
    about = {"kernel": "k", "shape": {}, "space": {}, "default": {}, "valid_configs": 3, "screening": "none"}
    facts = SweepFacts(target=Target(name="t"), rows=rows, **about)
    run_final(facts, BenchmarkWorker())
    assert [(row.outcome, row.rank) for row in facts.rows] == [
        ("failed", None),
        ("measured", 1),
        ("measured", 2),
    ]
