# Sweeps of the built-in kernels. Each is timed if its target is this machine's GPU, and otherwise pruned and
# checked. docs/reference.md describes every key.
experiments:
  # Large tiles and deep pipelines. Each stage buffers another block of keys and values.
  - name: deep-attention
    kind: sweep
    kernel: flash_attention
    target: [h100, l40s]
    space:
      BLOCK_M: [64, 128]
      BLOCK_N: [64, 128]
      num_warps: [4, 8]
      num_stages: [2, 3, 4, 5]

  # A GPU that Triton cannot compile for, and what a smaller limit would cost on it.
  - name: small-gpu
    kind: sweep
    kernel: prefix_prefill
    target: bi-v100
    space: {num_stages: 1}
    shared_limit: [32768, 49152]

  # Every built-in kernel at one model's sizes, as one of two GPUs sees them.
  - name: granite
    kind: sweep
    kernel: all
    model: ibm-granite/granite-3.1-1b-a400m-instruct
    tensor_parallel: 2
    target: mi300x
    budget: 30

  # Your own launch code, on a GPU described by its limits.
  - name: mine
    kind: sweep
    kernel: my_matmul.py:matmul
    target: {name: next-gpu, architecture: sm_90, shared_bytes: 131072}
    shape: {m: [16, 4096]}
