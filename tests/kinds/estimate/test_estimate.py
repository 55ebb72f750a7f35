"""`kprof estimate` and `kind: estimate`, as a user meets them."""

import itertools
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from kprof.cli import app
from kprof.errors import KprofError
from kprof.kinds.estimate import tables
from kprof.kinds.estimate.facts import PARTS, EstimateFacts
from kprof.kinds.estimate.findings import findings
from kprof.kinds.estimate.run import estimate_all
from kprof.kinds.estimate.settings import EstimateSettings
from kprof.records.columns import column_names
from tests.estimates.models import WIDE, wide
from tests.models.families import write_config


@pytest.fixture
def estimate(tmp_path):
    def run(options):
        arguments = ["estimate", str(write_config(tmp_path, "llama", **WIDE)), *options.split()]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run


def test_json_has_a_whole_row_for_each_point_and_phase(estimate):
    rows = json.loads(
        estimate("--target H100 --target rtx_4090 --batch 1 --batch 8 --context 2k --json").stdout
    )
    assert [(row["target"], row["batch"], row["phase"]) for row in rows] == [
        *itertools.product(("h100", "rtx4090"), (1, 8), ("prefill", "decode"))
    ]
    for row in rows:
        assert row.keys() == set(column_names(EstimateFacts.columns["estimates"]))
        assert row["ms"] == pytest.approx(sum(row[f"{part}_ms"] or 0 for part in PARTS))
        assert (row["evidence"], row["parameters"]) == ("modelled", wide().parameters)
        assert row["cache_bytes"] == wide().layout.cache_bytes(2048, row["batch"])


def test_the_terminal_gives_no_time_for_what_does_not_fit(estimate):
    shown = estimate("--target t4 --batch 4096").stdout
    assert "Nothing fits" in shown
    assert " ms" not in shown
    assert "time to first token under load, are not estimated" in shown


def test_a_target_that_lacks_the_type_gets_a_message_and_the_others_their_rows(estimate):
    result = estimate("--target a100 --target h100 --weights fp8 --json")
    assert {row["target"] for row in json.loads(result.stdout)} == {"h100"}
    assert "A100 80 GB SXM cannot multiply in fp8" in result.stderr


def test_a_measured_point_corrects_its_own_curve_and_phase_alone(estimate):
    options = "--target h100 --target l4 --batch 1 --batch 8 --json"
    plain = json.loads(estimate(options).stdout)
    measured = f" --measured {2 * plain[3]['ms']},target=h100,batch=8"
    ratios = [
        new["ms"] / old["ms"]
        for old, new in zip(plain, json.loads(estimate(options + measured).stdout), strict=True)
    ]
    assert ratios == pytest.approx([1, 2, 1, 2, 1, 1, 1, 1])


def facts_of(**settings):
    checked = EstimateSettings.model_validate({"model": "a/b", **settings}, context={"folder": Path()})
    return estimate_all(wide(), checked)


def test_a_share_is_not_inflated_by_a_measured_point_below_the_estimate():
    plain = facts_of(target="h100")
    faster = facts_of(target="h100", measured={"ms": 0.8 * plain.estimated[0].steps[1].ms})
    texts = [next(findings(SimpleNamespace(facts=each, anchor=str))).text for each in (plain, faster)]
    [share] = {re.search(r"gemm takes ([\d.]+)%", text)[1] for text in texts}
    assert 50 < float(share) < 100


def test_only_the_measured_phase_is_called_corrected():
    rows = tables.steps_table(facts_of(target="h100", measured={"ms": 9, "phase": "prefill"})).rows
    assert {row[3]: "corrected" in row[0] for row in rows} == {"prefill": True, "decode": False}


def test_a_figure_that_no_source_confirms_is_named_where_it_is_used():
    alone, shared = facts_of(target="a10g", tensor_parallel=[1, 2]).estimated
    assert (alone.notes, shared.notes) == ([], ["No source confirms kprof's figure for the A10G's link."])


def test_a_cell_holds_one_figure_or_one_word_so_that_it_is_saved_as_such():
    facts = facts_of(target="h100", context=4096, batch=[1, 256])
    for table in (tables.memory_table(facts), tables.steps_table(facts), tables.parts_table(facts)):
        for row in table.rows:
            assert len(row) == len(table.columns)
            assert all(re.fullmatch(r"[\d,.]+( ([kMG]?B|[µm]?s))?|[a-z]+|\N{EN DASH}", c) for c in row[1:]), (
                row
            )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target h1000", "--target: 'h1000' is not a GPU .* Did you mean 'h100'"),
        ("--target h100 --tensor-parallel 3", "3 does not divide"),
        ("--target a100 --weights fp8", "cannot multiply in fp8"),
        ("--target h100 --weights fp7", "--weights: 'fp7' is not a type. Did you mean 'fp8'"),
        ("--target h100 --batch 0", "--batch: should be greater than 0"),
        ("--target h100 --batch 1 --batch 2 --measured 5", "must say which `batch`"),
        ("--target h100 --measured 5,bacth=1", "'bacth' is not a key. Did you mean 'batch'"),
        ("--target h100 --measured 5,target=l4", "for a `target` that is not estimated"),
        ("--target h100 --measured 0.005", "is below .* give a whole step, in ms"),
        ("--target h100 --measured 0.4", "is below the 0.5.* ms that the data sheet"),
    ],
)
def test_bad_input_gets_a_message(estimate, options, message):
    with pytest.raises(KprofError, match=message):
        estimate(options)


def test_the_workflow_writes_the_same_rows_and_draws_the_targets(estimate, project, tmp_path):
    rows = json.loads(estimate("--target h100 --target mi300x --tensor-parallel 2 --json").stdout)
    axes = {"target": ["h100", "mi300x"], "tensor_parallel": [2, 3]}
    project.configure({"name": "e", "kind": "estimate", "model": str(tmp_path), **axes})
    project.run()
    assert [float(row["ms"]) for row in project.table("estimates")] == pytest.approx([r["ms"] for r in rows])
    for text in ("tokens/s for each GPU", "AMD Instinct MI300X data sheet", "3 does not divide"):
        assert text in project.page()
