"""What a sweep hands over: `triton.Config` lines, and the tuned-MoE file that vLLM and SGLang load."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from kprof.plan.kernels import builtin_literal
from kprof.plan.kinds.sweep import TRITONS
from kprof.records.result import Result
from kprof.records.store import write_atomically
from kprof.records.sweep import SweepFacts, SweepRow

# `triton.Config` takes these by name. AMD's options go in its dict, with the kernel's constants.
_BY_NAME = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def triton_configs(rows: Sequence[SweepRow]) -> str:
    """Warps and stages are always stated: `triton.Config` has defaults of its own, which were not tried."""
    lines = []
    for row in rows:
        whole = {**row.options, **row.config}
        constants = {name: value for name, value in whole.items() if name not in _BY_NAME}
        options = "".join(f", {name}={whole[name]!r}" for name in _BY_NAME if name in whole)
        lines.append(f"    triton.Config({constants!r}{options}),\n")
    return f"configs = [\n{''.join(dict.fromkeys(lines))}]"


def is_tuned_moe(facts: SweepFacts) -> bool:
    """Whether it is a fused MoE with the servers' parameters, and has a winner that was timed on a GPU."""
    return (
        {"tokens", "experts", "expert_size"} <= facts.shape.keys()
        and builtin_literal("fused_moe", "SPACE").keys() <= facts.space.keys()
        and facts.target.architecture is not None
        and bool(facts.finalists())
    )


def write_tuned_moe(folder: Path, results: Sequence[Result]) -> Path:
    """`results` differ only in their token count. SGLang reads from `folder`, vLLM from the file's own."""
    sweeps = sorted((r.sweep for r in results if r.sweep), key=lambda facts: facts.shape["tokens"])
    first, device = results[0], results[0].device
    if device is None or not all(map(is_tuned_moe, sweeps)):
        raise ValueError("a tuned file is written only from times measured on a GPU")
    triton = next(first.versions[name] for name in TRITONS if name in first.versions).partition("+")[0]
    path = folder / "configs" / f"triton_{triton.replace('.', '_')}" / _file_name(sweeps[0], device.name)
    winners = {str(facts.shape["tokens"]): facts.finalists()[0] for facts in sweeps}
    # Any key but a token count breaks SGLang's loader, so the rest goes beside it.
    write_atomically(
        path, json.dumps({tokens: row.config for tokens, row in winners.items()}, indent=4) + "\n"
    )
    provenance = {
        "kernel": sweeps[0].kernel,
        "note": "These were the fastest for this kernel. Another kernel may rank configs otherwise.",
        "device": device.name,
        "shape": {key: value for key, value in sweeps[0].shape.items() if key != "tokens"},
        "versions": first.versions,
        "inputs": first.inputs,
        "median_ms": {tokens: row.final_ms for tokens, row in winners.items()},
        "finished_at": max(result.finished_at for result in results),
    }
    write_atomically(path.with_suffix(".provenance.json"), json.dumps(provenance, indent=4) + "\n")
    return path


def _file_name(facts: SweepFacts, device_name: str) -> str:
    name = re.sub(r"[\s/]+", "_", device_name)
    if "H200" in name.split("_"):
        name = "NVIDIA_H200"  # vLLM looks for this name on every card of the family.
    dtype = str(facts.shape.get("dtype", "float16")).removeprefix("torch.")
    suffix = "" if dtype in ("float16", "bfloat16") else f",dtype={re.sub(r'[^A-Za-z0-9_]', '_', dtype)}"
    return (
        f"E={int(facts.shape['experts'])},N={int(facts.shape['expert_size'])},device_name={name}{suffix}.json"
    )
