"""Scripts with no wrapper: are they followed, do verdicts equal `triton.compile`, and is a rerun free?

    pip install --no-deps liger-kernel fla-core einops
    python benchmarks/script_verdicts.py [--target l40s] [--verdicts 50] [SCRIPT ...]

`kprof prune --script` runs twice on each, from an empty cache. Then a sample is compiled in full.
"""

import argparse
import json
import os
import random
import sys
import tempfile
from pathlib import Path

from processes import KPROF, run

from kprof.hardware.gpus import TARGETS
from kprof.plan.host import usable_threads

# Those with the fewest configs come first, and leave the rest of their share of the sample to the others.
SCRIPTS = [
    Path(__file__).with_name("scripts") / f"{name}.py"
    for name in ("liger", "tutorial_patterns", "linear_attention")
]


def compare(script: Path, target_name: str, count: int) -> None:
    """In a process of its own. Prints, for each sampled config, what screening and `triton.compile` say."""
    import triton

    from kprof.tuning.run_script import run_script
    from kprof.tuning.screen_cache import ScreenCache
    from kprof.tuning.script_screen import Follower

    target = TARGETS[target_name]
    cache = ScreenCache(Path(os.environ["KPROF_CACHE"], "screened"), usable_threads(), 900)
    follower = Follower(target, cache, early=True)
    with follower.following():
        run_script(script, (), 0, lambda: True)
    screened, pairs = list(follower.catcher.units.values()), []
    for unit, row in random.Random(0).sample(screened, min(count, len(screened))):
        full = triton.compile(unit.source, target=unit.target, options=dict(unit.options)).metadata
        fits = full.shared <= target.shared_bytes and full.num_warps * target.warp_size <= target.max_threads
        pairs.append(
            [full.name, [row.outcome, row.shared_bytes], ["fits" if fits else "rejected", full.shared]]
        )
    print(json.dumps(pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scripts", nargs="*", type=Path, default=SCRIPTS)
    parser.add_argument("--target", default="l40s", choices=TARGETS, metavar="TARGET")
    parser.add_argument("--verdicts", type=int, default=50)
    parser.add_argument("--compare", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.compare:
        return compare(options.scripts[0], options.target, options.verdicts)
    compared, missed = 0, False
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"KPROF_CACHE": cache, "TRITON_CACHE_DIR": f"{cache}/triton", "OMP_NUM_THREADS": "1"}
        os.environ |= {"TRITON_INTERPRET": "0", "TORCHDYNAMO_DISABLE": "1"}
        for place, script in enumerate(options.scripts):
            command = [*KPROF, "prune", "--script", script, "--target", options.target, "--fail-if-unfit"]
            first, again = run(*command, check=False), run(*command, check=False)
            free = "Screened 0 of" in again.stderr
            share = (options.verdicts - compared) // (len(options.scripts) - place)
            sample = [sys.executable, __file__, script, "--compare", "--target", options.target]
            pairs = json.loads(run(*sample, "--verdicts", share).stdout)
            compared += len(pairs)
            for name, ours, theirs in (unequal := [pair for pair in pairs if pair[1] != pair[2]]):
                print(f"{name}: screened as {ours}, compiled as {theirs}")
            print(again.stdout.strip().rpartition("\n")[2] or again.stderr)
            print(f"  {len(pairs) - len(unequal)} of {len(pairs)} verdicts and sizes equal triton.compile")
            screened = "nothing" if free else "again"
            print(f"  {first.seconds:.1f} s; a second run screened {screened}, in {again.seconds:.1f} s")
            missed |= bool(unequal or again.status or not free)
    print(f"{compared} verdicts compared (target: {options.verdicts})")
    sys.exit(missed or compared < options.verdicts)


if __name__ == "__main__":
    main()
