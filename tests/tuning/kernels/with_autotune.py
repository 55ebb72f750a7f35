"""A matmul under `@triton.autotune`, which takes a fixed time on a stand-in GPU."""

import dataclasses

import triton

from tests.tuning import stand_in
from tests.tuning.kernels.ordinary import plain, tuned_product


def launch(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    tuned_product[lambda given: (triton.cdiv(m, given["M"]), triton.cdiv(n, given["N"]))](a, b, c, m, n, k)
    stand_in.replay(1)
    return c


kernel = dataclasses.replace(plain, launch=launch, reference=lambda a, b: stand_in.replay(2) or a @ b)
