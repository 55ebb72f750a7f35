"""Launch code as people write it, with no thought of kprof."""

import torch
import triton
import triton.language as tl

import kprof


@triton.jit
def product(
    a_ptr, b_ptr, c_ptr, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, EVEN: tl.constexpr
):
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    total = tl.zeros([M, N], tl.float32)
    for start in range(0, k, K):
        depth = start + tl.arange(0, K)
        inside = tl.full([K], True, tl.int1) if EVEN else depth < k
        a = tl.load(a_ptr + rows[:, None] * k + depth[None, :], (rows < m)[:, None] & inside[None, :], 0.0)
        b = tl.load(
            b_ptr + depth[:, None] * n + columns[None, :], inside[:, None] & (columns < n)[None, :], 0.0
        )
        total = tl.dot(a, b, total)
    tl.store(
        c_ptr + rows[:, None] * n + columns[None, :], total, (rows < m)[:, None] & (columns < n)[None, :]
    )


tuned_product = triton.autotune(
    [triton.Config({"M": 16, "N": 16, "K": 16}), triton.Config({"M": 32, "N": 32, "K": 16})], key=["m"]
)(triton.heuristics({"EVEN": lambda given: given["k"] % given["K"] == 0})(product))


def _start(function, a, b, **config):
    assert a.is_cuda
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, device=a.device, dtype=a.dtype)
    with torch.cuda.device(a.device):
        function[lambda given: (triton.cdiv(m, given["M"]), triton.cdiv(n, given["N"]))](
            a, b, c, m, n, k, **config
        )
    return c


def _inputs(device, m, n, k, dtype):
    return torch.randn(m, k, device=device, dtype=dtype), torch.randn(k, n, device=device, dtype=dtype)


def _kernel(launch, inputs=_inputs, reference=torch.matmul):
    return kprof.Kernel(
        inputs=inputs,
        launch=launch,
        reference=reference,
        space={"M": [64], "N": [64], "K": [32, 64], "num_stages": [3]},
        # 16 GiB for each operand, were they ever allocated.
        shape={"m": 2**17, "n": 2**17, "k": 2**16, "dtype": torch.float16},
        check_shape={"m": 70, "n": 50, "k": 96},
        valid=lambda config, shape: config["K"] <= shape["k"],
    )


plain = _kernel(lambda a, b, **config: _start(product, a, b, EVEN=False, **config))
autotuned = _kernel(lambda a, b: _start(tuned_product, a, b))
drops_its_config = _kernel(lambda a, b, **config: _start(product, a, b, M=16, N=16, K=16, EVEN=False))
reads_a_value = _kernel(
    lambda a, b, rows, **config: _start(product, a[: rows.max().item()], b, EVEN=False, **config),
    lambda device, m, **sizes: (*_inputs(device, m, **sizes), torch.tensor([1, m], device=device)),
    lambda a, b, rows: a @ b,
)
