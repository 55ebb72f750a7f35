"""What `kprof profile --try` times for a language model, by its breakdown and this machine's ceilings."""

import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace

from kprof.kinds.llm.facts import HOST_WAIT, LlmFacts
from kprof.kinds.llm.findings import is_quantised
from kprof.plan.backends import LLAMA_CPP
from kprof.plan.candidates import Candidate, thread_counts, torch_threads
from kprof.plan.fingerprint import installed_version
from kprof.records.dtypes import HALF_TYPES
from kprof.records.rates import NEAR_CEILING, Rate, faster_matmul, step_rate
from kprof.records.run import JobView
from kprof.report.advice import WORTH_TRYING, checked_parts, least_ms

_COMPILE_S_PER_LAYER = 3  # Seen on a CPU: 60 to 95 s for 30 layers.
_READS_MATTER = 0.35  # Of the step, at the bandwidth ceiling.
_ATTENTION_MATTERS, _LONG_CONTEXT = 0.3, 1024
_STATIC_CACHE = 'model.generate(**inputs, cache_implementation="static")'


def candidates(job: JobView[LlmFacts]) -> Iterator[Candidate]:
    timing = job.result.by_phase["decode"]
    decode = step_rate(job.result, timing, job.ceilings)
    shares = {kind: part.ms / decode.ms for kind, part in checked_parts(job, timing).items()}
    by_backend = {"torch": _on_torch, "mlx": _on_mlx, LLAMA_CPP: _on_llama_cpp}
    if proposes := by_backend.get(job.result.backend or ""):
        yield from proposes(job, decode, shares)


def _on_torch(job: JobView[LlmFacts], decode: Rate, shares: dict[str, float]) -> Iterator[Candidate]:
    device = job.result.device.id if job.result.device else "cpu"
    on_cuda, eager = job.result.on_cuda, job.result.settings.get("mode", "eager") == "eager"
    has_headroom = least_ms(decode) < NEAR_CEILING * decode.ms
    if device == "metal" and not is_quantised(job):
        yield Candidate("mlx", {"backend": "mlx"}, ["model, tokenizer = mlx_lm.load(name)"])
    if on_cuda and eager and (has_headroom or shares.get(HOST_WAIT, 0) >= WORTH_TRYING):
        code = "# Capture a decode step on a StaticCache with torch.cuda.graph, and replay it."
        yield Candidate("graph", {"mode": "graph"}, [code])
    compiled = _compiled(job, on_cuda) if on_cuda or device == "cpu" else None
    frozen = _frozen(job, compiled) if compiled and has_headroom and device == "cpu" else None
    if compiled and has_headroom:
        yield frozen or compiled
    # torchao's kernels gain only once compiled. On one CPU, freezing gained as much and kept more tokens.
    if compiled and on_cuda and not is_quantised(job) and job.result.dtype in HALF_TYPES:
        code = "torchao.quantization.quantize_(model, torchao.quantization.Int8WeightOnlyConfig())"
        changes, lines = compiled.changes | {"quantize": 8}, [code, *compiled.in_code]
        yield replace(compiled, name="compiled-int8", changes=changes, in_code=lines)
    if dtype := _other_dtype(job, decode):
        yield Candidate(dtype, {"dtype": dtype}, [_loading(f"dtype=torch.{dtype}")])
    yield from torch_threads(job)
    if compiled and frozen:
        yield compiled
    attention = job.facts.implementation.get("attention")
    suits_flash = on_cuda and attention == "sdpa" and job.result.dtype in HALF_TYPES
    if suits_flash and _cache_matters(job, shares):
        version = 3 if installed_version("flash-attn-3") else 2
        code = _loading(f'attn_implementation="flash_attention_{version}"')
        yield Candidate("flash", {"attention": "flash"}, [code])


def _compiled(job: JobView[LlmFacts], on_cuda: bool) -> Candidate | None:
    """None where torch.compile lacks its compiler."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    triton = installed_version("triton") or installed_version("triton-rocm")
    if not (triton if on_cuda else shutil.which(compiler)):
        return None
    mode = ', mode="reduce-overhead"' * on_cuda
    code = [f"model.forward = torch.compile(model.forward{mode})", _STATIC_CACHE]
    start_s = _COMPILE_S_PER_LAYER * (job.facts.architecture.layers or 30)
    return Candidate("compiled", {"mode": "compiled"}, code, start_s)


def _frozen(job: JobView[LlmFacts], compiled: Candidate) -> Candidate | None:
    """Inductor packs the weights for the CPU's matmul once, not at each step. That takes a copy of them."""
    if is_quantised(job) or not _holds_copies(job, 4):
        return None
    changes = compiled.changes | {"env": {"TORCHINDUCTOR_FREEZING": "1"}}
    lines = ["torch._inductor.config.freezing = True", *compiled.in_code]
    return replace(compiled, name="frozen", changes=changes, in_code=lines)


def _on_mlx(job: JobView[LlmFacts], decode: Rate, shares: dict[str, float]) -> Iterator[Candidate]:
    if is_quantised(job):
        return
    if job.result.on_cpu:  # MLX's CPU kernels are there for completeness.
        yield Candidate("torch", {"backend": "torch"}, [_loading("dtype='auto'")])
        return
    for bits in (8, 4) if (decode.bandwidth_share or 1) >= _READS_MATTER else ():
        yield Candidate(
            f"{bits}-bit", {"quantize": bits}, [f"mlx_lm.convert --hf-path MODEL -q --q-bits {bits}"]
        )
    if dtype := _other_dtype(job, decode):
        yield Candidate(dtype, {"dtype": dtype}, [f"model.set_dtype(mx.{dtype})"])


def _on_llama_cpp(job: JobView[LlmFacts], decode: Rate, shares: dict[str, float]) -> Iterator[Candidate]:
    for count in thread_counts(job):
        yield Candidate(f"threads-{count}", {"threads": count}, [f"--threads {count}"])
    if not _cache_matters(job, shares):
        return
    flash = job.facts.implementation.get("flash attention", "").startswith("on")
    name, flag = ("no-flash-attention", "off") if flash else ("flash-attention", "on")
    yield Candidate(name, {"flash_attention": not flash}, [f"--flash-attn {flag}"])
    changes = {"flash_attention": True, "cache_type_k": "q8_0", "cache_type_v": "q8_0"}
    yield Candidate("q8_0-cache", changes, ["--flash-attn on --cache-type-k q8_0 --cache-type-v q8_0"])


def _other_dtype(job: JobView[LlmFacts], decode: Rate) -> str | None:
    """One that this device multiplies much faster, or one of half the bytes where reading them matters."""
    if is_quantised(job):
        return None
    best = faster_matmul(job.result, job.ceilings)
    dtype = best.dtype if best else None
    if dtype == "float32":
        # Loading it holds more than three times the 16-bit weights, beside the job's own process.
        return dtype if _holds_copies(job, 6) else None
    if not dtype and job.result.dtype == "float32" and (decode.bandwidth_share or 0) >= _READS_MATTER:
        return HALF_TYPES[0]
    return dtype


def _holds_copies(job: JobView[LlmFacts], copies: int) -> bool:
    device = job.result.device
    return copies * job.facts.weight_bytes < (
        (device and device.memory_bytes) or job.result.host.memory_bytes
    )


def _cache_matters(job: JobView[LlmFacts], shares: dict[str, float]) -> bool:
    """At a short context, attention's time is that of its projections."""
    long: bool = job.result.settings["context"] >= _LONG_CONTEXT
    return long and shares.get("attention", 0) >= _ATTENTION_MATTERS


def _loading(argument: str) -> str:
    return f"model = AutoModelForCausalLM.from_pretrained(name, {argument})"
