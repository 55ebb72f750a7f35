"""What a variant of `kind: kernel` is compared by: each implementation that the base timed."""

import contextlib
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kprof.errors import KprofError
from kprof.kinds.kernel.device_worker import DeviceWorker
from kprof.kinds.kernel.facts import LAUNCH, TRITON
from kprof.kinds.kernel.settings import KernelSettings
from kprof.kinds.kernel.tuned import winner
from kprof.kinds.kernel.worker_args import WorkerArgs
from kprof.measure.steps import ArrayOutputs, Step, Steps, tolerance_of
from kprof.plan.task import Task
from kprof.records.result import Result
from kprof.records.verdict import Verdict
from kprof.records.warning import ResultWarning
from kprof.tuning.context import task_context
from kprof.tuning.correctness import tensors_in
from kprof.tuning.problem import ProblemSpec, summary
from kprof.tuning.timing import cases_and_timer

_SAMPLED_VALUES = 16  # Of each input, to tell whether two sides were given the same.
_REMARK = "each implementation matches its own reference, and the error is that between the two references"
_UNTIMED_LAUNCH = ResultWarning(
    "launch_not_compared",
    "the base did not time the kernel's own launch, so a change to it is not seen",
    "Run it on a GPU, with no `exclude` of the launch.",
)


@contextlib.contextmanager
def steps(task: Task[KernelSettings], phases: Sequence[str]) -> Iterator[Steps]:
    assert task.device
    os.environ["TRITON_INTERPRET"] = "0"  # The interpreter's time is not a kernel's.
    context, cold = task_context(task), task.settings.cache == "cold"
    spec = ProblemSpec(task.settings, context.model.sizes if context.model else None)
    args = WorkerArgs(context.opener, task.device, task.threads, cold, Path(os.devnull))
    yield _Implementations(spec, args).steps(task, phases)


class _Implementations(DeviceWorker):
    def steps(self, task: Task[KernelSettings], phases: Sequence[str]) -> Steps:
        info, args = self.info(), self._args
        config, warnings = info.default, list[ResultWarning]()
        if task.settings.tuned:
            sweeps = [Result.read(path) for path in task.upstream]
            tuned, warnings = winner(sweeps, args.device, info.full_shape)
            if tuned is not None and not self.allows(tuned):
                raise KprofError("`valid` excludes the sweep's winner at this shape: add the shape to it")
            config = config if tuned is None else tuned
        excluded, launches = set(task.settings.exclude), {TRITON, LAUNCH}
        offered = {*info.descriptions, *(() if excluded & launches else launches)} - excluded
        untimed: dict[str, tuple[Verdict, str]] = {}
        for name in (name for name in phases if name in offered):
            try:
                attempt = self.check(name, config)
            except Exception as error:
                traceback.print_exc()
                untimed[name] = "failed", f"it raised {summary(error)}"
                continue
            if attempt.status != "ok":
                untimed[name] = "wrong" if attempt.status == "wrong" else "missing", str(attempt.reason)
        timed = {}
        for name, checked in self._right.items():
            (case,), timer = cases_and_timer(self._device, {name: checked}, args.by_events, args.cold)
            timed[name] = Step(case, timer)
        not_run = {}
        if not launches & set(phases):
            warnings.append(_UNTIMED_LAUNCH)
            files = [manifest.version for manifest in task.manifests]
            code = task.settings.kernel, files, task.settings.env, config
            not_run = {"the kernel's own launch": code} if launches & offered else {}
        return Steps(timed, lambda: self._outputs(info.dtype, not_run), untimed, warnings)

    def _outputs(self, dtype: str | None, not_run: Mapping[str, object]) -> ArrayOutputs:
        inputs = [
            (tuple(tensor.shape), _on_host(tensor.flatten()[:_SAMPLED_VALUES]).tobytes())
            for tensor in tensors_in(self._checker.arguments)
        ]
        expected = {"reference": [_on_host(tensor) for tensor in self._checker.expected()]}
        return ArrayOutputs(
            expected, inputs, tolerance_of([dtype]), verified=True, not_run=not_run, remark=_REMARK
        )


def _on_host(tensor: torch.Tensor) -> Any:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).resolve_conj().numpy()
