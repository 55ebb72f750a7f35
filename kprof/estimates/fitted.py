"""The constants that `benchmarks/estimate_steps.py --write` fitted. Do not edit them by hand.

Those of kernels come from the times of vLLM's ops that NVIDIA's aiconfigurator recorded on eight GPUs
(ai-dynamo/aiconfigurator, Apache-2.0). An engine's, and the ranges, come from SemiAnalysis's InferenceMAX
results of October 2025 for three models on six GPUs (Apache-2.0).
"""

from kprof.estimates.constants import Constants, Engine
from kprof.estimates.ops import Efficiency

FITTED = Constants(
    fitted={
        "all-reduce": Efficiency(
            floor_us=4.94, bandwidth=0.61, compute=1, overlap=1, element_ns=0, step_us=0.27
        ),
        "decode attention": Efficiency(
            floor_us=11.1, bandwidth=0.904, compute=0.244, overlap=1.62, element_ns=1.51, step_us=0.604
        ),
        "gemm": Efficiency(
            floor_us=2.24, bandwidth=0.9, compute=0.798, overlap=1.89, element_ns=0, step_us=1.05
        ),
        "moe": Efficiency(
            floor_us=28.1, bandwidth=0.943, compute=0.427, overlap=1.31, element_ns=0.0104, step_us=0.0
        ),
        "prefill attention": Efficiency(
            floor_us=9.13, bandwidth=0.923, compute=0.578, overlap=1.47, element_ns=0.34, step_us=12.6
        ),
        "quantised gemm": Efficiency(
            floor_us=5.49, bandwidth=0.841, compute=0.646, overlap=1.94, element_ns=0.175, step_us=1.76
        ),
        "slow all-reduce": Efficiency(
            floor_us=0.157, bandwidth=0.442, compute=1, overlap=1, element_ns=0, step_us=5.11
        ),
    },
    engine=Engine(gap_us=1.48, sequence_us=17.7, evenness=0.25, amd_factor=1.29),
    spreads={
        "dense on AMD": 0.187,
        "dense on NVIDIA": 0.169,
        "moe on AMD": 0.306,
        "moe on NVIDIA": 0.241,
        "corrected": 0.121,
        "gemm": 0.199,
    },
)
