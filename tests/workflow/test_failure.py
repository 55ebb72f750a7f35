"""A failure costs only the job that failed, with the plain command."""

import fcntl
import os
import re
import shutil

import psutil

from kprof.plan.fingerprint import installed_version
from tests.project import ROOT, profiled

QUICK = {"kind": "llm", "backend": "mlx", "context": 2, "samples": 1, "warmup": 0, "breakdown": []}


def statuses(project):
    return {row["experiment"]: row["status"] for row in project.table("jobs")}


def test_a_killed_job_and_a_broken_model_lose_nothing_else_and_are_retried(project, tiny):
    broken = shutil.copytree(tiny("llama"), project.folder / "broken")
    os.truncate(broken / "model.safetensors", 9000)
    project.configure(
        {**QUICK, "name": "broken", "model": "broken"},
        {**QUICK, "name": "victim", "model": tiny("llama"), "samples": 10**6, "max_seconds": 1},
        {**QUICK, "name": "fine", "model": tiny("llama")},
    )
    with project.start() as run:
        for awaited in ("Profiling victim", "Loading"):
            next(line for line in run.stdout if awaited in line)
        [job] = psutil.Process(run.pid).children()
        job.kill()
        output = run.stdout.read()
    assert run.returncode == 1
    assert "Traceback" not in output
    assert statuses(project) == {"broken": "failed", "victim": "failed", "fine": "ok"}
    for words in ("memory ran out", "Loading ", "model.safetensors is cut off", "Decode makes"):
        assert words in project.page()

    assert profiled(project.run(status=1)) == ["victim"]
    assert statuses(project) == {"broken": "failed", "victim": "ok", "fine": "ok"}

    shutil.copy(tiny("llama") / "model.safetensors", broken)
    assert profiled(project.run()) == ["broken"]
    assert set(statuses(project).values()) == {"ok"}

    result = project.result("fine[backend=mlx,context=2]")
    os.truncate(project.folder / f"results/profile/{result['fingerprint']}.json", 100)
    output = project.run("--retries", "2", status=1)  # As the cluster profiles do.
    assert "is damaged" in output
    assert "Trying to restart" not in output
    assert statuses(project) == {"broken": "ok", "victim": "ok", "fine": "failed"}
    assert profiled(project.run()) == ["fine"]


def test_a_run_that_is_killed_whole_continues_with_the_plain_command(project, tiny):
    project.configure(*({**QUICK, "name": f"n{n}", "model": tiny("llama"), "context": n} for n in (2, 3)))
    with project.start() as run:
        lines = (line for line in run.stdout if "Profiling" in line)
        next(lines)
        interrupted = profiled(next(lines))
        next(line for line in run.stdout if "Loading" in line)
        for process in (psutil.Process(run.pid), *psutil.Process(run.pid).children()):
            process.kill()
    assert profiled(project.run()) == interrupted


def test_a_missing_backend_is_skipped_and_runs_once_it_is_there(project, tiny):
    project.configure({**QUICK, "name": "a", "model": tiny("llama")})
    (project.folder / "hide").mkdir()
    (project.folder / "hide/mlx.py").write_text(
        "raise ImportError('libmlx.so: cannot open shared object file')"
    )
    project.run(env={"PYTHONPATH": str(project.folder / "hide")})
    [job] = project.table("jobs")
    assert job["status"] == "skipped"
    assert "libmlx.so" in job["reason"]
    assert "pip install" in project.page()
    project.run()
    assert statuses(project) == {"a": "ok"}


def test_a_damaged_result_of_an_earlier_task_is_made_again(project, require):
    require(installed_version("triton"), "Triton")
    space = {"BLOCK_M": 256, "BLOCK_N": 128, "num_warps": 8, "num_stages": 2, "PRE_LOAD_V": False}
    sweep = {"name": "a", "kind": "sweep", "kernel": "flash_attention", "target": "l40s", "space": space}
    project.configure(sweep)
    project.run()
    next(project.folder.glob("results/execute/*.json")).unlink()
    os.truncate(next(project.folder.glob("results/prune/*.json")), 100)
    project.run(status=1)
    assert "is damaged" in project.table("jobs")[0]["reason"]
    project.run()
    assert statuses(project) == {"a": "ok"}


def test_the_last_runs_page_is_gone_when_no_new_one_can_be_made(project):
    project.configure({"name": "a", "kind": "trace", "file": ROOT / "config/synthetic_trace.csv"})
    project.run()
    (project.folder / "blocks.py").write_text(  # A folder is in the way even of root.
        "import os\ndef build():\n    os.mkdir('reports/tables/jobs.csv')\n    raise ValueError"
    )
    project.configure({"name": "b", "kind": "module", "source": "blocks.py:build", "backend": "mlx"})
    assert "Finished results are kept" in project.run(status=1)
    assert not (project.reports / "report.html").exists()


def test_a_second_run_in_the_same_folder_is_refused(project, tiny):
    project.configure({**QUICK, "name": "a", "model": tiny("llama")})
    (project.folder / "results").mkdir()
    with (project.folder / "results/.lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        output = project.run(status=1)
    assert "another run is working" in output
    assert profiled(output) == []


def test_a_bad_config_fails_before_any_job_without_a_traceback(project):
    project.configure(
        {**QUICK, "name": "fine", "model": "m"}, {**QUICK, "name": "a", "model": "m", "backend": "trch"}
    )
    output = project.run(status=2)
    assert re.search(r"config.yaml, line \d+: experiments\[1\].backend: .* Did you mean 'torch'", output)
    assert "Traceback" not in output
    assert profiled(output) == []


def test_broken_yaml_fails_without_a_traceback(project):
    (project.folder / "config.yaml").write_text("experiments: [")
    output = project.run(status=1)  # Snakemake refuses it before kprof sees it.
    assert "not valid JSON or YAML" in output
    assert "Traceback" not in output
