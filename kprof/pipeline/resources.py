"""What each job asks a cluster's scheduler for."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kprof.pipeline.graph import Graph
from kprof.plan.machines import ANY_GPU, CPUS, Machine
from kprof.plan.settings import TIMED_PHASES, Settings, Timed
from kprof.plan.task import Task

_NAMES = (
    *("slurm_partition", "slurm_account", "qos", "constraint", "gres", "slurm_extra"),
    *("cpus_per_task", "mem_mb", "runtime"),
)
_BASE_MB = 4000  # Python, a framework and a device's runtime.
_PROBE_MB = 8000  # Its buffers are several times the last-level cache.
_WEIGHT_COPIES = 3.5  # Seen while loading a 16-bit checkpoint as float32.
_NODE_SHARE = 0.9  # A scheduler keeps some of a node's memory back, and refuses a job that asks for it.


@dataclass(frozen=True)
class Need:
    memory_mb: float
    minutes: float
    guessed: bool = False  # No checkpoint says how large the model is.


def resources(graph: Graph) -> dict[str, Callable[[Any, int], object]]:
    """For the `resources:` of a rule that may be submitted. Off a cluster there are none."""

    def one(name: str) -> Callable[[Any, int], object]:
        return lambda wildcards, attempt: _of_job(graph, wildcards, attempt).get(name)

    return {name: one(name) for name in _NAMES} if graph.cluster else {}


def estimate(task: Task[Settings], workers: int) -> Need:
    weights_mb = sum(sum(manifest.files.values()) for manifest in task.manifests) / 1e6
    if task.variant:
        sides = [estimate(side, workers) for side in (task.variant.base, task.variant.own)]
        minutes = sum(side.minutes for side in sides) + (task.variant.check.variant_seconds or 0) / 60
        return Need(sum(side.memory_mb for side in sides), minutes, any(side.guessed for side in sides))
    if stated := task.settings.resource_estimate(workers, task.timed):
        return Need(_BASE_MB + stated[0], stated[1])
    timed = task.settings if isinstance(task.settings, Timed) else Timed()
    once = 5 + weights_mb / 1000 + TIMED_PHASES * (timed.max_seconds or 10) / 60
    sized = any(source.model and not source.config_only for source in task.settings.sources())
    return Need(_BASE_MB + _WEIGHT_COPIES * weights_mb, 5 + once * timed.repeats, guessed=not sized)


def request(
    machine: Machine, timed: bool, need: Need, attempt: int, node_mb: float = math.inf
) -> dict[str, object]:
    """Memory and time double with each attempt."""
    # Nobody else can use the memory of a node that is taken whole.
    least_mb = node_mb / 2 if need.guessed and timed and machine.exclusive else 0
    memory_mb = (machine.memory_gb or 0) * 1000 or max(need.memory_mb, least_mb)
    asked: dict[str, object] = {
        "slurm_account": machine.account,
        "qos": machine.qos,
        "mem_mb": int(min(memory_mb * 2 ** (attempt - 1), _NODE_SHARE * node_mb)),
        "runtime": math.ceil((machine.minutes or need.minutes) * 2 ** (attempt - 1)),
    }
    if not timed:
        return asked | {"slurm_partition": machine.cpu_partition, "cpus_per_task": machine.cpus or CPUS}
    gpu = machine.gpu and ("gpu:1" if machine.gpu == ANY_GPU else f"gpu:{machine.gpu}:1")
    return asked | {
        "slurm_partition": machine.partition,
        "constraint": machine.constraint,
        "gres": gpu,
        "slurm_extra": "--exclusive" if machine.exclusive else None,
        "cpus_per_task": machine.thread_limit or -1,  # The Slurm plugin then names none, and gets them all.
    }


def _of_job(graph: Graph, wildcards: Any, attempt: int) -> dict[str, object]:
    if wildcards.get("backend"):
        return request(
            graph.probes[graph.probe_output(wildcards)][1].machine, True, Need(_PROBE_MB, 10), attempt
        )
    job, task = graph.task(wildcards.key)
    site, node = graph.site(job), graph.node(job)
    need = estimate(task, task.threads if task.timed else site.helper_threads)
    node_mb = node.host.memory_bytes / 2**20 if node and task.timed else math.inf
    return request(site.machine, task.timed, need, attempt, node_mb)
