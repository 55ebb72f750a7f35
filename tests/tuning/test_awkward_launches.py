"""What pruning and the interpreter say of launch code that they cannot simply run."""

import pytest

from kprof.hardware.gpus import TARGETS
from kprof.kinds.sweep.execute import execute
from kprof.kinds.sweep.prune import prune
from kprof.tuning.fake_values import may_write
from tests.kinds.sweep.test_execute import ON_H100
from tests.tuning.sweeps import by, sweep_context, swept

pytest.importorskip("triton")


def asker(pool, step):
    return lambda way, block=32: pool.ask(step, {"way": way, "BLOCK": block})


@pytest.fixture(scope="module")
def screen():
    with sweep_context("in_ops.py:kernel").compilers(TARGETS["a100"], 1) as pool:
        yield asker(pool, "screen")


@pytest.fixture(scope="module")
def interpret():
    with sweep_context("in_ops.py:kernel").interpreter(TARGETS["a100"]) as pool:
        yield asker(pool, "interpret")


@pytest.mark.parametrize("way", ["custom op", "cuda op", "library op", "triton op"])
def test_triton_inside_an_op_is_pruned_and_checked(screen, interpret, way):
    assert screen(way).asked == screen("plain").asked != screen(way, 64).asked
    assert (interpret(way).status, interpret(way).reason) == ("ok", None)


@pytest.mark.parametrize("way", ["item", "tolist", "derived", "mask", "caught"])
def test_what_follows_from_a_value_that_a_kernel_writes_is_unknown(screen, way):
    attempt = screen(way)
    assert (attempt.status, attempt.kernels) == ("unknown", [])
    assert "reads a value that count computes" in attempt.reason


def test_a_value_that_a_kernel_only_loads_may_be_read(screen):
    assert [kernel.kernel for kernel in screen("reads an input").kernels] == ["count", "double"]


@pytest.mark.parametrize(
    ("body", "writes"),
    [
        ("q = p + 1; tl.store(out + tl.load(q), tl.load(p).to(p.dtype.element_ty))", False),
        ("q = p + 1; r = q; tl.store(r, 0)", True),
        ("q = out; q += p; old = tl.atomic_add(q, 1)", True),
        ("helper(p)", True),
        ("tl.load(helper(p))", True),
        ("p.store([0], 1)", True),
    ],
)
def test_a_pointer_may_be_written_unless_it_is_only_loaded(body, writes):
    assert may_write(f"def kernel(p, out): {body}", "p") == writes


@pytest.mark.parametrize(
    ("way", "reason"),
    [
        ("torch when small", "the launch ran no Triton kernel"),
        ("asserts bfloat16", "widened to float32, the launch raised AssertionError: bfloat16 only"),
    ],
)
def test_what_the_interpreter_did_not_run_is_not_checked(interpret, way, reason):
    attempt = interpret(way)
    assert attempt.status == "unknown"
    assert reason in attempt.reason


def test_widening_reaches_into_a_dataclass_and_makes_no_right_kernel_wrong(interpret):
    attempts = [interpret(way) for way in ("plain", "reads bits")]
    assert [(attempt.status, attempt.widened) for attempt in attempts] == [("ok", True), ("ok", False)]


def test_a_reference_that_needs_a_gpu_leaves_configs_unchecked():
    (row,) = swept("awkward.py:gpu_reference", target="a100").facts.rows
    assert row.outcome == "fits"
    assert "`reference` raised NotImplementedError: no kernel for the CPU" in row.reason


def test_a_parameter_set_under_a_fixed_grid_is_pointed_out(screen):
    assert screen("plain").reason is None
    result = swept("awkward.py:kernel", target="a100", space={"way": "fixed grid", "BLOCK": [64, 32]})
    rows = by("BLOCK", result.facts.rows)
    (warning,) = result.warnings
    assert "BLOCK of double, but the grid is a plain tuple" in warning.message
    assert (rows[64].outcome, rows[32].outcome) == ("verified", "wrong")
    assert warning.message in rows[32].reason


@pytest.mark.parametrize("budget", [None, 2], ids=["pruning sees it", "only the search sees it"])
def test_a_fixed_grid_is_pointed_out_once_on_the_target_too(budget):
    context = sweep_context("awkward.py:overlapping", budget=budget, **ON_H100)
    first = prune(context)
    assert [warning.code for warning in first.warnings] == ([] if budget else ["fixed_grid"])
    assert [warning.code for warning in execute(context, first).warnings].count("fixed_grid") == 1
