"""Fits an engine's constants to served decode steps, and gives the errors on GPU families that no fit saw.

    python benchmarks/estimate_steps.py FOLDER [--write]    # FOLDER/gpu_times and FOLDER/model_configs

`--write` stores the constants of a fit to all GPUs in kprof/estimates/fitted.py.

A step's time is the median gap between tokens. Its context is 0.9 of the prompt and half the output, as the
benchmark draws lengths from 80 to 100% of those stated. These points are left out, whatever their errors:
  - Dynamo's, where prefill and decode have GPUs of their own, with expert parallelism and speculation;
  - those whose batch does not fit by kprof's own count;
  - those of an engine that streams several tokens at once, unless the output is 8 times the prompt. There
    the time per output token is used, since other requests' prefills add little to it.
"""

import collections
import dataclasses
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from estimate_ops import family, fit_kernels, read_times, report, unseen_errors
from scipy.optimize import least_squares

from kprof.backends.torch import quieten_libraries
from kprof.estimates import fitted
from kprof.estimates.constants import Constants, Engine
from kprof.estimates.deployment import Deployment
from kprof.estimates.model import error_group, estimate_step
from kprof.estimates.parts import GAPS, HOST
from kprof.hardware.sheets import SHEETS

DENSE_TARGET, OTHER_TARGET, CURVE_TARGET, HELD_TARGET = (0.10, 0.25), (0.15, 0.35), (0.05, 0.15), (0.75, 0.90)
# A curve's level differs between engines about this much more than its shape does.
SHAPE_WEIGHT = 3
RANGE_QUANTILE = 0.85
EVENNESS = (0.18, 0.25, 0.3, 0.35, 0.42, 0.5, 0.7, 1, 2)
# Llama 3.3 has the sizes of 3.1, and each of its checkpoints here was served with an fp8 cache.
CONFIGS = {"Llama": "Llama-3.1-70B-Instruct-FP8", "gpt-oss": "gpt-oss-120b", "DeepSeek": "DeepSeek-R1"}
CURVE = ["model", "gpu", "framework", "tp", "isl", "osl"]
NO_SPREADS = collections.defaultdict(float)
HEADER = '''"""The constants that `benchmarks/estimate_steps.py --write` fitted. Do not edit them by hand.

Those of kernels come from the times of vLLM's ops that NVIDIA's aiconfigurator recorded on eight GPUs
(ai-dynamo/aiconfigurator, Apache-2.0). An engine's, and the ranges, come from SemiAnalysis's InferenceMAX
results of October 2025 for three models on six GPUs (Apache-2.0).
"""

from kprof.estimates.constants import Constants, Engine
from kprof.estimates.ops import Efficiency

'''


def read_served(folder: Path) -> pd.DataFrame:
    quieten_libraries()
    from kprof.models.meta import read_costs

    costs = {word: read_costs(folder / "model_configs" / name, name) for word, name in CONFIGS.items()}

    @cache
    def deployment(model: str, gpu: str, gpus: int, precision: str) -> Deployment:
        [word] = (word for word in CONFIGS if word in model)
        return Deployment(costs[word], SHEETS[gpu], gpus, "4-bit" if precision == "fp4" else precision)

    every = pd.read_csv(folder / "gpu_times" / "served.csv")
    points = every[~every.framework.str.startswith("dynamo")]
    chunked = points.median_itl_s > 3 * points.median_tpot_s
    points = points.assign(
        ms=1e3 * points.median_itl_s.where(~chunked, points.median_tpot_s),
        context=(0.9 * (points.isl + points.osl / 2)).astype(int),
        on=[deployment(p.model, p.gpu, p.tp, p.precision) for p in points.itertuples()],
    )
    timed = points[~chunked | (points.osl >= 8 * points.isl)]
    kept = timed[[p.on.fits(p.context, p.conc) for p in timed.itertuples()]]
    print(
        f"{len(kept)} of {len(every)} points. Left out: {len(every) - len(points)} of Dynamo, "
        f"{len(points) - len(timed)} streamed in chunks, {len(timed) - len(kept)} that do not fit"
    )
    return kept.assign(family=[family(on.sheet) for on in kept.on], group=list(map(error_group, kept.on)))


def estimates(points: pd.DataFrame, constants: Constants) -> list:
    return [estimate_step(p.on, "decode", p.context, p.conc, constants) for p in points.itertuples()]


def fit_engine(points: pd.DataFrame, kernels: dict) -> Engine:
    """A step's time is linear in the gap and the cost of a sequence, so each evenness needs one pass."""
    amd, observed, fits = points.group.str.endswith("AMD").to_numpy(), np.log(points.ms.to_numpy()), []
    curves = points.groupby(CURVE).ngroup().to_numpy()
    for evenness in EVENNESS:
        unit = estimates(points, Constants(kernels, Engine(1, 1, evenness, 1), NO_SPREADS))
        whole, gaps, host = np.array([(e.ms, e.parts[GAPS].ms, e.parts[HOST].ms) for e in unit]).T

        def errors(x: np.ndarray, whole=whole, gaps=gaps, host=host) -> np.ndarray:
            logs = np.log((whole + (x[0] - 1) * gaps + (x[1] - 1) * host) * np.where(amd, x[2], 1)) - observed
            levels = (np.bincount(curves, logs) / np.bincount(curves))[curves]
            return np.concatenate([levels, SHAPE_WEIGHT * (logs - levels)])

        found = least_squares(errors, [1, 10, 1], bounds=(0, 100), loss="soft_l1", f_scale=0.1)
        gap_us, sequence_us, amd_factor = (float(f"{x:.3g}") for x in found.x)
        fits.append((found.cost, Engine(gap_us, sequence_us, evenness, amd_factor)))
    return min(fits, key=lambda fit: fit[0])[1]


def curve_errors(points: pd.DataFrame, column: str) -> pd.Series:
    """Of every point, corrected by each other point of its curve in turn."""
    errors = []
    for _, curve in points.groupby(CURVE):
        ratios = (curve.ms / curve[column]).to_numpy()
        errors += list((ratios[:, None] / ratios - 1)[~np.eye(len(curve), dtype=bool)])
    return pd.Series(errors)


def spread(errors: pd.Series) -> float:
    return round(float(np.log1p(errors).abs().quantile(RANGE_QUANTILE)), 3)


def spreads(points: pd.DataFrame, times: pd.DataFrame) -> dict[str, float]:
    found = {group: spread(own.error) for group, own in points.groupby("group")}
    gemms = times.error[times.group == "gemm, bfloat16, layer-sized"]
    return found | {"corrected": spread(curve_errors(points, "modelled_ms")), "gemm": spread(gemms)}


def main(folder: Path, write: bool) -> bool:
    times, points = read_times(folder / "gpu_times"), read_served(folder)
    times["error"], unseen = unseen_errors(times[times.kernel == "gemm"]), {}
    for name, own in points.groupby("family"):
        kernels = fit_kernels(times, without=name)
        unseen[name] = Constants(kernels, fit_engine(points[points.family != name], kernels), NO_SPREADS)
        found = estimates(own, unseen[name])
        points.loc[own.index, ["modelled_ms", "plain_ms"]] = [(e.ms, e.roofline_ms) for e in found]
    points["error"], points["plain"] = points.modelled_ms / points.ms - 1, points.plain_ms / points.ms - 1
    held = []
    for name, own in points.groupby("family"):
        widths = spreads(points[points.family != name], times[times.family != name])
        found = estimates(own, dataclasses.replace(unseen[name], spreads=widths))
        held += [e.low_ms <= ms <= e.high_ms for e, ms in zip(found, own.ms, strict=True)]

    def check(title: str, pattern: str, target: tuple[float, float] | None = None) -> bool:
        own = points[points.group.str.contains(pattern)]
        return report(title, own.error, own.plain, target)

    curves = (curve_errors(points, column) for column in ("modelled_ms", "plain_ms"))
    met = [
        check("dense on NVIDIA", "dense on NVIDIA", DENSE_TARGET),
        check("MoE", "moe", OTHER_TARGET),
        check("AMD", "AMD", OTHER_TARGET),
        *(check(f"  {group}", group) for group in ("moe on NVIDIA", "moe on AMD", "dense on AMD")),
        report("from one measured point", *curves, CURVE_TARGET),
        HELD_TARGET[0] <= np.mean(held) <= HELD_TARGET[1],
    ]
    print(f"the range holds {np.mean(held):.1%}  target 75 to 90%{'' if met[-1] else '  MISSED'}")
    if write:
        kernels = fit_kernels(times)
        constants = Constants(kernels, fit_engine(points, kernels), spreads(points, times))
        Path(fitted.__file__).write_text(f"{HEADER}FITTED = {constants!r}\n")
        subprocess.run(["ruff", "format", "-q", fitted.__file__], check=True)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), "--write" in sys.argv))
