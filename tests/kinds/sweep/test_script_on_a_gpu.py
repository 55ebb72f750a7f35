"""The stand-in against a real GPU, and a script tuned on it: `pytest -m gpu`."""

import json
import subprocess
import sys

import pytest

from kprof.kinds.sweep.script import execute_script, prune_script
from kprof.kinds.sweep.settings import SweepSettings
from kprof.tuning.context import SweepContext
from tests.project import ROOT
from tests.tuning.sweeps import KERNELS, screened_script

pytestmark = pytest.mark.gpu

# Runs a script for real, and prints the name and shared bytes of each kernel that Triton compiles for it.
REAL = """
import json, runpy, sys, triton
compiled = []
triton.knobs.compilation.listener = lambda src, metadata, **_: compiled.append([src.name, metadata["shared"]])
runpy.run_path(sys.argv[1], run_name="__main__")
print(json.dumps(compiled))
"""


@pytest.fixture
def device():
    from kprof.backends.torch import devices

    return next(each for each in devices() if each.architecture)


def test_the_stand_in_has_the_launches_and_bytes_of_the_real_gpu(device):
    script = ROOT / "benchmarks/scripts/tutorial_patterns.py"
    with subprocess.Popen([sys.executable, "-c", REAL, script], stdout=subprocess.PIPE, text=True) as real:
        facts = screened_script(script, device.architecture).facts
        theirs = json.loads(real.communicate()[0].splitlines()[-1])
    assert facts.unfit() == []
    assert [[row["launch"], row["shared_bytes"]] for row in facts.table()] == theirs


def test_the_stand_in_is_the_target_whichever_gpu_is_here():
    facts = screened_script("cuda_script.py", args=[repr(("NVIDIA L40S", (8, 9), 142, 101376))]).facts
    assert facts.unfit() == []
    assert all(launch.rows[0].config["WHAT"].endswith(": ok") for launch in facts.launches)


def test_the_real_gpu_gives_the_answers_that_the_stand_in_is_tested_for():
    # The kernel writes 1, so the script's checks pass. Its own figures for the GPU are not known here.
    code = "import runpy, sys, probes; real = probes.note\n"
    code += "probes.note = lambda what: print(what) or real(0)\n"
    code += "sys.argv = ['', '']; runpy.run_path('cuda_script.py')"
    done = subprocess.run([sys.executable, "-c", code], cwd=KERNELS, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert [line.split(":")[0] for line in done.stdout.splitlines() if ", not " in line] == ["properties"]


def test_a_scripts_launches_are_tuned(device):
    settings = SweepSettings.model_validate({"script": "autotuned.py"}, context={"folder": KERNELS})
    context = SweepContext(settings, 4, device)
    result = execute_script(context, prune_script(context))
    early, model, single = result.facts.launches
    assert [[row.outcome for row in launch.rows] for launch in (early, model, single)] == [
        ["measured"] * 4,
        ["measured"] * 3,
        ["fits"],
    ]
    # A new `y` may hold the last launch's sum, and then no config is seen to write.
    assert {warning.code for warning in result.warnings} <= {"unchecked_winners"}
    for winner, launch in zip(result.facts.winners, (early, model), strict=True):
        assert launch.finalists()[0].config.items() <= winner.config.items()
        assert 0 < launch.finalists()[0].final_ms < 1
