"""The shape and the dtype at which a CPU is timed, for a kernel that was sized for a GPU."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from kprof.records.dtypes import HALF_TYPES
from kprof.tuning.correctness import tensors_in
from kprof.tuning.problem import Problem

# About a tenth of a second on two cores, and 64 MiB of float32.
MAX_FLOPS, MAX_ELEMENTS = 5e9, 2**24
NARROW = (torch.float16, torch.bfloat16)  # Most CPUs emulate these, many times more slowly.


def cpu_shape(problem: Problem) -> dict[str, Any]:
    """The kernel's `cpu_shape`, or else halved until it is small. A size that the config sets is kept."""
    shape, kept = in_float32(problem.shape), problem.settings.shape_changes()
    if (stated := problem.kernel.cpu_shape) is not None:
        for key in stated.keys() - kept.keys():
            shape[key] = min(stated[key], shape[key]) if type(stated[key]) is int else stated[key]
        return shape
    # What `check_shape` changes is known to be free to change.
    least = {k: v for k, v in (problem.kernel.check_shape or {}).items() if type(v) is int and k not in kept}
    while _too_large(problem, shape):
        keys = [key for key in least if shape[key] % 2 == 0 and shape[key] >= 2 * max(1, least[key])]
        if not keys:
            break
        shape[max(keys, key=shape.__getitem__)] //= 2
    return shape


def in_float32(shape: Mapping[str, Any]) -> dict[str, Any]:
    dtype = shape.get("dtype")
    if isinstance(dtype, str) and dtype in HALF_TYPES:
        return {**shape, "dtype": "float32"}
    return {**shape, "dtype": torch.float32} if dtype in NARROW else dict(shape)


def _too_large(problem: Problem, shape: Mapping[str, Any]) -> bool:
    with contextlib.suppress(Exception):
        if problem.kernel.flops and problem.kernel.flops(**shape) > MAX_FLOPS:
            return True
        on_meta = problem.arguments(torch.device("meta"), shape)
        return sum(map(torch.numel, tensors_in(on_meta))) > MAX_ELEMENTS
    return False
