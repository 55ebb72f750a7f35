"""`kprof init`, `run` and `doctor`, in a folder that is no checkout."""

import json
import os
import signal
import subprocess
import sys

import jsonschema
import psutil
import pytest
import yaml

from kprof.plan.config import load_config
from tests.project import ROOT, SWEEP, kprof, profiled, started

QUICK = {"kind": "llm", "backend": "mlx", "context": 2, "samples": 1, "warmup": 0, "breakdown": []}


def test_init_writes_a_valid_config_and_overwrites_none(tmp_path):
    assert "kprof init" in kprof(tmp_path, "run", status=2)
    kprof(tmp_path, "init")
    assert load_config(tmp_path / "kprof.yaml").jobs
    (tmp_path / "kprof.yaml").write_text("experiments:\n- name: [")
    assert "left as it is" in kprof(tmp_path, "init", status=2)
    assert "kprof.yaml, line 2" in kprof(tmp_path, "run", status=2)


def test_the_schema_takes_every_example_and_refuses_a_typo(tmp_path):
    kprof(tmp_path, "init")
    schema = jsonschema.Draft7Validator(json.loads((tmp_path / "kprof.schema.json").read_text()))
    schema.check_schema(schema.schema)
    for path in (tmp_path / "kprof.yaml", *ROOT.glob("config/**/*.yaml")):
        schema.validate(yaml.safe_load(path.read_text()))
    llm = {"name": "a", "kind": "llm", "model": "m"}
    assert schema.is_valid(
        {"experiments": [llm | {"context": ["4k", 8], "dtype": "FP16", "breakdown": "decode"}]}
    )
    for typo in ({"contxt": 8}, {"kind": "lm"}, {"context": "many"}):
        assert not schema.is_valid({"experiments": [llm | typo]})


def test_doctor_names_what_works_and_the_fix_for_what_does_not(tmp_path):
    (tmp_path / "mlx.py").write_text("import os; os.abort()")
    lines = kprof(tmp_path, "doctor", PYTHONPATH=f"{tmp_path}:{ROOT}").splitlines()
    by_name = {line.split()[1]: line for line in lines[3:]}
    assert by_name["torch"].startswith("ok")
    assert by_name["mlx"].startswith("missing")
    assert "reinstall it" in by_name["mlx"]


def test_help_imports_nothing_heavy():
    script = "import sys, kprof.cli; sys.exit(bool({'pydantic', 'numpy', 'snakemake'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Triton runs only on Linux")
def test_remeasure_takes_fresh_samples_and_neither_fetches_nor_prunes(new_project, tiny):
    project = new_project('it\'s a "folder" $HOME')
    project.configure({**QUICK, "name": "a", "model": tiny("llama")}, SWEEP)
    output = kprof(project.folder, "run")
    assert f"Report: {project.reports / 'report.html'}" in output
    assert "a[backend=mlx,context=2]: Decode makes" in output
    before = project.table("timings")
    output = kprof(project.folder, "run", "config.yaml", "--remeasure", "--verbose", "--", "--cores", "2")
    assert (profiled(output), len(started(output, "Executing"))) == (["a"], 1)
    assert [started(output, verb) for verb in ("Fetching", "Probing", "Pruning")] == [[], [], []]
    assert project.table("timings")[0]["median_ms"] != before[0]["median_ms"]
    assert project.result("a[backend=mlx,context=2]")["command"].startswith(
        "kprof run config.yaml --remeasure"
    )


def test_a_token_reaches_no_log_result_or_page(project):
    token = "a-private-value-123"
    (project.folder / "leaky.py").write_text(
        "import os\ndef build():\n    print('sent', os.environ['HF_TOKEN'])\n"
        "    raise RuntimeError('refused ' + os.environ['HF_TOKEN'])"
    )
    project.configure({"name": "leaky", "kind": "module", "source": "leaky.py:build", "backend": "mlx"})
    output = kprof(project.folder, "run", status=1, HF_TOKEN=token)
    assert "sent [redacted]" in project.page()
    assert "refused [redacted]" in project.page()
    assert token not in output
    files = filter(os.path.isfile, project.folder.rglob("*"))
    assert [path for path in files if token.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("whole_group", [True, False], ids=["from a terminal", "to Snakemake alone"])
def test_an_interrupt_keeps_finished_results_and_leaves_no_process(project, tiny, whole_group):
    done = {**QUICK, "name": "done", "model": tiny("llama")}
    project.configure(done)
    project.run()
    project.configure(done, {**done, "name": "endless", "samples": 10**9})
    with project.start(start_new_session=True) as run:
        next(line for line in run.stdout if "Loading" in line)
        children = psutil.Process(run.pid).children(recursive=True)
        (os.killpg if whole_group else os.kill)(run.pid, signal.SIGINT)
        output, _ = run.communicate(timeout=120)
    assert output.endswith("kprof: interrupted. Finished results are kept\n")
    assert children
    assert run.returncode != 0
    assert psutil.wait_procs(children, timeout=10)[1] == []
    project.configure(done)
    assert profiled(project.run()) == []


def test_a_result_that_does_not_fit_on_the_disk_costs_no_other(project, tiny):
    (project.folder / "full.py").write_text(
        "import os, resource, mlx.core as mx, mlx.nn as nn\ndef build():\n"
        "    if 'FULL' in os.environ:\n        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))\n"
        "    return nn.Linear(4, 4), mx.ones((1, 4))"
    )
    project.configure(
        {**QUICK, "name": "first", "model": tiny("llama")},
        {"name": "second", "kind": "module", "source": "full.py:build", "samples": 1, "replays": 1},
    )
    project.run(status=1, env={"FULL": "1"})
    first, second = project.table("jobs")
    assert (first["status"], second["status"]) == ("ok", "failed")
    assert "could not be written: File too large" in second["reason"]
    assert list(project.folder.rglob("*.partial")) == []
    assert profiled(project.run()) == ["second"]
