"""What `kind: kernel` stores beside its timings: what became of each implementation."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from kprof.hardware.target import Target
from kprof.records.stats import Estimate
from kprof.records.store import Record
from kprof.records.timing import Timing
from kprof.tuning.configs import Config, SweepRow

# Each implementation's name is the phase of its timing. A kernel's `alternatives` keep their own names.
BASELINE, BEST, COMPILED, MLX = FORMS = ("torch_unfused", "torch_best", "torch_compile", "mlx")
TRITON, LAUNCH = "triton", "launch"  # The kernel's own launch, with Triton in it or without.

# `verified` is right in Triton's interpreter, and not timed. `rejected` does not fit the GPU.
Outcome = Literal["measured", "verified", "wrong", "rejected", "failed", "not_run"]


class Implementation(Record):
    name: str
    outcome: Outcome
    reason: str | None = None
    form: str | None = None  # How it computes the answer, in words.


class KernelFacts(Record):
    kernel: str
    shape: dict[str, Any]  # As timed.
    full_shape: dict[str, Any]  # As asked for, and as Triton compiles it. A CPU is timed at less.
    check_shape: dict[str, Any] | None = None
    cache: Literal["cold", "hot"] = "cold"
    clock: Literal["events", "host"] = "host"
    bytes_from: Literal["kernel", "tensors"] = "kernel"  # Its `bytes_moved`, or each input and output once.
    config: Config = {}
    tuned: bool = False  # Whether that is a sweep's winner, or the kernel's default.
    target: Target | None = None
    compiled: SweepRow | None = None  # Triton's resources on the target.
    implementations: list[Implementation] = []

    def wrong(self) -> list[str]:
        return [each.name for each in self.implementations if each.outcome == "wrong"]

    def lost_since(self, old: "KernelFacts") -> Iterator[tuple[str, Literal["failed", "missing"], str]]:
        """Those that were right in the interpreter, and are now neither right nor wrong."""
        now = {each.name: each for each in self.implementations}
        for name in (each.name for each in old.implementations if each.outcome == "verified"):
            if name not in now:
                yield name, "missing", "the new run did not check it"
            elif now[name].outcome in ("failed", "rejected", "not_run"):
                reason = f"it was right in the interpreter, and now: {now[name].reason}"
                yield name, "missing" if now[name].outcome == "not_run" else "failed", reason


def speedups(timings: Sequence[Timing]) -> dict[str, Estimate]:
    """Over the baseline, round by round. Only right answers are timed, so no other has one."""
    usable = {timing.phase: timing for timing in timings if min(timing.samples_ms) > 0}
    if BASELINE not in usable:
        return {}
    return {name: usable[BASELINE].over(timing) for name, timing in usable.items()}
