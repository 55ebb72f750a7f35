"""Launch code that a dry run or the interpreter could misjudge. The parameter `way` picks one kind."""

import dataclasses

import torch
import triton
import triton.language as tl

import kprof
from tests.tuning import stand_in


@triton.jit
def double(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < size).to(tl.float32) * 2, at < size)


@triton.jit
def count(lengths_ptr, total_ptr):
    pointers = lengths_ptr + tl.arange(0, 2)
    tl.atomic_add(total_ptr, tl.sum(tl.load(pointers)))


def doubled(x, size=None, kernel=double):
    out, size = torch.empty_like(x), len(x) if size is None else size
    kernel[lambda given: (triton.cdiv(size, given["BLOCK"]),)](x, out, size, BLOCK=16)
    return out


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    lengths: torch.Tensor


def reading(read):
    def launch(batch):
        total = batch.lengths.new_zeros(1)
        count[(1,)](batch.lengths, total)
        size = read(total, batch.lengths)
        return doubled(batch.x, size) if size else batch.x

    return launch


def _or_zero(total, lengths):
    try:
        return int(total)
    except Exception:
        return 0


def insisting(batch):
    assert batch.x.dtype == torch.bfloat16, "bfloat16 only"
    return doubled(batch.x)


def fixed_grid(batch):
    out = torch.empty_like(batch.x)
    double[(triton.cdiv(len(out), 64),)](batch.x, out, len(out), BLOCK=64)
    return out


WAYS = {
    "plain": lambda batch: doubled(batch.x),
    "item": reading(lambda total, lengths: total.item()),
    "tolist": reading(lambda total, lengths: total.cpu().tolist()[0]),
    "derived": reading(lambda total, lengths: int(torch.zeros(2)[:1].copy_(total + 0).numpy()[0])),
    "mask": reading(lambda total, lengths: len(lengths[total.expand(2) > 0])),
    "caught": reading(_or_zero),
    "reads an input": reading(lambda total, lengths: (lengths[total * 0], lengths.sum().item())[1]),
    "torch when small": lambda batch: batch.x * 2 if len(batch.x) < 1000 else doubled(batch.x),
    "asserts bfloat16": insisting,
    "reads bits": lambda batch: doubled(batch.x.view(torch.bfloat16)),
    "fixed grid": fixed_grid,
}


def _inputs(device, size):
    return Batch(
        torch.randn(size, device=device, dtype=torch.bfloat16), torch.tensor([1, size - 1], device=device)
    )


kernel = kprof.Kernel(
    inputs=_inputs,
    launch=lambda batch, way: WAYS[way](batch),
    reference=lambda batch: batch.x * 2,
    space={"way": ["plain"], "BLOCK": [32]},
    shape={"size": 4096},
    check_shape={"size": 100},
)


def _gpu_only(batch):
    raise NotImplementedError("no kernel for the CPU")


gpu_reference = dataclasses.replace(kernel, reference=_gpu_only)


def _replayed(batch):
    stand_in.replay(1.0)
    return fixed_grid(batch)


# Larger blocks repeat work under its grid, and every answer is right.
overlapping = dataclasses.replace(
    kernel, launch=_replayed, space={"BLOCK": [64, 128, 256]}, shape={"size": 100}
)
