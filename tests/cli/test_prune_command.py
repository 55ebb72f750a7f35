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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fused_mo", "--target", "h100"], "KERNEL: 'fused_mo' is not a kernel. Did you mean 'fused_moe'?"),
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
