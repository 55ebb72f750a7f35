"""What a worker finds out about one config in one step."""

from typing import Literal

from kprof.records.store import Record

Step = Literal["screen", "compile", "interpret", "time"]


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
    asked: str | None = None  # A digest of what was asked of Triton.
    identity: str | None = None  # Equal for configs that put the same work on the GPU.
    samples_ms: list[float] = []
    widened: bool = False  # bfloat16 inputs were checked as float32.
