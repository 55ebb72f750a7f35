"""Takes the winning config from the sweep that `tuned_by` names, and says where that may mislead."""

from collections.abc import Mapping, Sequence
from typing import Any

from kprof.kinds.kernel.run import run
from kprof.kinds.kernel.settings import KernelSettings
from kprof.kinds.kernel.worker_args import ProblemInfo
from kprof.kinds.sweep.facts import SweepFacts
from kprof.plan.task import Task
from kprof.records.machine import DeviceInfo
from kprof.records.result import Measurement, Result
from kprof.records.warning import ResultWarning
from kprof.tuning.configs import KernelConfig, config_label
from kprof.tuning.context import SweepContext, task_context
from kprof.tuning.pool import WorkerPool


def profile(task: Task[KernelSettings]) -> Measurement:
    return run_tuned(task_context(task), [Result.read(path) for path in task.upstream])


def run_tuned(context: SweepContext[KernelSettings], sweeps: Sequence[Result]) -> Measurement:
    def tuner(info: ProblemInfo, worker: WorkerPool) -> tuple[KernelConfig | None, list[ResultWarning]]:
        assert context.device
        config, warnings = winner(sweeps, context.device, info.full_shape)
        if config is None or worker.ask("allows", config):
            return config, warnings
        why = f"`valid` excludes the sweep's winner, {config_label(config)}, at this shape"
        return None, [_not_tuned(why, "Add this shape to the sweep.")]

    return run(context, tuner)


def winner(
    sweeps: Sequence[Result], device: DeviceInfo, shape: Mapping[str, Any]
) -> tuple[KernelConfig | None, list[ResultWarning]]:
    """Of the sweep's jobs for this kernel: one timed on this GPU if there is one, at the nearest shape."""
    timed = [
        (r.device, r.facts)
        for r in sweeps
        if r.device and isinstance(r.facts, SweepFacts) and r.facts.finalists()
    ]
    if not timed:
        return None, [_no_winner(sweeps)]
    gpu, facts = min(timed, key=lambda pair: (pair[0].name != device.name, pair[1].distance(shape)))
    warnings = []
    if gpu.name != device.name:
        message = f"the config from `tuned_by` won on {gpu.name}, and this job runs on {device.name}"
        next_step = "Give both experiments the same `device`."
        warnings.append(ResultWarning(code="tuned_elsewhere", message=message, next_step=next_step))
    if other := {key: value for key, value in facts.shape.items() if shape.get(key) != value}:
        ours = config_label({key: shape.get(key) for key in other})
        message = f"the config from `tuned_by` won at {config_label(other)}, and this job has {ours}"
        next_step = "Another may be faster here: add this shape to the sweep."
        warnings.append(ResultWarning(code="tuned_other_shape", message=message, next_step=next_step))
    return facts.finalists()[0].config, warnings


def _not_tuned(why: str, next_step: str) -> ResultWarning:
    return ResultWarning(code="not_tuned", message=f"the default config is used: {why}", next_step=next_step)


def _no_winner(sweeps: Sequence[Result]) -> ResultWarning:
    if not sweeps:
        return _not_tuned("the sweep under `tuned_by` has no job for this kernel", "Add the kernel to it.")
    none = "the sweep under `tuned_by` has no measured winner"
    ran = [result.facts for result in sweeps if isinstance(result.facts, SweepFacts)]
    if not ran:
        return _not_tuned(
            f"{none}, because it was skipped ({sweeps[0].reason})", "Remove that cause, or `tuned_by`."
        )
    if any(facts.target.present for facts in ran):
        return _not_tuned(
            f"{none}, because none of its configs ran and was right",
            "Fix the kernel, or widen the sweep's space.",
        )
    targets = ", ".join(dict.fromkeys(facts.target.name for facts in ran))
    return _not_tuned(f"{none}, because its target ({targets}) is not here", "Run both on that GPU.")
