import csv
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import kprof
from kprof.errors import KprofError
from kprof.records.facts import Facts
from kprof.records.tables import table_columns
from tests.compare.runs import write_run
from tests.records.samples import llm_result, write_reports
from tests.records.test_formats import ALL_KINDS

TEXTS = ["007", "1e5", "NA", "nan", "None", "True", "=1+1", "-1", "'=quoted", "'tis", 'a,"b"', "层"]


def types(frame):
    return frame.dtypes.astype(str).to_dict()


def test_an_earlier_releases_tables_have_their_rows_and_proper_types():
    tables = kprof.load(ALL_KINDS)
    assert tables.keys() == {path.stem for path in ALL_KINDS.glob("tables/*")}
    for name, frame in tables.items():
        header, *rows = csv.reader((ALL_KINDS / f"tables/{name}.csv").read_text().splitlines())
        assert (list(frame), len(frame)) == (header, len(rows))
        assert frame.isna().to_numpy().tolist() == [[cell == "" for cell in row] for row in rows]
    expected = {"job": "string", "context": "Int64", "repack": "boolean", "peak_bytes": "Int64"}
    expected |= {"load_ms": "float64", "finite": "boolean", "finished_at": "datetime64[us, UTC]"}
    assert types(tables["jobs"]).items() >= expected.items()
    first = tables["jobs"].iloc[0]
    assert (first.peak_bytes, first.load_ms) == (493686784, 96.889745)
    assert first.finished_at == pd.Timestamp("2026-12-26T21:35:24.934Z")
    assert tables["ffn"].repack.tolist() == [False] * 9
    assert tables["ops"].shapes[0] == "1"


def test_types_are_the_same_in_an_empty_table_an_old_one_and_both_together(tmp_path):
    reports = write_reports(tmp_path, {"a": "kprof: failed: it broke"})
    new, old, both = kprof.load(reports), kprof.load(ALL_KINDS), kprof.load(ALL_KINDS, reports)
    assert new.keys() == table_columns().keys()
    assert [name for name, frame in new.items() if len(frame)] == ["jobs"]
    for name in new:
        apart = [types(tables[name]) for tables in (new, old) if name in tables]
        assert all(one.items() <= types(both[name]).items() for one in apart), name


def test_text_comes_back_as_it_was_given(tmp_path):
    reports = write_reports(tmp_path, dict.fromkeys(TEXTS, "kprof: failed: -1"))
    jobs = kprof.load(str(reports))["jobs"]
    assert (jobs.job.tolist(), set(jobs.reason)) == (TEXTS, {"-1"})


def test_a_shapes_keys_have_the_types_of_their_values_over_all_runs(tmp_path):
    shapes = {"a": (1, "8", True, 1), "b": (2, "9", False, 0.5)}
    names = [f"shape.{key}" for key in "wxyz"]
    runs = [
        write_run(tmp_path / run, ("job", dict(zip(names, values, strict=True)), llm_result()))
        for run, values in shapes.items()
    ]
    jobs = kprof.load(runs)["jobs"]
    assert [types(jobs)[name] for name in names] == ["Int64", "string", "boolean", "float64"]
    assert jobs[names].to_numpy().tolist() == [list(values) for values in shapes.values()]


def test_several_runs_or_a_list_add_the_column_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("1", "2"):
        write_run(tmp_path / name, llm_result())
    for tables in (kprof.load("1", "2/reports"), kprof.load(iter(["1", "2/reports"]))):
        assert tables["timings"].iloc[:, 0].to_dict() == dict(enumerate(["1", "1", "2/reports", "2/reports"]))
    assert kprof.load(["1"])["jobs"]["run"].tolist() == ["1"]
    assert "run" not in kprof.load("1")["jobs"]


def test_a_kinds_new_table_needs_only_its_own_list_of_columns(tmp_path, monkeypatch):
    facts = type(llm_result().facts)
    monkeypatch.setattr(facts, "columns", {**facts.columns, "mine": "wait_us rounds:int code:str"})
    monkeypatch.setattr(Facts, "table_rows", lambda *_: [{"wait_us": 2, "rounds": 3.0, "code": "04"}])
    mine = kprof.load(write_reports(tmp_path, {"a": llm_result()}))["mine"].iloc[:, -3:]
    assert list(types(mine).values()) == ["float64", "Int64", "string"]
    assert mine.to_numpy().tolist() == [[2, 3, "04"]]


@pytest.mark.parametrize(
    ("file", "edit", "message"),
    [
        ("run.json", None, "has no run.json: give kprof.load the `reports` folder"),
        ("run.json", lambda text: text.replace('"format":1', '"format":9'), "upgrade kprof"),
        ("tables/ops.csv", None, "ops.csv cannot be read .* copy the whole"),
        ("tables/jobs.csv", lambda text: "", "jobs.csv is not as kprof wrote it"),
        ("tables/jobs.csv", lambda text: text.replace(",", ";"), "does not start with experiment,job"),
        ("tables/timings.csv", lambda text: text[:-40], "row 18 has .* cells"),
        ("tables/jobs.csv", lambda text: text.replace("1807616", "1.5"), "`weight_bytes` should .*'1.5'"),
    ],
)
def test_a_damaged_folder_is_named_with_the_fix(tmp_path, file, edit, message):
    path = shutil.copytree(ALL_KINDS, tmp_path / "copy") / file
    path.write_text(edit(path.read_text())) if edit else path.unlink()
    with pytest.raises(KprofError, match=message):
        kprof.load(tmp_path / "copy")


def test_no_folder_is_an_error(tmp_path):
    for given, message in ((tmp_path / "absent", "absent is not a folder"), ([], "an empty list")):
        with pytest.raises(KprofError, match=message):
            kprof.load(given)


def test_importing_kprof_loads_no_pandas():
    script = "import sys, kprof; sys.exit('load' not in dir(kprof) or 'pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
