"""Runs a sweep's tasks from a test, without Snakemake."""

from pathlib import Path

from kprof.kinds.sweep.execute import execute
from kprof.kinds.sweep.prune import prune
from kprof.kinds.sweep.script import prune_script
from kprof.kinds.sweep.settings import SweepSettings
from kprof.tuning.context import SweepContext

KERNELS = Path(__file__).with_name("kernels")


def settings(kernel, **values):
    return SweepSettings.model_validate({"kernel": kernel, **values}, context={"folder": KERNELS})


def sweep_context(kernel, device=None, folder=None, opener=SweepContext.opener, **values):
    return SweepContext(settings(kernel, **values), 2, device, folder, opener=opener)


def pruned(kernel, **values):
    return prune(sweep_context(kernel, **values))


def swept(kernel, **values):
    context = sweep_context(kernel, **values)
    return execute(context, prune(context))


def screened_script(script, target="l40s", **values):
    chosen = {"script": str(script), "target": target, **values}
    return prune_script(SweepContext(SweepSettings.model_validate(chosen, context={"folder": KERNELS}), 2))


def by(name, rows):
    return {row.config[name]: row for row in rows}
