"""Whole comparisons, with their workers: on the CPU, and on a stand-in GPU that replays recorded times."""

import pytest

from kprof.backends import cpu
from kprof.kinds.kernel.facts import speedups
from kprof.kinds.kernel.run import run
from kprof.tuning.context import SweepContext
from kprof.tuning.model_shape import read_model_shape
from tests.kinds.kernel.gpu import OPENER
from tests.kinds.kernel.jobs import compared, outcomes, reasons, settings, swept_result
from tests.models.families import write_config
from tests.tuning.stand_in import H100

pytest.importorskip("triton")


def test_only_what_is_right_is_timed_and_a_crash_costs_one_row():
    result = compared("doubling.py:flawed", target="a100")
    assert outcomes(result) == {
        "torch_unfused": "measured",
        "torch_best": "measured",
        "raises": "failed",
        "triples": "wrong",
        "wrong_when_large": "wrong",
        "crashes_when_timed": "failed",
        "triton": "verified",
    }
    why = reasons(result)
    assert "no_such_op" in why["raises"]
    assert why["triples"].startswith("at `check_shape`")
    assert why["wrong_when_large"].startswith("at the shape that is timed")
    assert "right at first" in why["crashes_when_timed"]
    timed = {"torch_unfused", "torch_best"}
    assert {timing.phase for timing in result.timings} == set(speedups(result.timings)) == timed
    assert {(t.group, len(t.samples_ms), t.flops, t.bytes) for t in result.timings} == {
        ("torch_unfused", 6, 100, 800)
    }
    facts = result.facts
    assert (result.dtype, facts.clock, facts.target.name) == ("float32", "host", "a100")
    assert facts.compiled.occupancy > 0


def test_torch_compile_is_checked_and_timed(monkeypatch):
    # Without vector headers, and without a trial of each instruction set, the C++ is built far sooner.
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "0")
    monkeypatch.setenv("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
    result = compared("plain.py:compilable", exclude="launch")
    assert outcomes(result) == {"torch_unfused": "measured", "torch_compile": "measured"}
    assert set(speedups(result.timings)) == {"torch_unfused", "torch_compile"}


@pytest.mark.parametrize(
    ("cache", "tuned", "expected"), [("cold", False, [8, 2, 4]), ("hot", True, [4, 1, 0.5])]
)
def test_on_a_gpu_events_time_the_work_alone(cache, tuned, expected):
    sweeps = [swept_result({"BLOCK": 64}, {"size": 100})]
    more = {"tuned_by": "sweep", "sweeps": sweeps} if tuned else {}
    result = compared("doubling.py:kernel", H100, OPENER, cache=cache, **more)
    assert [timing.phase for timing in result.timings] == ["torch_unfused", "torch_best", "triton"]
    for timing, ms in zip(result.timings, expected, strict=True):
        assert timing.samples_ms == pytest.approx([ms] * 6)
    facts = result.facts
    assert (facts.config, facts.tuned) == ({"BLOCK": 64 if tuned else 16}, tuned)
    assert (result.dtype, facts.clock, result.warnings) == ("float16", "events", [])
    assert (facts.target.present, facts.target.architecture) == (True, "sm_90")
    assert facts.compiled.occupancy > 0


@pytest.mark.parametrize(("shape", "warned"), [({}, True), ({"head_size": 8}, False)])
def test_a_model_warns_of_the_sizes_that_were_taken_from_it(tmp_path, shape, warned):
    model = read_model_shape(write_config(tmp_path, "deepseek_v3"), "it")
    chosen = settings(
        "plain.py:one_head", model="owner/name", shape=shape, samples=1, exclude="torch_compile"
    )
    result = run(SweepContext(chosen, 1, cpu.info(), model=model))
    assert result.facts.full_shape["head_size"] == shape.get("head_size", 16)
    assert any("keys of 24 beside values of 16" in each.message for each in result.warnings) == warned
