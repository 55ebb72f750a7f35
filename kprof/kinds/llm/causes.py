"""Findings that name why a language model ran slower than it could, each from what its job recorded."""

from collections.abc import Iterator

from kprof.kinds.llm.deployment import token_text
from kprof.kinds.llm.facts import LlmFacts, Paging
from kprof.kinds.llm.findings import fewer_launches, to_try
from kprof.plan.backends import LLAMA_CPP
from kprof.records.run import JobView
from kprof.report.advice import LARGER_BATCH, sentences
from kprof.report.formatting import UNKNOWN, count, duration, percent, size
from kprof.report.parts import Finding

# Below these, it is a library's first use or the system's housekeeping.
_FAULTS = 100
_SWAPPED_BYTES = 32e6
_NEAR_WORKING_SET = 0.9  # Where mlx-lm starts to warn.
_PROMOTED = 0.05
_DEAR_DEPTH = 1.25
# An idle device is lost time. A busy thread is not, until it no longer keeps ahead of the device.
_HOST_BOUND = {"idle": 0.5, "thread": 0.8}


def causes(job: JobView[LlmFacts], facts: LlmFacts) -> Iterator[Finding]:
    for cause in (_swapping, _working_set, _promotion, _host_bound, _new_depth):
        if found := cause(job, facts):
            yield Finding(found[0], job.anchor("model"), found[1])


def evidence_rows(job: JobView[LlmFacts], facts: LlmFacts) -> Iterator[list[str]]:
    if recommended := _recommended_bytes(job):
        yield ["Metal's recommended working set", size(recommended)]
    for phase, paging in facts.paging.items():
        swap = "swap is unknown" if paging.swapped_bytes is None else f"{size(paging.swapped_bytes)} swapped"
        yield [f"Paging in {phase}", f"{count(paging.major_faults)} major faults; on the machine, {swap}"]
    if promotion := facts.promotion:
        where = f"from {promotion.stage}" if promotion.stage else "from loading"
        yield [f"{promotion.stored} weights run in float32", f"{percent(promotion.share)} of FLOPs, {where}"]
    if (host := facts.host_time) and (share := _host_share(job, facts)) is not None:
        how = "in which no kernel ran" if host.method == "idle" else "of CPU time to build and submit it"
        yield [f"Host time in {host.phase}", f"{duration(host.host_ms)} a step {how}: {percent(share)}"]
    elif facts.paging and job.result.backend != LLAMA_CPP:
        yield ["Host time in decode", f"{UNKNOWN} (the profiler saw no kernel)"]
    if depth := facts.new_depth:
        times = f"{duration(depth.new_ms)} a step, and {duration(depth.seen_ms)} the second time"
        yield ["Decode at a new cache depth", f"{times} (medians of {depth.depths} depths)"]
    if made := facts.deployment:
        if made.compile_ms:
            cached = ", from torch's cache" * made.from_compile_cache
            counts = f"graph breaks: {made.graph_breaks}; recompiles while sampling: {made.recompiles}"
            yield ["Compiling", f"{duration(made.compile_ms)}{cached}; {counts}"]
        if made.capture_ms:
            yield ["Capturing", duration(made.capture_ms)]
        yield ["Against the eager step", token_text(made)]
    if facts.against_unquantised:
        yield ["Against the unquantised eager step", token_text(facts.against_unquantised)]


def _swapping(job: JobView[LlmFacts], facts: LlmFacts) -> tuple[str, str] | None:
    samples = {timing.phase: len(timing.samples_ms) for timing in job.result.timings}

    def faulted(phase: str, paging: Paging) -> bool:
        return paging.major_faults >= max(_FAULTS, samples.get(phase, 0))

    phases = {
        phase: paging
        for phase, paging in facts.paging.items()
        if faulted(phase, paging) or (paging.swapped_bytes or 0) >= _SWAPPED_BYTES
    }
    if not phases:
        return None
    signs = []
    if own := any(faulted(*item) for item in phases.items()):
        faults = sum(paging.major_faults for paging in phases.values())
        signs.append(f"the job waited for the disk {count(faults)} times")
    if swapped := sum(paging.swapped_bytes or 0 for paging in phases.values()):
        signs.append(f"{size(swapped)} went to or from swap")
    return (
        f"The machine was swapping during {' and '.join(phases)}: {', and '.join(signs)}.",
        f"These times {'include' if own else 'may include'} disk waits. Free some memory, or lower "
        "`context`, `batch` or the weights' size, and measure again.",
    )


def _working_set(job: JobView[LlmFacts], facts: LlmFacts) -> tuple[str, str] | None:
    recommended, peak = _recommended_bytes(job), facts.peak_bytes
    if not recommended or not peak or peak <= _NEAR_WORKING_SET * recommended:
        return None
    return (
        f"The footprint of {size(peak)} is {'beyond' if peak > recommended else 'close to'} Metal's "
        f"recommended working set of {size(recommended)}.",
        "Past it, macOS pages the GPU's buffers. Use fewer bits or a shorter `context`, or raise the limit "
        "with `sudo sysctl iogpu.wired_limit_mb=N`.",
    )


def _promotion(job: JobView[LlmFacts], facts: LlmFacts) -> tuple[str, str] | None:
    promotion = facts.promotion
    if not promotion or promotion.share < _PROMOTED:
        return None
    if not promotion.stage:
        return (
            f"The checkpoint is stored as {promotion.stored}, and was silently promoted to float32 "
            "in loading, which doubles its bytes.",
            sentences("Its config.json names that type.", to_try(job, [("dtype", promotion.stored)])),
        )
    return (
        f"Activations are silently promoted to float32 at {promotion.stage}: {percent(promotion.share)} of "
        f"decode's FLOPs run in float32 on {promotion.stored} weights.",
        sentences(
            "Mixing float16 with bfloat16 or float32 does that.", to_try(job, [("dtype", promotion.stored)])
        ),
    )


def _host_bound(job: JobView[LlmFacts], facts: LlmFacts) -> tuple[str, str] | None:
    host, share = facts.host_time, _host_share(job, facts)
    if not host or share is None or share < _HOST_BOUND[host.method]:
        return None
    what = "no kernel runs" if host.method == "idle" else "one thread builds and submits the work"
    return (
        f"Decode is bound by the host: {what} for {percent(min(share, 1))} of a step "
        f"({duration(host.host_ms)}).",
        sentences("Faster kernels will gain little.", to_try(job, [*fewer_launches(job), LARGER_BATCH])),
    )


def _new_depth(job: JobView[LlmFacts], facts: LlmFacts) -> tuple[str, str] | None:
    depth = facts.new_depth
    if not depth or depth.new_ms < _DEAR_DEPTH * depth.seen_ms:
        return None
    next_step = sentences("A static cache keeps one length.", to_try(job, fewer_launches(job)))
    if "cudnn" in facts.implementation.get("SDPA backend in decode", ""):
        next_step = f"cuDNN's attention builds a plan for each new key length. {next_step}"
    return (
        f"A decode step at a cache depth that is new to the process takes {duration(depth.new_ms)}, against "
        f"{duration(depth.seen_ms)} the second time. The decode rate, at one depth, leaves that out.",
        next_step,
    )


def _host_share(job: JobView[LlmFacts], facts: LlmFacts) -> float | None:
    host = facts.host_time
    timing = job.result.by_phase.get(host.phase) if host else None
    return host.host_ms / timing.median_ms if host and timing else None


def _recommended_bytes(job: JobView[LlmFacts]) -> int | None:
    device = job.result.device
    return device.memory_bytes if device and device.id == "metal" else None
