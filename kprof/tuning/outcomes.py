"""Turns what workers found out about a config into its row."""

from kprof.hardware.gpus import ARCHITECTURES, Target
from kprof.records.stats import estimate
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import Attempt, Resources
from kprof.tuning.configs import ConfigRow, KernelConfig, config_label
from kprof.tuning.occupancy import occupancy, register_warps

NO_TRITON = "not pruned: the launch has no Triton in it"
NO_GPU = "there is no CUDA or ROCm GPU here: name one to prune for, such as `target: h100`"
UNKNOWN_TRITON = "kprof does not know this version of Triton"
_TENSOR_COLUMNS = 512  # What Triton allows on any GPU that has tensor memory.


def after_compiling(config: KernelConfig, attempt: Attempt, target: Target, limit: int | None) -> ConfigRow:
    row = ConfigRow(config=config, outcome="fits", evidence="modelled" if target.stand_in else "compiled")
    if attempt.status != "ok":
        # What does not run without a GPU may still run on one.
        gets_a_try = attempt.status == "unknown" and target.present
        row.outcome, row.reason = "fits" if gets_a_try else "failed", attempt.reason
        if attempt.status == "unknown":
            row.screened, row.evidence = False, None
        return row
    if not (kernels := attempt.kernels):
        return unpruned(config)
    largest = max(kernels, key=lambda kernel: kernel.shared_bytes)
    row.shared_bytes, row.options = largest.shared_bytes, largest.options
    row.autotuned = attempt.autotuned
    if all(kernel.registers is not None and kernel.spill_bytes is not None for kernel in kernels):
        row.registers = max(kernel.registers or 0 for kernel in kernels)
        row.spill_bytes = max(kernel.spill_bytes or 0 for kernel in kernels)
    if (row := row.under(limit)).outcome == "rejected":
        return row
    if refusal := next(filter(None, (_refusal(kernel, target) for kernel in kernels)), None):
        row.outcome, row.reason = "rejected", refusal
    elif len(known := [found for kernel in kernels if (found := occupancy(target, kernel))]) == len(kernels):
        worst = min(known, key=lambda found: found.share)
        row.occupancy, row.occupancy_limit = worst.share, ", ".join(worst.limits)
    return row


def unpruned(config: KernelConfig) -> ConfigRow:
    return ConfigRow(config=config, outcome="fits", reason=NO_TRITON, screened=False)


def after_running(row: ConfigRow, attempt: Attempt) -> ConfigRow:
    """In the interpreter, or on the device."""
    changes: dict[str, object] = {"outcome": attempt.status, "reason": attempt.reason}
    if attempt.status == "unknown":
        changes["outcome"] = row.outcome
    elif attempt.samples_ms:
        median_ms = estimate(attempt.samples_ms).median
        changes = {"outcome": "measured", "evidence": "measured", "median_ms": median_ms}
    elif attempt.status == "ok":
        changes["outcome"] = "verified"
        changes["reason"] = "not timed; checked in the interpreter" + (
            " as float32" if attempt.widened else ""
        )
    return row.model_copy(update=changes)


def disagreement(config: KernelConfig, early: Attempt, full: Attempt) -> str | None:
    ours, theirs = (
        [(kernel.shared_bytes, kernel.tensor_columns, kernel.warps) for kernel in attempt.kernels]
        for attempt in (early, full)
    )
    if full.status != "ok" or ours == theirs:
        return None
    return (
        f"for {config_label(config)}, stopping early gave {ours or early.reason} and a full compile {theirs} "
        "(shared bytes, tensor memory columns, warps)"
    )


def full_compile_warning(why: str) -> ResultWarning:
    message = f"every config was compiled in full, which is as exact but much slower: {why}"
    return ResultWarning(code="full_compile", message=message, next_step="Use Triton 3.6 to 3.9.")


def _refusal(kernel: Resources, target: Target) -> str | None:
    """The other grounds on which a launch is refused. Spilling is not one: such configs sometimes win."""
    sm = ARCHITECTURES.get(str(target.architecture))
    columns = sm.tensor_columns if sm else _TENSOR_COLUMNS
    if kernel.tensor_columns > columns:
        return f"tensor memory: requires {kernel.tensor_columns} columns, allowed {columns}"
    threads = kernel.warps * target.warp_size
    if threads > target.max_threads:
        return f"threads: requires {threads}, allowed {target.max_threads}"
    if sm and (warps := register_warps(kernel)) is not None and kernel.warps > warps:
        allowed = warps * target.warp_size
        return f"threads: requires {threads}, allowed {allowed} at {kernel.registers} registers each"
    return None
