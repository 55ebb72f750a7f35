"""The compiled IR of a built-in kernel's launch. For a worker: it fakes a GPU for the rest of its process."""

import re

import triton

from kprof.hardware.gpus import TARGETS
from kprof.tuning.dry_run import DryRun
from kprof.tuning.fake_gpu import fake_gpu
from kprof.tuning.problem import Problem, ProblemSpec
from tests.kernels.interpreted import builtin
from tests.tuning.sweeps import settings


def loops(name, architecture, config):
    """The TritonGPU IR of each loop's body, in order."""
    fake_gpu(TARGETS[architecture])
    dry_run = DryRun(Problem(ProblemSpec(settings(name))), lambda unit: True)
    dry_run.run(builtin(name).default_config | config)
    (unit,) = (launch.unit for launch in dry_run.launches)
    text = triton.compile(unit.source, target=unit.target, options=unit.options).asm["ttgir"]
    return [body for _, body in re.findall(r"^( +)[^\n]*scf\.for [^\n]*\n(.*?)^\1}", text, re.M | re.S)]
