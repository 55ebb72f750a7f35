"""Results of every earlier format open whole, and give the tables that they gave then.

The files are real runs of commit 710d097. Those of `format_1` have their long lists cut short. Never edit
them: a new format gets a folder of its own.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

from kprof.pipeline.aggregate import Expected, aggregate
from kprof.records.result import Result
from kprof.records.run import Run
from kprof.records.store import FORMAT
from kprof.report.page import render

ALL_KINDS = Path(__file__).with_name("format_1_all_kinds")
FINDINGS = {Path(__file__).with_name("format_1"): 4, ALL_KINDS: 8}


def lost(stored, read, where=""):
    if isinstance(stored, dict) and isinstance(read, dict):
        return [
            p for key, value in stored.items() for p in lost(value, read.get(key, "absent"), f"{where}.{key}")
        ]
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [path for pair in zip(stored, read, strict=True) for path in lost(*pair, where)]
    return [] if stored == read else [where]


@pytest.mark.parametrize("folder", FINDINGS, ids=lambda folder: folder.name)
def test_every_stored_field_is_read_and_the_report_renders(folder, tmp_path):
    for model, path in [(Run, folder / "run.json"), *((Result, path) for path in folder.glob("results/*"))]:
        assert lost(json.loads(path.read_text()), model.read(path).model_dump(mode="json")) == []
    render(shutil.copytree(folder, tmp_path / "reports"))
    assert (tmp_path / "reports/report.html").read_text().count('class="lead"') == FINDINGS[folder]


def test_each_format_has_a_stored_run():
    assert {json.loads((folder / "run.json").read_text())["format"] for folder in FINDINGS} == {
        *range(1, FORMAT + 1)
    }


def test_the_tables_of_every_kind_come_out_as_they_did(tmp_path):
    run = Run.read(ALL_KINDS / "run.json")
    assert len({entry.kind for entry in run.entries}) == 7
    jobs = [Expected(e.experiment, e.job, e.kind, e.axes, ALL_KINDS / e.result) for e in run.entries]
    probes = {tmp_path / f"{probe.backend}.json": probe.backend for probe in run.probes}
    for probe, path in zip(run.probes, probes, strict=True):
        probe.write(path)
    assert aggregate(tmp_path / "reports", jobs, {None: probes}, run.config, "", run.command) == []

    def rows(path):
        return list(csv.reader(path.read_text().splitlines()))

    stored = sorted(ALL_KINDS.glob("tables/*.csv"))
    assert len(stored) == 7
    for path in stored:
        then, now = rows(path), rows(tmp_path / "reports/tables" / path.name)
        assert len(then) > 1
        # A later kprof may add columns after them.
        assert [row[: len(then[0])] for row in now] == then, path.name
