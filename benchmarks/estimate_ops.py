"""Fits the constants of each kind of kernel, and gives its errors on GPU families that the fit did not see.

    python benchmarks/estimate_ops.py FOLDER    # FOLDER/gpu_times/*.csv.gz, as aiconfigurator recorded them

Left out of fits and errors, since they do not show what a good kernel takes inside a captured graph:
  - block-scaled fp8 matmuls, whose smallest calls take 60 to 400 us: the host's launches were timed;
  - all-reduces that were launched eagerly;
  - per-tensor fp8 experts on Hopper, which take five times as long as the same GPU's block-scaled ones.
Experts that are split by expert parallelism are left out too: kprof does not estimate it.
"""

import sys
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from kprof.estimates import ops
from kprof.estimates.ops import Efficiency, KernelWork, Limits, Operands
from kprof.hardware.sheets import SHEETS, Sheet
from kprof.models.layers import Experts, Heads

GEMM_TARGET = (0.10, 0.25)
ALL_GEMMS = "gemm, all but block-scaled fp8"
CHECKED = (ALL_GEMMS, "gemm, bfloat16, layer-sized")
LAYER_SIZED = 1024  # The least side of such a weight matrix.
AT_RANDOM = 1e6  # An evenness at which no expert is favoured.
FIT_ROWS = 6000
TYPES = {
    "bfloat16": Operands("bfloat16", 2),
    "fp8": Operands("fp8", 1),
    "fp8_block": Operands("fp8", 1),
    "nvfp4": Operands("fp4", 0.5 + 1 / 16),
    "int4_wo": Operands("bfloat16", 0.5 + 2.5 / 128),
    "w4a16_mxfp4": Operands("bfloat16", 0.5 + 1 / 32),
    "w4a8_mxfp4_mxfp8": Operands("fp8", 0.5 + 1 / 32),
}
# Where the search starts, and what is physically possible.
START = Efficiency(5, 0.8, 0.7, 2, 0.1, 1)
LEAST, MOST = Efficiency(0, 0.05, 0.05, 1, 0, 0), Efficiency(100, 0.95, 1, 4, 10, 100)


def family(sheet: Sheet) -> str:
    """A B300 is a B200 with more memory."""
    return sheet.architecture.replace("sm_103", "sm_100")


def recorded(folder: Path) -> Iterator[tuple[str, object, KernelWork]]:
    """What each row is an example of, the row, and its work."""

    def rows(name: str, query: str = "time_ms > 0") -> Iterator:
        return pd.read_csv(folder / f"{name}.csv.gz").fillna(0).query(query).itertuples()

    for row in rows("gemm", "gemm_dtype != 'fp8_block'"):
        size = "layer-sized" if min(row.n, row.k) >= LAYER_SIZED else "smaller"
        yield f"gemm, {row.gemm_dtype}, {size}", row, ops.matmul(row.m, row.n, row.k, TYPES[row.gemm_dtype])
    for row in rows("decode_attention"):
        shape = Heads(row.num_heads, row.num_key_value_heads, row.head_dim, row.head_dim)
        positions = min(row.step + 1, row.window_size or row.step + 1)
        size = 2 * shape.kv_heads * row.head_dim * TYPES[row.kv_cache_dtype].weight_bytes
        yield "decode attention", row, ops.decode_attention(row.batch_size, positions, shape, size, "float16")
    for row in rows("prefill_attention", "isl > 1"):
        shape = Heads(row.num_heads, row.num_key_value_heads, row.head_dim, row.head_dim)
        work = ops.prefill_attention(row.batch_size, row.isl, row.window_size, shape, "float16")
        yield "prefill attention", row, work
    for row in rows("moe", "moe_ep_size == 1 and not (moe_dtype == 'fp8' and gpu.str.startswith('h'))"):
        shape = Experts(row.num_experts, row.topk, row.hidden_size, row.inter_size, gated=True)
        active = ops.active_experts(row.num_tokens, shape.count, row.topk, AT_RANDOM)
        if row.distribution == "balanced":
            active = min(shape.count, row.num_tokens * row.topk)
        yield "moe", row, ops.experts(row.num_tokens, shape, active, row.moe_tp_size, TYPES[row.moe_dtype])
    for row in rows("all_reduce", "backend == 'vllm_graph'"):
        work = ops.all_reduce(2 * row.message_size, row.num_gpus, sheet_of(row.gpu).link_bytes_per_s)
        yield work.kernel, row, work


def sheet_of(gpu: str) -> Sheet:
    return SHEETS[gpu.removesuffix("_sxm").replace("_", "-")]


def read_times(folder: Path) -> pd.DataFrame:
    records = []
    for group, row, work in recorded(folder):
        sheet = sheet_of(row.gpu)
        figures = (1e3 * row.time_ms, ops.roofline_us(work, sheet), *ops.limits(work, sheet))
        records.append((group, work.kernel, family(sheet), *figures))
    return pd.DataFrame(records, columns=["group", "kernel", "family", "us", "roofline_us", *Limits._fields])


def modelled_us(times: pd.DataFrame, fitted: Efficiency) -> np.ndarray:
    return sum(ops.terms_us(Limits(*(times[name].to_numpy() for name in Limits._fields)), fitted))


def fit(times: pd.DataFrame) -> Efficiency:
    """To the logarithms of the times, and nearly to their median, so that outliers count for little."""
    times = times.sample(min(len(times), FIT_ROWS), random_state=0)
    observed = np.log(times.us.to_numpy())
    found = least_squares(
        lambda x: np.log(modelled_us(times, Efficiency(*x))) - observed,
        astuple(START),
        bounds=(astuple(LEAST), astuple(MOST)),
        loss="soft_l1",
        f_scale=0.1,
        x_scale=astuple(START),
        ftol=1e-6,
    ).x
    # The constant of a term that this kernel does not have is not fitted.
    unused = {"element_ns": 0} if not times.elements_per_sm.any() else {}
    unused |= {"compute": 1, "overlap": 1} if not times.flops_us.any() else {}
    return Efficiency(**vars(Efficiency(*(float(f"{x:.3g}") * (x > 1e-6) for x in found.tolist()))) | unused)


def fit_kernels(times: pd.DataFrame, without: str | None = None) -> dict[str, Efficiency]:
    return {kernel: fit(rows) for kernel, rows in times[times.family != without].groupby("kernel")}


def unseen_errors(times: pd.DataFrame) -> pd.Series:
    """NaN for a kernel that only one family has times of."""
    errors = pd.Series(np.nan, times.index)
    for name, own in times.groupby("family"):
        for kernel, fitted in fit_kernels(times, without=name).items():
            rows = own[own.kernel == kernel]
            errors[rows.index] = modelled_us(rows, fitted) / rows.us - 1
    return errors


def report(
    title: str, errors: pd.Series, plain: pd.Series, target: tuple[float, float] | None = None
) -> bool:
    (median, p90), roofline = (each.abs().quantile([0.5, 0.9]).to_numpy() for each in (errors, plain))
    met = not target or (median <= target[0] and p90 <= target[1])
    wanted = f"  target {target[0]:.0%} / {target[1]:.0%}{'' if met else '  MISSED'}" if target else ""
    print(
        f"{title:44}{len(errors):7,}  {median:6.1%} / {p90:6.1%}"
        f"  plain roofline {roofline[0]:4.0%} / {roofline[1]:4.0%}{wanted}"
    )
    return met


def main(folder: Path) -> bool:
    times = read_times(folder / "gpu_times")
    times = times.assign(error=unseen_errors(times), plain=times.roofline_us / times.us - 1).dropna()
    gemms = times[times.group.str.startswith("gemm")]
    groups = {ALL_GEMMS: gemms, **dict(list(times.groupby("group")))}
    met = [
        report(name, rows.error, rows.plain, GEMM_TARGET if name in CHECKED else None)
        for name, rows in groups.items()
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
