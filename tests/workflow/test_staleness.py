"""The environment, folders and opened files, as what a result depends on."""

import shutil
import subprocess
import sys

from tests.project import ROOT, kprof, profiled, small_module, small_trace, started


def test_a_variable_that_changes_speed_is_recorded_stales_the_job_and_shows_in_compare(project):
    own = small_module(
        project, "assert os.environ['MY_KEY'] == 'hunter2'", "own", env={"MY_KEY": "hunter2", "A": 1}
    )
    project.configure(small_module(project, "assert 'A' not in os.environ"), own, small_trace(project))
    project.run(env={"MLX_HUB_TOKEN": "sesame"})
    shutil.copytree(project.reports, project.folder / "before")
    assert "Nothing to be done" in project.run(env={"UNRELATED": "1"})

    output = project.run(env={"MLX_DISABLE_COMPILE": "1"})
    assert (profiled(output), started(output, "Importing")) == (["m", "own"], [])
    variables = project.result("own[threads=1]")["variables"]
    assert variables.items() >= {"MLX_DISABLE_COMPILE": "1", "MY_KEY": "[redacted]", "A": "1"}.items()
    assert "MLX_DISABLE_COMPILE=1" in project.page()
    assert "environment  MLX_DISABLE_COMPILE" in kprof(project.folder, "compare", "before", "reports")
    stored = (
        path for name in ("results", "reports", "before") for path in (project.folder / name).rglob("*.*")
    )
    texts = (path.read_text() for path in stored if path.is_file())
    assert [text for text in texts if "sesame" in text or "hunter2" in text] == []


def test_a_job_may_depend_on_the_folder_that_it_runs_in(project):
    project.configure(small_trace(project, depends="."))

    def run(redirect):
        command = f"set -o pipefail; '{sys.executable}' -m snakemake -s '{ROOT}/Snakefile' -c1 report"
        command = f"export KPROF_VERBOSE=1; {command} --configfile config.yaml"
        subprocess.run(["bash", "-c", f"{command} {redirect}"], cwd=project.folder, check=True)
        return (project.folder / "log").read_text()

    assert started(run(">log 2>&1"), "Importing") == ["t"]
    assert "Nothing to be done" in run(">log 2>&1")
    (project.folder / "notes").write_text("new")
    assert started(run("2>&1 | tee log"), "Importing") == ["t"]


def test_each_file_that_a_module_reads_is_watched_or_named(project):
    import numpy as np

    (project.folder / "lib").mkdir()
    np.save(project.folder / "native.npy", np.ones(2, "float32"))
    for name in ("sizes.json", "listed.json", "lib/far.py"):
        (project.folder / name).write_text("1")
    body = "open('sizes.json').read(), open('listed.json').read(), mx.load('native.npy')"
    body += "\nsys.path.append('lib'); __import__('far'); import decimal, yaml"
    body += "\nopen('output.txt', 'w').write('x'); open('output.txt').read()"
    project.configure(small_module(project, body, depends="listed.json", repeats=2))
    project.run()
    [message] = [w["message"] for w in project.result("m[threads=1]")["notices"] if w["code"] == "unwatched"]
    assert message.startswith("it reads lib/far.py; native.npy; sizes.json, and")
