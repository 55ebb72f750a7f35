"""What a run shows without `--verbose`."""

import contextlib
import os
import pty
import subprocess
import sys

from tests.project import ROOT, kprof, small_trace

QUIET = {"KPROF_VERBOSE": ""}


def test_the_answer_and_each_error_are_shown_once_and_the_rest_is_in_the_log(project):
    broken = small_trace(project, name="broken")
    (project.folder / "broken.csv").write_text("not,a\ntrace,file\n")
    project.configure(small_trace(project), broken)
    output = project.run(status=1, env=QUIET)
    answer = [line for line in output.splitlines() if line and " left)" not in line][-3:]
    assert [line.partition(":")[0] for line in answer] == ["broken", "t", "Report"]
    assert output.count(project.jobs()["broken"]["reason"]) == 1
    assert (len(output.splitlines()) <= 10, "Job " in output) == (True, False)
    [log] = project.folder.glob(".snakemake/log/*")
    assert "Importing broken" in log.read_text()

    # An error that is no job's, and so is in no summary.
    (project.folder / "old").mkdir()
    (project.folder / "old/run.json").write_text("{")
    project.configure(small_trace(project), baseline="old")
    assert "run.json is damaged" in kprof(project.folder, "run", status=1)


def test_a_terminal_gets_one_line_that_goes_away_and_a_rerun_repeats_the_answer(project):
    project.configure(small_trace(project))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", "from kprof.cli import main; main()", "run"]
    env = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    shown = b""
    with subprocess.Popen(command, cwd=project.folder, env=env, stdout=subprocess.PIPE, stderr=theirs) as run:
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(ours, 4096):
                shown += chunk
        answer = run.stdout.read().decode()
    os.close(ours)
    assert (b" left)" in shown, shown.count(b"\n") <= 1) == (True, True)
    assert answer.endswith(f"Report: {project.reports / 'report.html'}\n")
    assert kprof(project.folder, "run") == f"Nothing to be done: no job is stale.\n{answer}"


def test_version(tmp_path):
    assert kprof(tmp_path, "--version").startswith("kprof 0.")
