"""What can be known of a kernel's own launch without timing it: its resources, and its interpreted answer."""

from dataclasses import dataclass

from kprof.errors import KprofError
from kprof.hardware.gpus import Target
from kprof.kernels.registry import KERNELS
from kprof.kinds.kernel.facts import LAUNCH, TRITON, ImplementationOutcome
from kprof.kinds.kernel.settings import FLOAT64_CHECKER, KernelSettings
from kprof.tuning.configs import ConfigRow, KernelConfig
from kprof.tuning.context import ANY_TARGET, SweepContext
from kprof.tuning.outcomes import after_compiling
from kprof.tuning.pinning import HAS_TRITON


@dataclass(frozen=True)
class LaunchCheck:
    outcome: ImplementationOutcome | None = None  # None if it goes on to run on the device.
    reason: str | None = None
    compiled: ConfigRow | None = None
    name: str = TRITON


def check_off_device(
    context: SweepContext[KernelSettings], config: KernelConfig, target: Target | None
) -> LaunchCheck:
    try:
        return _check(context, config, target)
    except KprofError as error:
        # It has failed only on a fake GPU, so a real one is still worth a try.
        return LaunchCheck() if target and target.present else LaunchCheck("failed", str(error))


def _check(context: SweepContext[KernelSettings], config: KernelConfig, target: Target | None) -> LaunchCheck:
    gpu, built_in = target or ANY_TARGET, context.settings.kernel in KERNELS
    with context.compilers(gpu, 1) as compiler, context.interpreter(gpu, FLOAT64_CHECKER) as interpreter:
        if not HAS_TRITON or not (built_in or compiler.ask("launches_triton", config)):
            return LaunchCheck(name=LAUNCH)
        interpreting = None if gpu.present else interpreter.submit("interpret", config)
        row = (
            after_compiling(config, compiler.attempt("compile", config), gpu, gpu.shared_bytes)
            if target
            else None
        )
        attempt = interpreting.result() if interpreting else None
    if attempt is None:
        return (
            LaunchCheck("rejected", row.reason, row)
            if row and row.outcome == "rejected"
            else LaunchCheck(compiled=row)
        )
    if attempt.status == "wrong":
        return LaunchCheck("wrong", f"in the interpreter, {attempt.reason}", row)
    if row and (row.outcome == "rejected" or row.outcome == "failed"):
        return LaunchCheck(row.outcome, f"on {gpu.name}, {row.reason}", row)
    if attempt.status == "ok":
        reason = "not timed without a GPU; right in the interpreter" + " as float32" * attempt.widened
        return LaunchCheck("verified", reason, row)
    if attempt.status == "unknown":
        return LaunchCheck("not_run", f"not timed without a GPU, and {attempt.reason}", row)
    return LaunchCheck("failed", attempt.reason, row)
