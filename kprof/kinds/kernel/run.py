"""Holds the comparison. Every implementation runs in a worker, so one that crashes costs only its own row."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import cast

from kprof.errors import KprofError
from kprof.hardware.gpus import is_device
from kprof.hardware.target import Target
from kprof.isolate import Died, Raised, TimedOut
from kprof.kernels.registry import check_keys
from kprof.kinds.kernel import tuned
from kprof.kinds.kernel.facts import LAUNCH, TRITON, Implementation, KernelFacts, Outcome
from kprof.kinds.kernel.launch import Study, study
from kprof.kinds.kernel.settings import RING, KernelSettings
from kprof.kinds.kernel.worker_args import Bout, Card
from kprof.kinds.sweep.run import workshop
from kprof.kinds.sweep.settings import SweepSettings
from kprof.measure.sampler import DEFAULT_SECONDS
from kprof.plan.task import Task
from kprof.records.result import Measurement, Result
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import Attempt
from kprof.tuning.configs import config_label
from kprof.tuning.context import Workshop
from kprof.tuning.journal import Journal
from kprof.tuning.pool import Crew

_OUTCOMES: dict[str, Outcome] = {"ok": "measured", "unknown": "not_run", "wrong": "wrong", "failed": "failed"}


def hold(shop: Workshop, settings: KernelSettings, sweeps: Sequence[Result] = ()) -> Measurement:
    """`shop` is that of `settings.as_sweep()`, and `sweeps` are the results that `tuned_by` names."""
    assert shop.device
    with tempfile.NamedTemporaryFile() as trail:
        cold = settings.cache == "cold"
        bout = Bout(shop.request, shop.opener, shop.device, shop.threads, cold, Path(trail.name))
        # The interpreter's time is not a kernel's, whatever the user's shell has set.
        env = {"TRITON_INTERPRET": "0"}
        with Crew(f"{RING}:Ring", (bout,), env, Journal(None), settings.timeout_seconds) as ring:
            return _Contest(shop, settings, bout, ring).hold(sweeps)


class _Contest:
    def __init__(self, shop: Workshop, settings: KernelSettings, bout: Bout, ring: Crew) -> None:
        self._shop, self._settings, self._bout, self._ring = shop, settings, bout, ring
        self._card: Card = ring.ask("card")
        self._config, self._warnings = self._card.default, list[ResultWarning]()
        self._found: dict[str, Implementation] = {}

    def hold(self, sweeps: Sequence[Result]) -> Measurement:
        settings, card = self._settings, self._card
        try:
            check_keys(settings.exclude, [*card.forms, TRITON, LAUNCH], "implementation", settings.kernel)
        except ValueError as error:
            if settings.user_object():
                raise KprofError(f"`exclude`: {error}") from None
        target, is_tuned = self._target(), settings.tuned and self._tune(sweeps)
        # Triton's workers run beside the checks, and have ended before anything is timed.
        with ThreadPoolExecutor(1) as aside:
            studying = aside.submit(self._study, target)
            for name in card.forms:
                self._check(name)
        launch = studying.result()
        if launch and launch.settled:
            self._found[launch.name] = launch.settled
        elif launch:
            self._check(launch.name)
        timings = self._time()
        self._refuse_if_nothing_ran()
        facts = KernelFacts(
            kernel=settings.kernel,
            **{name: getattr(card, name) for name in ("shape", "full_shape", "check_shape", "bytes_from")},
            cache=settings.cache,
            clock="events" if self._bout.by_events else "host",
            config=self._config,
            tuned=is_tuned,
            target=target,
            compiled=launch.compiled if launch else None,
            implementations=list(self._found.values()),
        )
        warnings = [*self._warnings, *_doubts(settings, card)]
        return Measurement(dtype=card.dtype, timings=timings, warnings=warnings, facts=facts)

    def _target(self) -> Target | None:
        """The GPU that is timed, if Triton has a backend for it, and otherwise the one named."""
        named, device = self._settings.named_target(), self._bout.device
        if not self._bout.by_events or self._card.lacks_triton:
            return named
        if named and is_device(named, device):
            return named.model_copy(update={"present": True})
        if named:
            message = f"every figure is of {device.name}, the GPU that is here, and none of {named.name}"
            self._warnings.append(
                ResultWarning(code="other_target", message=message, next_step="Remove `target`.")
            )
        unnamed = self._shop.settings.model_copy(update={"target": None})
        return replace(self._shop, request=replace(self._shop.request, settings=unnamed)).target()

    def _tune(self, sweeps: Sequence[Result]) -> bool:
        config, warnings = tuned.winner(sweeps, self._bout.device, self._card.full_shape)
        if config is not None and not self._ring.ask("allows", config):
            why = f"`valid` excludes the sweep's winner, {config_label(config)}, at this shape"
            config, warnings = None, [tuned.not_tuned(why, "Add this shape to the sweep.")]
        self._warnings += warnings
        self._config = self._config if config is None else config
        return config is not None

    def _study(self, target: Target | None) -> Study | None:
        if {TRITON, LAUNCH} & set(self._settings.exclude):
            return None
        return study(self._shop, self._card, self._config, target)

    def _check(self, name: str) -> None:
        if name in self._settings.exclude:
            return
        print(f"Checking {name}")
        try:
            self._note(name, self._ring.ask("check", name, self._config))
        except (Raised, Died, TimedOut) as error:
            self._note(name, _failure(error))

    def _time(self) -> list[Timing]:
        settings = self._settings
        rounds = (settings.samples or 0) + (settings.warmup or 0)
        while names := [name for name, each in self._found.items() if each.outcome == "measured"]:
            # Each may have to be checked again. A fixed count of rounds has no limit but that of each step.
            extra_s = settings.timeout_seconds * (len(names) + rounds)
            extra_s += 2 * (settings.max_seconds or DEFAULT_SECONDS)
            print(f"Timing {', '.join(names)}")
            self._bout.trail.write_bytes(b"")
            try:
                answer = self._ring.ask("time", names, self._config, extra_s=extra_s)
            except (Raised, Died, TimedOut) as error:
                if self._bout.last_to_run() not in names:
                    raise
                answer = _failure(error)
            if not isinstance(answer, Attempt):
                counts = {"flops": self._card.flops, "bytes": self._card.bytes}
                return [timing.model_copy(update=counts) for timing in answer]
            answer.reason = f"it was right at first, but then: {answer.reason}"
            self._note(self._bout.last_to_run(), answer)
        return []

    def _note(self, name: str, attempt: Attempt) -> None:
        self._found[name] = Implementation(
            name=name,
            outcome=_OUTCOMES[attempt.status],
            reason=attempt.reason,
            form=self._card.forms.get(name),
        )

    def _refuse_if_nothing_ran(self) -> None:
        """Then the fault is hardly theirs, and a job that looked finished would not be tried again."""
        if not self._found:
            raise KprofError("`exclude` leaves no implementation to compare")
        failed = [each for each in self._found.values() if each.outcome == "failed"]
        if failed and all(each.outcome in ("failed", "not_run") for each in self._found.values()):
            raise KprofError(f"no implementation ran. {failed[0].name}: {failed[0].reason}")


def _failure(error: KprofError) -> Attempt:
    text = " ".join(str(error).split())[:300]
    if isinstance(error, TimedOut):
        return Attempt(status="failed", reason=f"it gave {text} (`timeout_seconds`)")
    return Attempt(
        status="failed", reason=f"it {'raised' if isinstance(error, Raised) else 'crashed:'} {text}"
    )


def _doubts(settings: KernelSettings, card: Card) -> list[ResultWarning]:
    warnings = []
    if card.inexact:
        message = (
            f"answers were checked in the inputs' own dtype: in float64, `reference` raised {card.inexact}"
        )
        warnings.append(
            ResultWarning(code="not_float64", message=message, next_step="Let it follow its inputs' dtype.")
        )
    if "dtype" in settings.shape_changes() and card.shape["dtype"] != card.full_shape["dtype"]:
        message = f"a CPU is timed in float32, so {card.full_shape['dtype']} applies to Triton alone"
        warnings.append(ResultWarning(code="float32", message=message, next_step="Time that dtype on a GPU."))
    return warnings


def profile(task: Task[KernelSettings]) -> Measurement:
    as_sweep = replace(cast(Task[SweepSettings], task), settings=task.settings.as_sweep())
    # Without the sweeps' journals: one config is compiled, and a stored failure would outlive its cure.
    shop = replace(workshop(as_sweep), folder=None)
    return hold(shop, task.settings, [Result.read(path) for path in task.upstream])
