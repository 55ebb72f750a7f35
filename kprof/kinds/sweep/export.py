"""What a sweep hands over: `triton.Config` lines, and the tuned-MoE file that vLLM and SGLang load."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from kprof.kernels.registry import builtin_literal
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.final import not_slower
from kprof.records.result import Result
from kprof.records.run import JobView
from kprof.tuning.settings import TRITONS

# `triton.Config` takes these by name. AMD's options go in its dict, with the kernel's constants.

# What the servers add to a file's name. A bare `float8` does not say which of their schemes it is.
_DTYPE_SUFFIXES = {"float16": "", "bfloat16": ""} | {
    name: f",dtype={name}" for name in ("float32", "fp8_w8a8", "int8_w8a8", "int8_w8a16")
}


def is_tuned_moe(facts: SweepFacts) -> bool:
    """Whether it is a fused MoE with the servers' parameters, and has a winner that was timed on a GPU."""
    return (
        {"tokens", "experts", "expert_size"} <= facts.shape.keys()
        and builtin_literal("fused_moe", "SPACE").keys() <= facts.space.keys()
        and facts.target.architecture is not None
        and bool(facts.finalists())
    )


def why_unnamed(facts: SweepFacts) -> str | None:
    """A file under a guessed name is never loaded, or is loaded for another kernel."""
    if facts.dtype in _DTYPE_SUFFIXES:
        return None
    stated = f"`{facts.dtype}`" if "dtype" in facts.shape else "not stated"
    return f"the shape's `dtype` is {stated}, and the servers' files go by {', '.join(_DTYPE_SUFFIXES)}"


def tuned_warnings(results: Sequence[Result[SweepFacts]]) -> list[str]:
    """Where the file is no gain on what is there without it."""
    counts: dict[tuple[str, str], list[int]] = {}
    for result in results:
        for pair in not_slower(result.facts, result.timings).items():
            counts.setdefault(pair, []).append(result.facts.shape["tokens"])
    return [
        f"At tokens={', '.join(map(str, sorted(tokens)))}, {name} is {standing} the config in this file."
        for (name, standing), tokens in counts.items()
    ]


def tuned_moe_group(job: JobView[SweepFacts]) -> list[Result[SweepFacts]]:
    """The jobs that make one tuned file, if this is the first of them. They differ only in token count."""
    return led_by(job, lambda facts: {**facts.shape, "tokens": None}) if is_tuned_moe(job.facts) else []


def tuned_folder(job: JobView[SweepFacts]) -> Path:
    """From `reports/`. SGLang reads from this folder, and vLLM from the files' own."""
    return Path("tuned", job.anchor())


def tuned_moe_paths(job: JobView[SweepFacts]) -> list[Path]:
    """There are two, vLLM's first, if the servers name the GPU differently."""
    versions, device = job.result.versions, job.result.device
    assert device
    triton = next(versions[name] for name in TRITONS if name in versions).partition("+")[0]
    folder = tuned_folder(job) / "configs" / f"triton_{triton.replace('.', '_')}"
    return [folder / name for name in _file_names(job.facts, device.name)]


def tuned_moe_files(job: JobView[SweepFacts]) -> dict[str, str]:
    """Each one's path from `reports/`, and its text. Only times that were measured on a GPU give any."""
    results, first, device = tuned_moe_group(job), job.result, job.result.device
    if not results or not device or why_unnamed(job.facts):
        return {}
    sweeps = sorted((result.facts for result in results), key=lambda facts: facts.shape["tokens"])
    winners = {str(facts.shape["tokens"]): facts.finalists()[0] for facts in sweeps}
    body = {tokens: row.config for tokens, row in winners.items()}
    provenance = {
        "kernel": sweeps[0].kernel,
        "note": "These were the fastest for this kernel. Another kernel may rank configs otherwise.",
        "warnings": tuned_warnings(results),
        "device": device.name,
        "shape": {key: value for key, value in sweeps[0].shape.items() if key != "tokens"},
        "versions": first.versions,
        "inputs": first.inputs,
        "median_ms": {tokens: row.final_ms for tokens, row in winners.items()},
        "finished_at": max(result.finished_at for result in results),
    }
    # Any key but a token count breaks SGLang's loader, so the rest goes beside it.
    return {
        str(path.with_suffix(suffix)): json.dumps(content, indent=4) + "\n"
        for path in tuned_moe_paths(job)
        for suffix, content in ((".json", body), (".provenance.json", provenance))
    }


def _file_names(facts: SweepFacts, device_name: str) -> list[str]:
    raw = re.sub(r"[\s/]", "_", device_name)
    family = "NVIDIA_H200" if "H200" in raw.split("_") else raw  # vLLM's name for every GPU of that family.
    sizes = f"E={int(facts.shape['experts'])},N={int(facts.shape['expert_size'])}"
    suffix = _DTYPE_SUFFIXES[str(facts.dtype)]
    return [f"{sizes},device_name={name}{suffix}.json" for name in dict.fromkeys([family, raw])]


def led_by(job: JobView[SweepFacts], trait: Callable[[SweepFacts], object]) -> list[Result[SweepFacts]]:
    """The timed jobs of this kernel and target that share the trait, if this job is the first of them."""

    def key(result: Result[SweepFacts]) -> object:
        facts = result.facts
        return facts.finalists() and (facts.kernel, facts.target, result.threads, trait(facts))

    own = key(job.result)
    group = [(entry, result) for entry, result in job.siblings if own and key(result) == own]
    return [result for _, result in group] if group and group[0][0].job == job.entry.job else []
