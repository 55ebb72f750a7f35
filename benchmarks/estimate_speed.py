"""Runs `kprof estimate` for five targets on each config of a folder, and checks its rows and its time.

    python benchmarks/estimate_speed.py FOLDER    # FOLDER/*/config.json

The time is the whole command's, most of which goes to importing torch and transformers.
"""

import json
import sys
from pathlib import Path

from processes import KPROF, run

MAX_SECONDS = 10
TARGETS = ("l40s", "h100", "h200", "b200", "mi300x")


def check(folder: Path) -> bool:
    done = run(*KPROF, "estimate", folder, "--json", *(f"--target={name}" for name in TARGETS), check=False)
    if done.status:
        print(f"{folder.name:40}{done.stderr.strip()}")
        return "needs transformers>" in done.stderr
    decodes = [row["ms"] for row in json.loads(done.stdout) if row["phase"] == "decode"]
    met = len(decodes) == len(TARGETS) and done.seconds < MAX_SECONDS
    times = "".join(f"{ms:8.1f}" for ms in decodes)
    print(f"{folder.name:40}{done.seconds:5.1f} s{times} ms", "" if met else "MISSED", flush=True)
    return met


if __name__ == "__main__":
    folders = sorted(path.parent for path in Path(sys.argv[1]).glob("*/config.json"))
    outcomes = [check(folder) for folder in folders]
    sys.exit(not outcomes or not all(outcomes))
