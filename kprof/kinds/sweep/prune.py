"""Finds the configs that cannot run on a target, from the compiler's own figures."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from kprof.errors import KprofError, Skip
from kprof.hardware.gpus import Target
from kprof.kernels.registry import KERNELS
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.limits import shared_limits
from kprof.kinds.sweep.progress import Progress
from kprof.kinds.sweep.settings import SweepSettings
from kprof.plan.folders import JOURNALS
from kprof.plan.task import Task
from kprof.records.result import Measurement
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import Attempt, WorkerStep
from kprof.tuning.configs import ConfigRow, KernelConfig, config_key
from kprof.tuning.context import ANY_TARGET, SweepContext, task_context
from kprof.tuning.outcomes import (
    NO_GPU,
    UNKNOWN_TRITON,
    after_compiling,
    disagreement,
    full_compile_warning,
    unpruned,
)
from kprof.tuning.pinning import fixed_grid_warnings
from kprof.tuning.pool import WorkerPool
from kprof.tuning.problem import SpaceInfo

_CONFIGS_PER_WORKER = 16  # Starting one takes longer than screening fewer.
_PROBES = 3


def run(task: Task[SweepSettings]) -> Measurement:
    """The first task. It is apart from the second, so that an edit to that one prunes nothing again."""
    return prune(task_context(task, task.output.parent.parent / JOURNALS), compile_ahead=task.scheduled)


def prune(
    context: SweepContext[SweepSettings],
    on_device: bool = False,
    compile_ahead: bool = False,
    keep_failures: bool = False,
) -> Measurement:
    """Opens no device unless `on_device`: the job's GPU may be in another node, and this one's be another.

    `compile_ahead` puts the configs that will be timed into Triton's cache, so that no GPU waits for them.
    Unless `keep_failures`, it raises if every config fails.
    """
    if context.must_ask_the_device() and not on_device:
        return Measurement()  # `execute` prunes instead.
    target = context.target()
    compiled_for = target or ANY_TARGET
    if not on_device:
        compiled_for = compiled_for.model_copy(update={"present": False})
    with context.compilers(compiled_for, context.threads) as pool:
        if target and not context.settings.budget and (size := context.settings.builtin_space_size()):
            # The other workers need not wait for the first to describe the space.
            pool.warm(size // _CONFIGS_PER_WORKER - 1)
        described: SpaceInfo = pool.ask("describe")
        target = target or _plain_device(context, pool, described)
        limits, warnings = shared_limits(context.settings.shared_limit, target)
        configs = _to_screen(described, context, target)
        searching = target.present and len(described.configs) > (context.settings.budget or math.inf)
        screening: Literal["early", "full", "none"] = "none"
        rows = [unpruned(config) for config in configs]
        if target.architecture:
            screener = Screener(pool, target, limits[-1], early=pool.ask("stops_early"))
            pool.watch("screen" if screener.early else "compile", configs, described.default)
            # A search screens what it proposes. One config now shows whether screening can be trusted.
            rows = screener.rows(configs, only_first=searching)
            attempts = list(screener.attempts.values())
            warnings += screener.warnings + _idle_parameters(described.space, attempts)
            warnings += fixed_grid_warnings(attempt for _, attempt in attempts)
            if compile_ahead and target.present and not searching:
                fitting = [row.config for row in rows if row.outcome == "fits"]
                pool.watch("compile", fitting, described.default)
                compiling = [pool.submit("compile", config) for config in fitting]
                print(f"Compiling {len(compiling)} configs ahead of their timing")
                for future in compiling:
                    future.result()  # `execute` reads what came of it.
            if any(row.screened for row in rows):
                screening = "early" if screener.early else "full"
    if not (searching or keep_failures):
        refuse_if_all_failed(rows, pool)
    facts = SweepFacts(
        kernel=context.settings.kernel,
        target=target,
        **{name: getattr(described, name) for name in ("shape", "space", "default", "flops", "bytes")},
        valid_configs=len(described.configs),
        shared_limits=limits,
        screening=screening,
        rows=rows,
        autotuned=next((row.autotuned for row in rows if row.autotuned), []),
    )
    return Measurement(dtype=facts.dtype, facts=facts, warnings=warnings)


def refuse_if_all_failed(rows: Sequence[ConfigRow], *pools: WorkerPool) -> None:
    """Then the fault is not in the configs, and a sweep that looked finished would hide it."""
    if rows and all(row.outcome == "failed" for row in rows):
        for pool in pools:
            pool.journal.forget_failures()  # The fix, such as installing a C compiler, may change no key.
        ((reason, _),) = Counter(row.reason for row in rows).most_common(1)
        raise KprofError(f"all {len(rows)} configs failed: {reason}")


class Screener:
    """Stops each compile early, unless that disagrees with a full compile."""

    def __init__(self, pool: WorkerPool, target: Target, limit: int, early: bool) -> None:
        self._pool, self._target, self._limit = pool, target, limit
        self.attempts: dict[str, tuple[KernelConfig, Attempt]] = {}  # By `config_key`, in the order given.
        self.early, self.warnings = early, list[ResultWarning]()
        if not early:
            self._fall_back(UNKNOWN_TRITON)

    def rows(self, configs: Sequence[KernelConfig], only_first: bool = False) -> list[ConfigRow]:
        """With `only_first`, only as far as the first config that compiles."""
        for batch in [[config] for config in configs] if only_first else [configs]:
            self._attempt(batch)
            if any(attempt.status == "ok" for _, attempt in self.attempts.values()):
                break
        if self.early and (mismatch := self._check_itself()):
            self._fall_back(mismatch)
            self._attempt(configs[: len(self.attempts)])
        return [self._row(*pair) for pair in self.attempts.values()]

    def _row(self, config: KernelConfig, attempt: Attempt) -> ConfigRow:
        return after_compiling(config, attempt, self._target, self._limit)

    def _attempt(self, configs: Sequence[KernelConfig]) -> None:
        step: WorkerStep = "screen" if self.early else "compile"
        stored = [self._pool.stored(step, config) is not None for config in configs]
        progress = Progress("Screened" if self.early else "Compiled", len(configs), sum(stored))
        attempts = (self._pool.attempt(step, config) for config in configs)
        if not self.early or stored.count(False) > _CONFIGS_PER_WORKER:
            attempts = (future.result() for future in [self._pool.submit(step, config) for config in configs])
        for config, attempt, was_stored in zip(configs, attempts, stored, strict=True):
            self.attempts[config_key(config)] = config, attempt
            progress.add(self._row(config, attempt), was_stored)

    def _check_itself(self) -> str | None:
        """Compiles in full the config with the least shared memory above zero, or else the next."""
        sized = [pair for pair in self.attempts.values() if pair[1].kernels]
        sized.sort(key=lambda pair: max(kernel.shared_bytes for kernel in pair[1].kernels) or math.inf)
        failed = [pair for pair in self.attempts.values() if "does not compile" in (pair[1].reason or "")]
        # A config that only the early stop cannot compile shows a fault in the early stop.
        for config, early in failed[:1]:
            if mismatch := disagreement(config, early, self._compile(config, early)):
                return mismatch
        for tried, (config, early) in enumerate(sized[:_PROBES], 1):
            if (full := self._compile(config, early)).status == "ok":
                return disagreement(config, early, full)
            # LLVM or the assembler refuses it, as with an instruction that the target lacks. So may the rest.
            if "does not compile" in (full.reason or ""):
                if passed := self._compile_fitting(sized[tried:]):
                    return disagreement(*passed[0])
                break
        if sized:
            message = f"screening could not be checked, because the full compiles failed: {full.reason}"
            next_step = "Fix that, or raise `timeout_seconds`, before you rely on the rejections."
            self.warnings.append(ResultWarning(code="unchecked", message=message, next_step=next_step))
        return None

    def _compile_fitting(
        self, screened: list[tuple[KernelConfig, Attempt]]
    ) -> list[tuple[KernelConfig, Attempt, Attempt]]:
        """Returns those that compile, with their full compiles."""
        fitting = [pair for pair in screened if self._row(*pair).outcome == "fits"]
        for future in [self._pool.submit("compile", config) for config, _ in fitting]:
            future.result()
        compiled = [(config, early, self._compile(config, early)) for config, early in fitting]
        return [each for each in compiled if each[2].status == "ok"]

    def _compile(self, config: KernelConfig, early: Attempt) -> Attempt:
        """A rejection stands if the full compile fails: oversized configs often crash it."""
        full = self._pool.attempt("compile", config)
        if full.status == "ok" or self._row(config, early).outcome == "fits":
            self.attempts[config_key(config)] = config, full
        return full

    def _fall_back(self, why: str) -> None:
        self.early = False
        self.warnings.append(full_compile_warning(why))


def _plain_device(context: SweepContext[SweepSettings], pool: WorkerPool, described: SpaceInfo) -> Target:
    """With no GPU and no target, only a launch without Triton has anywhere to run."""
    probes = described.configs[:: max(1, len(described.configs) // _PROBES)]
    triton = context.settings.kernel in KERNELS or any(
        pool.ask("launches_triton", config) for config in probes
    )
    if triton or context.device is None:
        raise Skip(NO_GPU)
    return Target(name=context.device.id, present=True)


def _to_screen(
    described: SpaceInfo, context: SweepContext[SweepSettings], target: Target
) -> list[KernelConfig]:
    configs, budget = described.configs, context.settings.budget
    if budget is None or budget >= len(configs):
        return configs
    if target.present:
        probes = random.Random(context.settings.seed).sample(configs, min(len(configs), _PROBES))
        first = [config for config in configs if described.default.items() <= config.items()][:1]
        return first + [config for config in probes if config not in first]
    # With no times to learn from, a search is a random sample.
    chosen = random.Random(context.settings.seed).sample(range(len(configs)), budget)
    return [configs[index] for index in sorted(chosen)]


def _idle_parameters(
    space: dict[str, list[object]], attempts: list[tuple[KernelConfig, Attempt]]
) -> list[ResultWarning]:
    """Those whose value never changes what is asked of Triton: often a name that the launch drops."""
    warnings = []
    for name in space:
        groups: dict[str, list[str | None]] = {}
        for config, attempt in (pair for pair in attempts if pair[1].kernels):
            groups.setdefault(config_key({**config, name: None}), []).append(attempt.asked)
        compared = [asked for asked in groups.values() if len(asked) > 1]
        if compared and all(len(set(asked)) == 1 for asked in compared):
            message = f"{name} changes nothing that Triton is asked to compile or launch"
            next_step = "Unless it steers other code, pass it on in `launch` or take it out of `space`."
            warnings.append(ResultWarning(code="idle_parameter", message=message, next_step=next_step))
    return warnings
