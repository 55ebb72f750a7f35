"""What the regression check says, and its exit status."""

import pytest

from kprof.cli.variants import check
from kprof.records.run import Run
from kprof.records.variants import OutputAgreement, VariantPhase
from tests.records.samples import llm_result, write_reports
from tests.records.variants import outcome, outcomes

BY_NAME = {each.name: each for each in outcomes()} | {
    "unknown": outcome("unknown", {}, "same", 1, agreement=OutputAgreement(agrees=None, reason="why")),
    "lost": outcome("lost", {}, "same", 1, phases=[VariantPhase(phase="replay", verdict="missing")]),
}


@pytest.fixture
def reports_with(tmp_path):
    def write(*names):
        folder = write_reports(tmp_path, {"a": llm_result()})
        index = Run.read(folder / "run.json")
        index.entries[0].variants = [BY_NAME[name] for name in names]
        index.write(folder / "run.json")
        return folder

    return write


@pytest.mark.parametrize(
    ("names", "statuses"),
    [
        (["compiled"], (0, 0)),
        (["compiled", "threads"], (0, 1)),
        (["unknown"], (0, 1)),
        *((["compiled", name], (1, 1)) for name in ("int8", "int4", "broken", "graph", "lost")),
        ([], (1, 1)),
    ],
)
def test_exit_status(reports_with, names, statuses):
    folder = reports_with(*names)
    assert (check(folder), check(folder, fail_on_inconclusive=True)) == statuses


def test_a_run_that_failed_never_passes(reports_with, tmp_path, capsys):
    assert check(reports_with("compiled"), run_failed=True) == check(tmp_path / "none", run_failed=True) == 1
    assert "passed" not in capsys.readouterr().out
