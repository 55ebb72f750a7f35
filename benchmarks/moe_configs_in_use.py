"""Do the fused-MoE configs that servers use fit their GPUs, by kprof's screening of its own kernel?

    python benchmarks/moe_configs_in_use.py FILE.csv

The columns are `device`, `experts`, `intermediate`, `tokens` and the six parameters, as vLLM names them.
Tuned files state neither the hidden size nor top k: the kernel's default hidden size and top 2 are used.
"""

import csv
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from pathlib import Path

from kprof.hardware.gpus import TARGETS
from kprof.kernels.registry import builtin_literal
from kprof.kinds.sweep.settings import SweepSettings
from kprof.plan.host import usable_threads
from kprof.tuning.configs import config_label
from kprof.tuning.outcomes import after_compiling
from kprof.tuning.problem import ProblemSpec


def screen(device: str, rows: list[dict[str, str]]) -> int:
    """Prints what does not fit, and returns how many."""
    from kprof.tuning.compiler import Compiler

    target = next(TARGETS[word] for word in re.split("[-_]", device.lower()) if word in TARGETS)
    misfits = formula_drops = most_bytes = 0
    for row in rows:
        shape = {"experts": int(row["experts"]), "expert_size": int(row["intermediate"]), "top_k": 2}
        values = {"kernel": "fused_moe", "tokens": int(row["tokens"]), "shape": shape}
        compiler = Compiler(
            ProblemSpec(SweepSettings.model_validate(values, context={"folder": Path()})), target
        )
        config = {name: int(row[name]) for name in builtin_literal("fused_moe", "SPACE")}
        found = after_compiling(config, compiler.screen(config), target, target.shared_bytes)
        if found.outcome != "fits":
            misfits += 1
            print(f"  {device}, {shape}, {row['tokens']} tokens, {config_label(config)}: {found.reason}")
        m, n, k, _, _, stages = config.values()
        formula_drops += 2 * (m + n) * k * stages > target.shared_bytes
        most_bytes = max(most_bytes, found.shared_bytes or 0)
    print(
        f"{device}: {len(rows) - misfits} of {len(rows)} fit, the largest at {most_bytes} of "
        f"{target.shared_bytes} bytes; tile bytes times stages would drop {formula_drops}",
        flush=True,
    )
    return misfits


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with Path(sys.argv[1]).open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["device"])
    groups = {device: list(members) for device, members in groupby(rows, lambda row: row["device"])}
    # A process compiles for one target only.
    with ProcessPoolExecutor(usable_threads(), max_tasks_per_child=1) as pool:
        misfits = sum(pool.map(screen, groups, groups.values()))
    print(f"{len(rows) - misfits} of {len(rows)} configs fit")
    sys.exit(misfits > 0)


if __name__ == "__main__":
    main()
