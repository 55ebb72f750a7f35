"""Each built-in Triton kernel beside eager PyTorch, torch.compile and SDPA. It needs a GPU.

    python benchmarks/gpu_kernels.py [KERNEL ...] [--tune TRIALS] [--hot]

This is `kind: kernel` at each kernel's default shape, without Snakemake. In the attention kernels,
`torch_best` is SDPA. Triton runs its default config, or with `--tune` the winner of a search.
The aim is at least 1.0 times the speed of the fastest other.
The exit status is 1 if an implementation was wrong or failed, and 2 without a GPU.
"""

import argparse
import contextlib
import statistics
import sys
from pathlib import Path

import torch
import triton

from kprof.backends.torch import devices
from kprof.errors import KprofError
from kprof.kernels.registry import ALL_KERNELS
from kprof.kinds.kernel.facts import MLX, TRITON
from kprof.kinds.kernel.run import run
from kprof.kinds.kernel.settings import KernelSettings
from kprof.kinds.kernel.tuned import run_tuned
from kprof.kinds.sweep.execute import execute
from kprof.kinds.sweep.prune import prune
from kprof.kinds.sweep.settings import SweepSettings
from kprof.plan.host import usable_threads
from kprof.records.machine import DeviceInfo
from kprof.records.result import Measurement, Result
from kprof.tuning.configs import config_label
from kprof.tuning.context import SweepContext

TARGET_RATIO = 1.0


def measure(
    values: dict[str, object], gpu: DeviceInfo, trials: int, opener: str = SweepContext.opener
) -> Measurement:
    def context(model, **settings: object) -> SweepContext:
        validated = model.model_validate(settings, context={"folder": Path()})
        return SweepContext(validated, usable_threads(), gpu, opener=opener)

    if not trials:
        return run(context(KernelSettings, **values))
    search = context(SweepSettings, kernel=values["kernel"], budget=trials)
    result = Result.model_construct(facts=execute(search, prune(search)).facts, device=gpu)
    return run_tuned(context(KernelSettings, **values), [result])


def show(found: Measurement) -> float | None:
    """Returns Triton's speed over that of the fastest other implementation."""
    facts, timings = found.facts, {timing.phase: timing for timing in found.timings}
    assert facts
    print(f"\n{facts.kernel}: {config_label(facts.shape)}")
    print(f"  {'tuned' if facts.tuned else 'default'} config: {config_label(facts.config)}")
    for each in facts.implementations:
        if timing := timings.get(each.name):
            print(f"  {each.name:14} {timing.summary().median * 1e3:11.1f} us  {each.form or ''}".rstrip())
        else:
            print(f"  {each.name:14} {each.outcome}: {each.reason}")
    for message in dict.fromkeys(n.message for source in (found, *found.timings) for n in source.warnings):
        print(f"  Warning: {message}")
    ours = timings.pop(TRITON, None)
    if not (ours and timings):
        return None
    other = min(timings.values(), key=lambda timing: timing.summary().median)
    ratio = other.over(ours)
    interval = "" if ratio.low is None else f" [{ratio.low:.2f} to {ratio.high:.2f}]"
    verdict = "met" if ratio.median >= TARGET_RATIO else "missed"
    print(f"  Triton has {ratio.median:.2f}{interval} times the speed of {other.phase}: aim {verdict}")
    return ratio.median


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "kernels", nargs="*", metavar="KERNEL", help=f"of {', '.join(ALL_KERNELS)}; by default all"
    )
    parser.add_argument("--tune", type=int, default=0, metavar="TRIALS", help="search each space first")
    parser.add_argument("--hot", action="store_true", help="do not flush the cache before each sample")
    options = parser.parse_args()
    if unknown := set(options.kernels) - set(ALL_KERNELS):
        parser.error(f"{min(unknown)} is not one of {', '.join(ALL_KERNELS)}")
    if options.tune < 0:
        parser.error("--tune takes a number of trials, such as 40")
    gpu = devices()[0]
    if not gpu.id.startswith("cuda"):
        print("This benchmark needs an NVIDIA or AMD GPU, and torch finds none. Nothing was measured.")
        return 2

    cache = "hot" if options.hot else "cold"
    print(f"{gpu.name}, torch {torch.__version__}, Triton {triton.__version__}; medians, {cache} cache")
    names, ratios, sound = options.kernels or list(ALL_KERNELS), {}, True
    for name in names:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                found = measure(
                    {"kernel": name, "cache": cache, "exclude": MLX, "max_seconds": 3}, gpu, options.tune
                )
        except KprofError as error:
            print(f"\n{name} failed: {error}")
            sound = False
            continue
        assert found.facts
        sound &= all(each.outcome in ("measured", "not_run") for each in found.facts.implementations)
        if (ratio := show(found)) is not None:
            ratios[name] = ratio
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        print(
            f"\nOver the best other, in {len(ratios)} of {len(names)} kernels: geometric mean "
            f"{statistics.geometric_mean(ratios.values()):.2f}, worst {ratios[worst]:.2f} ({worst})"
        )
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
