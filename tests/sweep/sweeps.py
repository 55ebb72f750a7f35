"""Runs a sweep's stages from a test, without Snakemake."""

from pathlib import Path

import psutil

from kprof.plan.kinds.sweep import SweepSettings
from kprof.sweep.execute import execute
from kprof.sweep.problem import Request
from kprof.sweep.prune import prune
from kprof.sweep.workshop import Workshop

KERNELS = Path(__file__).with_name("kernels")


def settings(kernel, **values):
    return SweepSettings.model_validate({"kernel": kernel, **values}, context={"folder": KERNELS})


def workshop(kernel, device=None, folder=None, opener=Workshop.opener, **values):
    return Workshop(Request(settings(kernel, **values)), 2, device, folder, opener=opener)


def pruned(kernel, **values):
    return prune(workshop(kernel, **values))


def swept(kernel, **values):
    shop = workshop(kernel, **values)
    return execute(shop, prune(shop))


def by(name, rows):
    return {row.config[name]: row for row in rows}


def memory_in_use(served):
    """For `Crew.ask`: the worker's resident bytes."""
    return psutil.Process().memory_info().rss
