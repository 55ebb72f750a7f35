"""Two `reports/` folders, compared."""

import itertools
import shutil

import pytest

from kprof.compare.comparison import COMPARISON_COLUMNS, Comparison
from kprof.compare.pairing import pair, read_jobs
from kprof.compare.verdicts import compare
from kprof.errors import KprofError
from kprof.hardware.gpus import Target
from kprof.kinds.kernel.facts import Implementation, KernelFacts
from kprof.kinds.replay.facts import Agreement, ReplayFacts
from kprof.kinds.sweep.facts import SweepFacts
from kprof.plan.config import load_config
from kprof.records.machine import DeviceInfo
from kprof.records.run import Run
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.configs import ConfigRow
from tests.compare.runs import STAGES, scaled, timed, write_run
from tests.project import ROOT
from tests.records.samples import HOST

STORED = ROOT / "tests/records/format_1"


@pytest.fixture
def between(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())

    def run(old, new, **options):
        sides = (jobs if isinstance(jobs, list) else [jobs] for jobs in (old, new))
        return compare(*(write_run(next(folders), *jobs) for jobs in sides), **options)

    return run


def verdicts(comparison):
    return [(row.phase, row.verdict) for row in comparison.rows]


def stored(kind):
    run = Run.read(STORED / "run.json")
    return next(result for result in run.results(STORED).values() if result.kind == kind)


def slowed(result, factor):
    copy = result.model_copy(deep=True)
    for timing in copy.timings:
        timing.samples_ms = [ms * factor for ms in timing.samples_ms]
    return copy


@pytest.mark.parametrize(
    ("factor", "threshold", "verdict", "status"),
    [(1.25, 0.05, "slower", 1), (0.8, 0.05, "faster", 0), (1.02, 0.05, "same", 0), (1.25, 0.3, "same", 0)],
)
def test_a_verdict_and_its_exit_status(between, factor, threshold, verdict, status):
    found = between(timed(), timed(scaled(factor)), threshold=threshold)
    (row,) = found.rows
    assert (row.verdict, found.exit_status()) == (verdict, status)
    assert row.ci_low < row.ratio == pytest.approx(factor, rel=0.005)


@pytest.mark.parametrize("speeds", [(1,), (1, 1.001)])
@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "inconclusive"), (1.11, "inconclusive"), (1.5, "slower")]
)
def test_few_processes_show_only_a_gross_change(between, speeds, factor, verdict):
    (row,) = between(timed(speeds=speeds), timed(scaled(factor), seed=1, speeds=speeds)).rows
    assert (row.verdict, row.assumed_spread) == (verdict, True)


def test_many_comparisons_widen_each_interval(between):
    old, new = timed(speeds=(0.95, 1, 1.05)), timed(scaled(1.15), speeds=(0.95, 1, 1.05))
    many = between(*([(f"job{n}", {}, result) for n in range(30)] for result in (old, new)))
    assert (between(old, new).rows[0].verdict, many.rows[0].verdict) == ("slower", "inconclusive")


@pytest.mark.parametrize(("only", "named"), [("mlp", "layers.*.mlp"), ("1.attn", "layers.1.attn")])
def test_the_stage_is_named_though_every_process_has_another_speed(between, only, named):
    speeds = (0.9, 1, 1.1, 0.95, 1.05) * 2
    (row,) = between(timed(speeds=speeds), timed(scaled(2, only), speeds=speeds[::-1])).rows
    (stage,) = row.stages
    assert (stage.stage, stage.share, stage.new_ms / stage.old_ms) == (
        named,
        pytest.approx(1, abs=0.02),
        pytest.approx(2, abs=0.02),
    )


def test_a_new_stage_and_one_that_went_the_other_way(between):
    (row,) = between(timed(), timed(scaled(0.5, "attn") | {"head": 6})).rows
    assert [(s.stage, round(s.share, 1)) for s in row.stages] == [("head", 1.5), ("layers.*.attn", -0.5)]


def test_jobs_match_by_axes_and_not_by_label(between):
    old = [("a", {"context": 8, "batch": 1}, timed()), ("a", {"context": 9, "batch": 1}, timed(scaled(2)))]
    new = [
        ("a", {"batch": 1, "context": 9, "machine": None}, timed(scaled(2), seed=1)),
        ("a", {"batch": 1, "context": 8, "machine": "gpu"}, timed(seed=1)),
        ("b", {}, timed()),
    ]
    found = between(old, new)
    assert [(row.axes["context"], row.verdict) for row in found.rows] == [(8, "same"), (9, "same")]
    assert [(note.job, note.reason) for note in found.notes] == [("b", "it is new")]


def test_no_partner_is_guessed(between):
    two = [("job", {"machine": name}, timed()) for name in "ab"]
    assert between(timed(), two).exit_status() == 2
    assert between(timed(), ("job", {"context": 7}, timed())).exit_status() == 2  # Its settings say 100.
    assert between(timed(), ("job", {"context": 100}, timed())).exit_status() == 0


def test_a_job_that_no_longer_finishes_is_a_regression(between):
    skipped = timed(status="skipped", reason="no mlx", timings=[], spans=[])
    old = [(name, {}, timed()) for name in "abc"] + [("d", {}, skipped)]
    found = between(old, [("a", {}, "boom"), ("b", {}, skipped), ("d", {}, "boom")])
    assert [(row.job, row.verdict, row.ratio) for row in found.rows] == [
        ("a", "failed", None),
        ("b", "skipped", None),
        ("c", "missing", None),
    ]
    assert ([row.reason for row in found.rows[:2]], found.exit_status()) == (["boom", "no mlx"], 1)
    assert [note.job for note in found.notes] == ["d"]


def test_a_baseline_in_which_nothing_finished_passes_nothing(between):
    assert between("boom", timed()).exit_status() == 2


def module(difference=0.0, finite=True, failure=None):
    agreement = Agreement(
        identical=not difference, max_abs_difference=difference, max_relative_difference=difference
    )
    facts = ReplayFacts(
        method="m", finite={"eager": True, "replay": finite}, failure=failure, agreement=agreement
    )
    return timed(phases=("eager",) if failure else ("eager", "replay"), kind="module", facts=facts)


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ({}, {"difference": 1e-3}, "wrong"),
        ({}, {"finite": False}, "wrong"),
        ({"difference": 1e-7}, {"difference": 0.5}, "wrong"),
        ({"difference": 1e-7}, {"difference": 2e-7}, "same"),
        ({}, {"failure": "it reads a tensor"}, "missing"),
    ],
)
def test_a_replay_that_broke(between, old, new, verdict):
    found = between(module(**old), module(**new))
    assert dict(verdicts(found)) == {"eager": "same", "replay": verdict}
    assert found.exit_status() == (verdict != "same")


def test_a_language_model_whose_output_is_no_longer_finite(between):
    found = between(
        timed(), timed(warnings=[ResultWarning(code="not_finite", message="not finite", next_step="")])
    )
    assert ((None, "wrong") in verdicts(found), found.exit_status()) == (True, 1)


def sweep(*outcomes, **changes):
    """For each block size in turn: its time in the final, or an outcome."""
    rows, timings = [], []
    for block, outcome in enumerate(outcomes):
        if isinstance(outcome, str):
            rows.append(ConfigRow(config={"B": block}, outcome=outcome))
        else:
            rows.append(ConfigRow(config={"B": block}, outcome="measured", final_ms=outcome))
            timings.append(Timing(phase=f"B={block}", samples_ms=[outcome] * 9))
    facts = SweepFacts(
        kernel="k",
        target=Target(name="h100"),
        shape={"m": 64},
        space={},
        valid_configs=len(rows),
        default={},
        screening="full",
        rows=rows,
    )
    return timed(kind="sweep", facts=facts, timings=timings, spans=[], **changes)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ((1, 2), (5, 3), [("winner", "slower")]),
        ((1, 2), (9, 1.01), [("winner", "inconclusive")]),
        ((1, 2), (1, "wrong"), [(None, "wrong"), ("winner", "same")]),
        ((1, 2), ("fits", "fits"), [("winner", "missing")]),
        (("verified", "wrong"), ("verified", "wrong"), []),
        (("verified", "fits"), ("verified", "rejected"), []),
        (("verified", "fits"), ("verified", "failed"), [(None, "failed")]),
        (("verified", "fits"), ("rejected", "rejected"), [(None, "failed")]),
    ],
)
def test_a_sweep_is_judged_by_its_winner_and_its_answers(between, old, new, expected):
    assert verdicts(between(sweep(*old), sweep(*new))) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("verified", "failed", ["failed"]),
        ("verified", "rejected", ["failed"]),
        ("verified", "wrong", ["wrong"]),
        ("verified", "not_run", ["missing"]),
        ("verified", None, ["missing"]),
        ("verified", "verified", []),
        ("failed", "failed", []),
    ],
)
def test_an_untimed_triton_kernel_is_judged_by_its_outcome(between, old, new, expected):
    def contest(outcome):
        triton = [Implementation(name="triton", outcome=outcome, reason="why")] if outcome else []
        facts = KernelFacts(kernel="k", shape={}, full_shape={}, implementations=triton)
        return timed(kind="kernel", facts=facts, timings=[], spans=[])

    found = between(contest(old), contest(new))
    assert (verdicts(found), found.exit_status()) == ([("triton", each) for each in expected], len(expected))


def test_a_shape_that_one_config_leaves_out_is_read_from_the_result(between):
    assert [between(sweep(1), ("job", {"shape.m": m}, sweep(1))).matched for m in (64, 128)] == [1, 0]


@pytest.mark.parametrize(
    "change",
    [
        {"host": HOST.model_copy(update={"chip": "Chip 10"})},
        {"device": DeviceInfo(id="cuda:0", name="H100")},
        {"threads": 2},
    ],
)
def test_other_hardware_gets_a_ratio_and_no_verdict(between, change):
    found = between(timed(), timed(scaled(2), **change))
    assert (verdicts(found), found.exit_status()) == ([("decode", "inconclusive")], 2)
    assert found.rows[0].ratio == pytest.approx(2, rel=0.01)
    assert between(sweep("verified"), sweep("verified", **change)).exit_status() == 0


def test_what_differs_is_listed_once_and_a_host_name_is_not_hardware(between):
    settings = timed().settings | {"model": "other/model"}
    new = timed(host=HOST.model_copy(update={"name": "ci-7"}), versions={"torch": "2"}, settings=settings)
    found = between(*([(name, {}, result) for name in "ab"] for result in (timed(), new)))
    assert [(d.group, d.name, d.old, d.new, d.jobs) for d in found.differences] == [
        ("version", "torch", "1", "2", ["a", "b"]),
        ("setting", "model", "owner/model", "other/model", ["a", "b"]),
        ("system", "host", "box", "ci-7", ["a", "b"]),
    ]
    assert found.exit_status() == 0


def test_two_checkouts_differ_only_in_the_files_that_changed(tmp_path):
    def run(name, digest):
        settings = {"source": f"/ci/{name}/bench/a.py:build", "depends": [f"/ci/{name}/src"]}
        inputs = {f"/ci/{name}/bench/a.py": "1", f"/ci/{name}/src": digest, "/models/m": "1"}
        result = timed(settings=settings, inputs=inputs)
        return write_run(tmp_path / name, result, config=f"/ci/{name}/bench/kprof.yaml")

    found = compare(run("base", "2"), run("head", "3"))
    assert [(d.group, d.name, d.old, d.new) for d in found.differences] == [("input", "../src", "2", "3")]


@pytest.mark.parametrize("kind", ["llm", "diffusion", "trace"])
def test_real_results_of_each_kind(between, kind):
    found = between(stored(kind), slowed(stored(kind), 4))
    assert {(row.verdict, round(row.ratio, 6)) for row in found.rows} == {("slower", 4)}
    assert len(found.rows) == len(stored(kind).timings)
    assert any(row.stages for row in found.rows)


def test_a_trace_has_the_hardware_that_it_was_taken_on(between):
    old = stored("trace")
    elsewhere = slowed(old, 1.25).model_copy(update={"host": HOST, "threads": 64})
    assert between(old, elsewhere).exit_status() == 1
    elsewhere.facts = type(old.facts)(**vars(old.facts) | {"device": "wormhole_b0"})
    assert between(old, elsewhere).exit_status() == 2


def test_a_trace_with_untimed_ops_has_no_verdict(between):
    partial = slowed(stored("trace"), 0.5)
    partial.timings[0].warnings.append(ResultWarning(code="coverage", message="", next_step=""))
    assert between(stored("trace"), partial).rows[0].verdict == "inconclusive"


def test_a_time_of_zero_has_no_ratio(between):
    (row,) = between(timed(), timed(timings=[Timing(phase="decode", samples_ms=[0, 0, 1])])).rows
    assert (row.verdict, row.ratio) == ("inconclusive", None)


def test_a_run_is_the_same_as_itself_and_the_comparison_is_stored(tmp_path):
    found = compare(STORED, STORED)
    assert ({row.verdict for row in found.rows}, found.matched, found.differences) == ({"same"}, 4, [])
    found.write(tmp_path / "comparison.json")
    assert Comparison.read(tmp_path / "comparison.json") == found
    assert list(found.table()[-1]) == ["experiment", "job", *COMPARISON_COLUMNS.split()]


def test_the_example_of_a_check_has_its_variant():
    base, changed = load_config(ROOT / "config/examples/regression.yaml").jobs
    assert (changed.variant.name, changed.variant.base) == ("pull-request", base)


def test_bad_input_names_its_cause(tmp_path):
    reports = write_run(tmp_path / "run", timed(STAGES))
    assert compare(reports, reports.parent).matched == 1
    for other, text in ((tmp_path, "has no run.json"), (tmp_path / "absent", "is not a folder")):
        with pytest.raises(KprofError, match=text):
            compare(reports, other)
    for threshold in (-0.1, float("nan"), float("inf")):
        with pytest.raises(KprofError, match="threshold"):
            compare(reports, reports, threshold)
    shutil.rmtree(reports / "results")
    with pytest.raises(KprofError, match="copy the whole"):
        compare(reports, reports)


def test_a_job_from_before_an_axis_pairs_with_the_one_at_its_default(tmp_path):
    old = write_run(tmp_path / "old", ("a", {}, timed(STAGES)))
    new = write_run(
        tmp_path / "new", *(("a", {"mode": mode}, timed(STAGES)) for mode in ("compiled", "eager"))
    )
    assert [job.entry.job for job in pair(read_jobs(old), read_jobs(new)).values()] == ["a[mode=eager]"]
