"""Checks and times the implementations. They run in a worker, so one that crashes costs only its own row."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from kprof.errors import KprofError
from kprof.hardware.gpus import Target, is_device
from kprof.kernels.registry import check_keys
from kprof.kinds.kernel.facts import LAUNCH, TRITON, Implementation, ImplementationOutcome, KernelFacts
from kprof.kinds.kernel.launch_check import LaunchCheck, check_off_device
from kprof.kinds.kernel.settings import DEVICE_WORKER, KernelSettings
from kprof.kinds.kernel.worker_args import ProblemInfo, WorkerArgs
from kprof.measure.sampler import DEFAULT_SECONDS
from kprof.plan.task import Task
from kprof.records.result import Measurement
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import Attempt
from kprof.tuning.configs import KernelConfig
from kprof.tuning.context import SweepContext, task_context
from kprof.tuning.pool import CALL_ERRORS, WorkerPool
from kprof.tuning.settings import no_triton

# Gives a config to run in place of the default, if it has one, and its warnings.
Tuner = Callable[[ProblemInfo, WorkerPool], tuple[KernelConfig | None, list[ResultWarning]]]
_OUTCOMES: dict[str, ImplementationOutcome] = {
    "ok": "measured",
    "unknown": "not_run",
    "wrong": "wrong",
    "failed": "failed",
}


def profile(task: Task[KernelSettings]) -> Measurement:
    # With no journal: one config is compiled, and a stored failure would outlive its fix.
    return run(task_context(task))


def run(context: SweepContext[KernelSettings], tuner: Tuner | None = None) -> Measurement:
    assert context.device
    with tempfile.NamedTemporaryFile() as marker:
        cold = context.settings.cache == "cold"
        args = WorkerArgs(context.opener, context.device, context.threads, cold, Path(marker.name))
        with context.pool(DEVICE_WORKER, args) as worker:
            found = _KernelJob(context, args, worker, tuner).run()
    assert isinstance(found.facts, KernelFacts)
    found.warnings += context.model_warnings(found.facts.full_shape)
    return found


class _KernelJob:
    def __init__(
        self, context: SweepContext[KernelSettings], args: WorkerArgs, worker: WorkerPool, tuner: Tuner | None
    ) -> None:
        self._context, self._settings, self._args, self._worker = context, context.settings, args, worker
        self._info: ProblemInfo = worker.ask("info")
        tuned, self._warnings = tuner(self._info, worker) if tuner else (None, [])
        self._config, self._tuned = self._info.default if tuned is None else tuned, tuned is not None
        self._found: dict[str, Implementation] = {}

    def run(self) -> Measurement:
        settings, info = self._settings, self._info
        try:
            check_keys(
                settings.exclude, [*info.descriptions, TRITON, LAUNCH], "implementation", settings.kernel
            )
        except ValueError as error:
            if settings.user_object():
                raise KprofError(f"`exclude`: {error}") from None
        target = self._target()
        # Triton's workers run beside the checks, and have ended before anything is timed.
        with ThreadPoolExecutor(1) as background:
            checking = background.submit(self._check_launch, target)
            for name in info.descriptions:
                self._check(name)
        launch = checking.result()
        if launch and launch.outcome:
            self._found[TRITON] = Implementation(name=TRITON, outcome=launch.outcome, reason=launch.reason)
        elif launch:
            self._check(launch.name)
        timings = self._time()
        self._refuse_if_nothing_ran()
        facts = KernelFacts(
            kernel=settings.kernel,
            **{name: getattr(info, name) for name in ("shape", "full_shape", "check_shape", "bytes_from")},
            cache=settings.cache,
            clock="events" if self._args.by_events else "host",
            config=self._config,
            tuned=self._tuned,
            target=target,
            compiled=launch.compiled if launch else None,
            implementations=list(self._found.values()),
        )
        warnings = [*self._warnings, *_dtype_warnings(settings, info)]
        return Measurement(dtype=info.dtype, timings=timings, warnings=warnings, facts=facts)

    def _target(self) -> Target | None:
        """The GPU that is timed, if Triton has a backend for it, and otherwise the one named."""
        named, device = self._settings.named_target(), self._args.device
        if not self._args.by_events or self._info.lacks_triton:
            return named
        if named and is_device(named, device):
            return named.model_copy(update={"present": True})
        if named:
            message = f"every figure is for {device.name}, the GPU in this machine, and not for {named.name}"
            warning = ResultWarning(code="other_target", message=message, next_step="Remove `target`.")
            self._warnings.insert(0, warning)
        return replace(self._context, settings=self._settings.model_copy(update={"target": None})).target()

    def _check_launch(self, target: Target | None) -> LaunchCheck | None:
        if {TRITON, LAUNCH} & set(self._settings.exclude):
            return None
        if self._info.lacks_triton:
            return LaunchCheck("not_run", no_triton())
        return check_off_device(self._context, self._config, target)

    def _check(self, name: str) -> None:
        if name in self._settings.exclude:
            return
        print(f"Checking {name}")
        try:
            self._record(name, self._worker.ask("check", name, self._config))
        except CALL_ERRORS as error:
            self._record(name, self._worker.failure("it", error))

    def _time(self) -> list[Timing]:
        settings = self._settings
        rounds = (settings.samples or 0) + (settings.warmup or 0)
        while names := [name for name, each in self._found.items() if each.outcome == "measured"]:
            # Each may have to be checked again. A fixed count of rounds has no limit but that of each step.
            extra_s = settings.timeout_seconds * (len(names) + rounds)
            extra_s += 2 * (settings.max_seconds or DEFAULT_SECONDS)
            print(f"Timing {', '.join(names)}")
            self._args.marker.write_bytes(b"")
            try:
                answer = self._worker.ask("time", names, self._config, extra_s=extra_s)
            except CALL_ERRORS as error:
                if self._args.last_to_run() not in names:
                    raise
                answer = self._worker.failure("it", error)
            if not isinstance(answer, Attempt):
                counts = {"flops": self._info.flops, "bytes": self._info.bytes}
                return [timing.model_copy(update=counts) for timing in answer]
            answer.reason = f"it was right at first, but then: {answer.reason}"
            self._record(self._args.last_to_run(), answer)
        return []

    def _record(self, name: str, attempt: Attempt) -> None:
        outcome, form = _OUTCOMES[attempt.status], self._info.descriptions.get(name)
        self._found[name] = Implementation(name=name, outcome=outcome, reason=attempt.reason, form=form)

    def _refuse_if_nothing_ran(self) -> None:
        """The cause is then probably elsewhere, and a job that looked finished would not be tried again."""
        if not self._found:
            raise KprofError("`exclude` leaves no implementation to compare")
        failed = [each for each in self._found.values() if each.outcome == "failed"]
        if failed and all(each.outcome in ("failed", "not_run") for each in self._found.values()):
            raise KprofError(f"no implementation ran. {failed[0].name}: {failed[0].reason}")


def _dtype_warnings(settings: KernelSettings, info: ProblemInfo) -> list[ResultWarning]:
    warnings = []
    if info.inexact:
        message = (
            f"answers were checked in the inputs' own dtype: in float64, `reference` raised {info.inexact}"
        )
        warnings.append(
            ResultWarning(code="not_float64", message=message, next_step="Let it follow its inputs' dtype.")
        )
    if "dtype" in settings.shape_changes() and info.shape["dtype"] != info.full_shape["dtype"]:
        message = f"a CPU is timed in float32, so {info.full_shape['dtype']} applies to Triton alone"
        warnings.append(ResultWarning(code="float32", message=message, next_step="Time that dtype on a GPU."))
    return warnings
