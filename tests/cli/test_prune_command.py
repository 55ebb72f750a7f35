import json
import subprocess
import sys

import pytest

from tests.project import ROOT

SPACE = ["--space", "BLOCK_M=16", "--space", "num_warps=8", "--space", "BLOCK_M=128,16"]


def kprof(*arguments):
    command = [sys.executable, "-c", "from kprof.cli import main; main()", "prune", *arguments]
    return subprocess.run(command, cwd=ROOT, text=True, capture_output=True)


def test_json_is_a_list_of_sweeps_rows():
    pytest.importorskip("triton")
    options = ["--target", "rtx3090", "--shared-limit", "32k", "--shape", "head_size=128", "--json"]
    done = kprof("prefix_prefill", *options, *SPACE, "--space", "BLOCK_N=64", "--space", "num_stages=1")
    small, large = json.loads(done.stdout)
    assert done.returncode == 0
    assert (small["target"], small["shared_limit"], small["outcome"]) == ("rtx3090", 32768, "fits")
    assert json.loads(large["config"]) == {"BLOCK_M": 128, "BLOCK_N": 64, "num_warps": 8, "num_stages": 1}
    assert large["reason"] == f"shared memory: requires {large['shared_bytes']} bytes, allowed 32768"


def test_a_config_that_was_not_screened_is_not_counted_as_fitting():
    pytest.importorskip("triton")
    done = kprof("tests/tuning/kernels/vendor.py:matmul", "--target", "h100")
    assert "0 of 2 configs fit, 0 rejected, 0 failed, 2 unknown" in done.stdout


def test_one_targets_failure_hides_no_other_and_can_fail_the_command():
    pytest.importorskip("triton")
    targets = ["--target", "a100", "--target", "l40s"]
    done = kprof("tests/tuning/kernels/literal.py:float8", *targets, "--json", "--fail-if-unfit")
    outcomes = [(row["target"], row["outcome"]) for row in json.loads(done.stdout)]
    assert (done.returncode, outcomes) == (1, [("a100", "failed"), ("l40s", "fits")])
    assert "kprof: a100: " in done.stderr


def test_a_script_gets_its_arguments_on_an_architecture_given_its_limit(tmp_path):
    pytest.importorskip("triton")
    code = "import sys\nfrom tests.tuning.kernels.probes import note\nprint('noise', note(sys.argv[1]))"
    (script := tmp_path / "script.py").write_text(code)
    target = ["--target", "gfx1101", "--shared-limit", "64k"]
    done = kprof("--script", script, *target, "--fail-if-unfit", "--", "--json")
    assert done.returncode == 0, done.stderr
    row = "noted tests/tuning/kernels/probes.py:9 0 65536 fits WHAT=--json num_warps=4 num_stages=2"
    assert done.stdout.splitlines()[1].split() == row.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fused_mo", "--target", "h100"], "KERNEL: 'fused_mo' is not a kernel. Did you mean 'fused_moe'?"),
        (["--script", "none.py", "--target", "h100"], "--script: there is no file none.py"),
        (["fused_moe", "--target", "sm_110"], "--target: kprof does not know the limits of sm_110"),
        (["fused_moe", "--target", "h10"], "--target: 'h10' is not a target"),
        (["fused_moe", "--target", "h100", "--shape", "tokens"], "--shape: expected KEY=VALUE"),
        (
            ["fused_moe", "--target", "h100", "--shape", "tokens=1", "--shape", "tokens=2"],
            "--shape: 'tokens' is given twice",
        ),
        (
            ["fused_moe", "--target", "h100", "--shared-limit", "-1"],
            "--shared-limit: should be greater than 0",
        ),
    ],
)
def test_bad_input_exits_with_2(arguments, message):
    done = kprof(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"kprof: {message}")
