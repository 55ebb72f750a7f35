"""Runs every benchmark in turn, and lists those that missed their target or could not run.

Some read recordings that kprof does not ship. Each is named by an environment variable.
"""

import os
import subprocess
import sys
from pathlib import Path

import torch

# The script, its arguments, and the variable that gives its last argument.
BENCHMARKS = (
    ("first_answer", (), None),
    ("first_answer", ("try",), None),
    ("rerun", (), None),
    ("warned_jobs", (), None),
    ("many_jobs", (), None),
    ("breakdown", (), None),
    ("profilers", (), None),
    ("decode_rate", (), None),
    ("deployed", (), None),
    ("ggml_harness", (), None),
    ("llama_bench", (), "GGUF_MODELS"),
    ("regressions", (), None),
    ("screening", ("sm_80", "--sample", "60"), None),
    ("screening", ("sm_90", "--sample", "60"), None),
    ("screening", ("gfx942", "--sample", "60"), None),
    ("script_verdicts", (), None),
    ("gpu_kernels", (), None),
    ("search", (), "RECORDED_SWEEPS"),
    ("priors", (), "RELATED_SWEEPS"),
    ("tuned_names", (), "SERVER_PACKAGES"),
    ("moe_configs_in_use", (), "MOE_CONFIGS"),
    ("model_costs", (), "MODEL_CONFIGS"),
    ("estimate_speed", (), "MODEL_CONFIGS"),
    ("estimate_ops", (), "KPROF_REAL_DATA"),
    ("estimate_steps", (), "KPROF_REAL_DATA"),
    ("traces", ("speed",), "TENSTORRENT_CSV"),
    ("traces", ("memory",), "TENSTORRENT_CSV"),
    ("serving_traces", (), "SERVING_TRACES"),
)


def outcome(name: str, arguments: tuple[str, ...], variable: str | None) -> str:
    if variable and not os.environ.get(variable):
        return f"not run: set {variable}"
    if name == "gpu_kernels" and not torch.cuda.is_available():
        return "not run: it needs a CUDA or ROCm GPU"
    print(f"\n== {name}", *arguments, flush=True)
    script = Path(__file__).with_name(f"{name}.py")
    command = [sys.executable, str(script), *arguments, *([os.environ[variable]] if variable else [])]
    return "MISSED, or failed" if subprocess.run(command, check=False).returncode else "done"


def main() -> None:
    outcomes = {" ".join((entry[0], *entry[1])): outcome(*entry) for entry in BENCHMARKS}
    print("", *(f"{name:32}{said}" for name, said in outcomes.items()), sep="\n")
    sys.exit(any(said.startswith("MISSED") for said in outcomes.values()))


if __name__ == "__main__":
    main()
