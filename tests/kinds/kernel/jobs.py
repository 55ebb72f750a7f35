"""Runs `kind: kernel` from a test, without Snakemake."""

from pathlib import Path

from kprof.backends import cpu
from kprof.hardware.gpus import TARGETS
from kprof.kinds.kernel.run import run
from kprof.kinds.kernel.settings import KernelSettings
from kprof.kinds.kernel.tuned import run_tuned
from kprof.kinds.sweep.facts import SweepFacts
from kprof.tuning.configs import ConfigRow
from kprof.tuning.context import SweepContext
from tests.records.samples import llm_result
from tests.tuning.stand_in import H100

KERNELS = Path(__file__).with_name("kernels")


def settings(kernel, **values):
    return KernelSettings.model_validate({"kernel": kernel, **values}, context={"folder": KERNELS})


def compared(kernel, device=None, opener=SweepContext.opener, sweeps=(), **values):
    chosen = settings(kernel, **{"samples": 6, "warmup": 0, "exclude": "torch_compile", **values})
    context = SweepContext(chosen, 1, device or cpu.info(), opener=opener)
    return run_tuned(context, sweeps) if chosen.tuned else run(context)


def outcomes(result):
    return {each.name: each.outcome for each in result.facts.implementations}


def reasons(result):
    return {each.name: each.reason for each in result.facts.implementations}


def swept_result(winner, shape, device=H100):
    """A sweep that timed one config. With no `winner`, one whose target was not there."""
    row = ConfigRow(config=winner or {}, outcome="measured" if winner else "fits", final_ms=winner and 1.0)
    target = TARGETS["h100"].model_copy(update={"present": bool(winner)})
    sizes = {"shape": shape, "space": {}, "valid_configs": 1, "default": {}}
    facts = SweepFacts(kernel="k", target=target, screening="early", rows=[row], **sizes)
    return llm_result().model_copy(update={"kind": "sweep", "device": device, "facts": facts})
