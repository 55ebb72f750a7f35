"""What a worker finds out about one config in one step."""

import re
from typing import Literal

from kprof.errors import KprofError
from kprof.records.store import Record
from kprof.tuning.configs import Autotuned

WorkerStep = Literal["screen", "compile", "interpret", "time", "propose"]

_SHORTAGE = re.compile(
    r"MemoryError|out of memory|(cannot|can't) allocate memory|bad_alloc|ALLOC_FAILED|SIGKILL"
    r"|no space left|disk quota|too many open files|busy or unavailable",
    re.IGNORECASE,
)


def is_transient(reason: str | None) -> bool:
    """Whether the machine was short of something. Another program may have been the cause."""
    return bool(_SHORTAGE.search(reason or ""))


class WrongInFinal(KprofError):
    """A config that was right before is now wrong. Its arguments are the config and the fault."""


class Resources(Record):
    """Of one kernel. Only a full compile gives those that may be None."""

    kernel: str
    shared_bytes: int
    tensor_columns: int
    warps: int  # More than `num_warps` if the compiler adds some of its own.
    options: dict[str, int] = {}  # `num_warps` and `num_stages`, whoever chose them.
    registers: int | None = None
    spill_bytes: int | None = None
    waves_per_simd: int | None = None  # As far as registers allow, by AMD's compiler.
    binary: str | None = None  # A digest.


class Attempt(Record):
    # `unknown`: the step cannot be done for this kernel, which says nothing against the config.
    status: Literal["ok", "unknown", "rejected", "wrong", "failed"] = "ok"
    reason: str | None = None
    timeout_s: float | None = None  # The limit that it ran into.
    kernels: list[Resources] = []
    autotuned: list[Autotuned] = []
    asked: str | None = None  # A digest of what was asked of Triton; for `propose`, of the space searched.
    identity: str | None = None  # Equal for configs that put the same work on the GPU.
    samples_ms: list[float] = []
    widened: bool = False  # bfloat16 inputs were checked as float32.
