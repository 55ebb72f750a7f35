"""A run loses no file, restores its own, and leaves no stale page."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from kprof.records.result import Result
from tests.project import ROOT, kprof, profiled, small_module, small_trace, started


def contents(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths}


def plant_files(project):
    names = [f"reports/{folder}/mine.json" for folder in ("results", "logs", "tuned", "timelines", "tables")]
    names += ["results/render.log", "results/aggregate.log", "results/profile/mine.json", "results/mine.done"]
    names += [f"results/backup/{'0' * 16}.json", f"results/profile/bench-{'1' * 16}.json"]
    for path in (project.folder / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return lambda: [name for name in names if (project.folder / name).read_text() != "mine"]


def test_a_users_files_stay_and_one_in_the_way_stops_the_run_before_it_measures(project):
    touched = plant_files(project)
    project.configure(small_trace(project))
    (project.reports / "tables/jobs.csv").write_text("my jobs")
    output = project.run(status=1)
    assert "kprof: reports/tables/jobs.csv is in the way" in output
    assert (started(output, "Fetching"), (project.reports / "tables/jobs.csv").read_text()) == ([], "my jobs")
    (project.reports / "tables/jobs.csv").unlink()
    project.run()
    first = project.reports / project.jobs()["t"]["result"]
    project.configure(small_trace(project, name="other"))
    project.run()
    kprof(project.folder, "clean", "--yes")
    assert (touched(), first.exists()) == ([], False)


def test_a_plain_rerun_restores_what_is_missing_or_damaged(project):
    project.configure(small_trace(project))
    project.run()
    names, timings = set(contents(project.reports)), project.table("timings")
    page, table = project.reports / "report.html", project.reports / "tables/timings.csv"
    for damage in (
        lambda: shutil.rmtree(project.reports / "results"),
        lambda: (page.write_text(""), table.write_text(table.read_text().replace("0.001", "0.009"))),
        lambda: [(project.reports / name).unlink() for name in (".written", "run.json")],
        lambda: [path.write_bytes(b"\0\0") for path in names],
    ):
        damage()
        assert started(project.run(), "Importing") == []
        assert (set(contents(project.reports)), project.table("timings")) == (names, timings)
        assert "Findings" in project.page()
        assert project.result("t")["status"] == "ok"
    assert "Nothing to be done" in project.run()
    assert any(b"0.009" in text for text in contents(project.folder / "results/.changed").values())


def test_a_remeasure_that_fails_or_is_killed_keeps_the_earlier_result(project):
    body = "assert not os.path.exists('busy'), 'device busy'\n"
    body += "print('Sleeping')\ntime.sleep(99 * os.path.exists('slow'))"
    project.configure(small_module(project, body))
    project.run()
    [stored] = project.folder.glob("results/profile/*.json")
    before, timings = stored.read_bytes(), project.table("timings")

    (project.folder / "busy").touch()
    output = kprof(project.folder, "run", "--remeasure", status=1)
    assert (stored.read_bytes(), project.table("timings")) == (before, timings)
    for text in (output, project.page(), project.table("jobs")[0]["reason"]):
        assert "measuring again failed: AssertionError: device busy" in text

    (project.folder / "busy").rename(project.folder / "slow")
    with project.start("--forcerun", "profile", start_new_session=True) as run:
        next(line for line in run.stdout if "Sleeping" in line)
        os.killpg(run.pid, signal.SIGKILL)
    assert stored.read_bytes() == before
    assert profiled(project.run()) == []
    assert (project.table("timings"), project.table("jobs")[0]["reason"]) == (timings, "")


def test_a_run_that_is_killed_at_any_moment_loses_nothing_and_leaves_no_stale_page(project):
    touched, rng = plant_files(project), random.Random(0)
    project.configure(small_module(project), small_trace(project))
    project.run()
    [measured] = project.folder.glob("results/profile/????????????????.json")

    def start(number):
        """Each has a new input, and every fourth measures again too."""
        small_trace(project, duration_ns=1000 * (number + 2))
        run = project.start(*["--forcerun", "profile"] * (number % 4 == 0), start_new_session=True)
        next(run.stdout)  # Snakemake is about to read the Snakefile.
        return run

    with start(20) as run:
        began = time.monotonic()
        run.communicate()
    whole_s, killed = time.monotonic() - began, 0
    for number in range(20):
        earlier = {
            p: text
            for p, text in contents(project.folder / "results/import_trace").items()
            if p.suffix == ".json"
        }
        with start(number + 30) as run:
            time.sleep(rng.uniform(0, whole_s) * (1 if (number + 30) % 4 == 0 else 0.7))
            with contextlib.suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
            knew = "\nJob " in run.stdout.read().replace("Job stats", "")  # That the page is stale.
        killed += knew and run.returncode == -signal.SIGKILL
        figures = {"report.html": f"takes {number + 32}.0 µs", "summary.txt": f"takes {number + 32}.0 µs"}
        figures["tables/timings.csv"] = f",{(number + 32) / 1000},"
        for rerun in (False, True):
            if rerun:
                assert profiled(project.run()) == []
            for name, figure in figures.items():
                if rerun or (knew and (project.reports / name).exists()):
                    assert figure in (project.reports / name).read_text(), (number, name)
            assert {path: path.read_bytes() for path in earlier} == earlier
            assert (Result.read(measured).status, touched()) == ("ok", [])
    assert killed
    assert not (project.folder / "results/.changed").exists()


def test_clean_lists_what_the_config_does_not_need_and_removes_it_only_when_told(project):
    project.configure(small_trace(project), small_trace(project, 2000, "old"))
    project.run()
    needed, old = (project.result(name)["fingerprint"] for name in ("t", "old"))
    project.configure({"name": "t", "kind": "trace", "file": "t.csv"})
    before = contents(project.folder / "results")
    output = kprof(project.folder, "clean")
    assert (f"kB  results/import_trace/{old}.*" in output, needed in output) == (True, False)
    assert "Nothing was removed" in output
    assert contents(project.folder / "results") == before

    (project.folder / "t.csv").touch()  # Its fingerprint is now unknown until the file is hashed again.
    assert "Removed" in kprof(project.folder, "clean", "--yes")
    assert [path.stem for path in project.folder.glob("results/import_trace/*.json")] == [needed]
    assert started(project.run(), "Importing") == []
    assert "Nothing to remove" in kprof(project.folder, "clean")


def test_init_leaves_a_users_file_of_its_schemas_name(tmp_path):
    (tmp_path / "kprof.schema.json").write_text("{}")
    assert "is in the way" in kprof(tmp_path, "init", status=2)
    assert json.loads((tmp_path / "kprof.schema.json").read_text()) == {}


SMALL_DISK = """
mount -t tmpfs -o size=1m none small && cp config.yaml t.csv fill.py small && cd small
kprof() { "$PYTHON" -c 'from kprof.cli import main; main()' "$@"; }
kprof run >/dev/null 2>&1; ls reports >../first
sed -i s/1000/9000/ t.csv; cat /dev/zero >fill 2>/dev/null
kprof run >../full 2>&1; ls reports >../second
rm fill; cp ../filling.yaml config.yaml
kprof run >../filling 2>&1; ls reports >../third
cd .. && mount -o remount,ro small && cd small
kprof run >../read-only 2>&1
"""


def test_a_full_or_read_only_disk_gets_one_line(project):
    if sys.platform != "linux" or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    fills = small_module(project, "os.system('cat /dev/zero >fill 2>/dev/null')", "fill")
    project.configure(fills)
    (project.folder / "config.yaml").rename(project.folder / "filling.yaml")
    project.configure(small_trace(project))
    (project.folder / "small").mkdir()
    env = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    subprocess.run(["unshare", "-rm", "bash", "-c", SMALL_DISK], cwd=project.folder, env=env)
    seen = {path.name: path.read_text() for path in project.folder.iterdir() if path.is_file()}
    assert ["report.html" in seen[name] for name in ("first", "second", "third")] == [True, False, False]
    for name, cause in (("full", "No space left on device"), ("read-only", "Read-only file system")):
        assert (
            seen[name]
            == f"kprof: {project.folder}/small cannot be written: {cause}. reports/ is not up to date\n"
        )
    assert "No space left on device" in seen["filling"]
    assert "Traceback" not in seen["filling"]
