"""How much of the decode step the breakdown covers, and what instrumenting costs, on real models.

The step, the step again as a control, and the breakdown's own runs are sampled interleaved in one process.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from kprof.backends import find_devices, open_device
from kprof.kinds.llm import run as llm
from kprof.kinds.llm.module_tree import find_blocks
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.breakdown import TOLERANCE, coverage, with_remainder
from kprof.measure.sampler import Budget, sample, wall_timer
from kprof.models.download import model_folder, resolve
from kprof.plan.config import load_config
from kprof.plan.host import this_host
from kprof.records.stats import estimate, paired_ratio
from kprof.records.timing import OTHER
from kprof.report.formatting import change

MAX_OVERHEAD = 0.03


def measure(settings: LlmSettings, seconds: float) -> bool:
    folder = model_folder(resolve(settings.model_source()))
    device = open_device(settings.backend, find_devices(settings.backend)[0], this_host().threads)
    model = llm.load(folder, settings, device).model
    with model.running():
        llm.fill_cache(model, device)
        step = llm.decode_case(model)
        breakdown = model.breakdown(step, find_blocks(model.tree))
        cases = [step, replace(step, name="control"), *breakdown.cases]
        timings = sample(cases, wall_timer(device), Budget(max_seconds=seconds, margin=0))
    plain = timings["decode"].samples_ms
    spans = with_remainder([span for span, _ in breakdown.parts(timings)], timings["decode"])
    layers = [sum(run) for run in zip(*(s.samples_ms for s in spans if s.layer_kind != OTHER), strict=True)]
    paired, met = paired_ratio(layers, plain), abs(coverage(spans) - 1) <= TOLERANCE
    print(f"  step: {estimate(plain).median:.1f} ms, {len(plain)} rounds on {device.info.name}")
    print(f"  layers / step: {coverage(spans):.1%} as reported; round by round {change(paired)}")
    print(f"  control / step: {change(paired_ratio(timings['control'].samples_ms, plain))}")
    if breakdown.method == "signposts":
        cost = paired_ratio(timings[breakdown.cases[0].name].samples_ms, plain)
        print(f"  instrumented / step: {change(cost)}")
        met &= cost.median - 1 <= MAX_OVERHEAD
    print(f"  {'met' if met else 'MISSED'}")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=Path(__file__).parent.parent / "config/config.yaml")
    parser.add_argument("--job", default="", help="only the jobs whose label contains this")
    parser.add_argument("--seconds", type=float, default=60, help="of sampling, for each job")
    options = parser.parse_args()
    met = []
    for job in load_config(options.config).jobs:
        if (
            isinstance(job.settings, LlmSettings)
            and options.job in job.label
            and not job.settings.skip_reason()
        ):
            print(job.label)
            met.append(measure(job.settings, options.seconds))
    sys.exit(not (met and all(met)))


if __name__ == "__main__":
    main()
