import itertools
import shutil
import subprocess
from pathlib import Path

import pytest

from kprof.hardware.gpus import ARCHITECTURES, TARGETS
from kprof.tuning.attempt import Attempt, Resources
from kprof.tuning.occupancy import occupancy
from kprof.tuning.outcomes import after_compiling

# Reads a device and a kernel from each line, and prints what NVIDIA's calculator makes of them.
ORACLE = """
#include <climits>
#include <cstdio>
#include "cuda_occupancy.h"
int main() {
    cudaOccDeviceProp p; cudaOccFuncAttributes f; cudaOccDeviceState s; cudaOccResult r;
    int threads; size_t shared;
    while (scanf("%d %d %d %zu %zu %zu %d %d %zu", &p.computeMajor, &p.computeMinor,
                 &p.maxThreadsPerMultiprocessor, &p.sharedMemPerMultiprocessor, &p.sharedMemPerBlockOptin,
                 &p.reservedSharedMemPerBlock, &threads, &f.numRegs, &shared) == 9) {
        p.maxThreadsPerBlock = 1024; p.regsPerBlock = p.regsPerMultiprocessor = 65536;
        p.warpSize = 32; p.numSms = 1; p.sharedMemPerBlock = 49152;
        f.maxThreadsPerBlock = INT_MAX; f.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
        f.maxDynamicSharedSizeBytes = p.sharedMemPerBlockOptin;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&r, &p, &f, &s, threads, shared)) return 1;
        printf("%d %u\\n", r.activeBlocksPerMultiprocessor, r.limitingFactors);
    }
}
"""
FLAGS = {"warps": 1, "registers": 2, "shared memory": 4, "blocks": 8}
NVIDIA = [name for name, t in TARGETS.items() if t.architecture.startswith("sm_") and not t.stand_in]


def kernel(warps=4, shared_bytes=0, tensor_columns=0, **figures):
    return Resources(
        kernel="k", warps=warps, shared_bytes=shared_bytes, tensor_columns=tensor_columns, **figures
    )


@pytest.fixture(scope="module")
def oracle(require, tmp_path_factory):
    headers = Path(pytest.importorskip("triton").__file__).parent / "backends/nvidia/include"
    program = tmp_path_factory.mktemp("oracle") / "occupancy"
    command = [require(shutil.which("g++"), "g++"), f"-I{headers}", "-o", program, "-x", "c++", "-"]
    subprocess.run(command, input=ORACLE, text=True, check=True)
    return program


@pytest.mark.parametrize("name", NVIDIA)
def test_equals_nvidias_calculator(oracle, name):
    target = TARGETS[name]
    sm, (major, minor) = ARCHITECTURES[target.architecture], divmod(int(target.architecture[3:]), 10)
    edges = [
        sm.shared_per_sm // blocks - sm.reserved + step for blocks in (1, 2, 3, 7) for step in (-130, 0, 1)
    ]
    registers = [*range(16, 255, 12), 33, 65, 129, 169, 255]
    grid = list(itertools.product((1, 2, 4, 6, 8, 12, 16, 32, 64), registers, (0, 1, 4096, 49153, *edges)))
    device = f"{major} {minor} {sm.warps_per_sm * 32} {sm.shared_per_sm} {sm.shared_per_block} {sm.reserved}"
    lines = "".join(f"{device} {warps * 32} {count} {shared}\n" for warps, count, shared in grid)
    answers = subprocess.run(oracle, input=lines, text=True, capture_output=True, check=True).stdout
    for (warps, count, shared), answer in zip(grid, answers.splitlines(), strict=True):
        found, (blocks, flags) = (
            occupancy(target, kernel(warps, shared, registers=count)),
            map(int, answer.split()),
        )
        assert (found.blocks, sum(FLAGS[limit] for limit in found.limits)) == (blocks, flags & 15), (
            warps,
            count,
            shared,
        )
        assert found.share == blocks * warps / sm.warps_per_sm


def test_amd_occupancy_also_counts_the_shared_memory_that_its_assembly_leaves_out():
    free = occupancy(TARGETS["mi300x"], kernel(registers=128, waves_per_simd=4))
    tight = occupancy(TARGETS["mi300x"], kernel(shared_bytes=32768, registers=128, waves_per_simd=4))
    assert (free.share, free.limits) == (0.5, ("registers",))
    assert (tight.share, tight.limits) == (0.25, ("shared memory",))


def test_tensor_memory_limits_blackwell():
    found = occupancy(TARGETS["b200"], kernel(tensor_columns=256, registers=32))
    assert (found.blocks, found.limits) == (2, ("tensor memory",))


def test_what_is_not_known_has_no_occupancy():
    assert occupancy(TARGETS["h100"], kernel()) is None
    assert occupancy(TARGETS["bi-v100"], kernel(registers=32)) is None


def test_too_many_registers_reject_and_spills_do_not():
    def row(**figures):
        return after_compiling({}, Attempt(kernels=[kernel(**figures)]), TARGETS["h100"], 232448)

    assert row(warps=16, registers=168, spill_bytes=0).reason == (
        "threads: requires 512, allowed 384 at 168 registers each"
    )
    assert row(warps=8, registers=255, spill_bytes=4000).outcome == "fits"
