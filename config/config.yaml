# The default tour. It is sized for two CPU cores: on a GPU, raise the contexts to those that you serve.
# examples/slow_tour.yaml has the jobs that take longer there. Every key is described in docs/reference.md.
experiments:
  # A mixture of experts: 24 layers, 32 experts, top 8. The download is 2.7 GB.
  - name: granite
    kind: llm
    model: ibm-granite/granite-3.1-1b-a400m-instruct
    revision: 0da7a48b0276d500ce5922fd2b33944091fc6c09
    backend: torch
    context: 16 # The prompt's length in prefill, and the cache's depth in decode.
    max_seconds: 7 # For each phase, and as long again while its samples fail a check.

  # Granite's experts as Q4_K and Q6_K, on ggml's own kernels. It needs the `gguf` extra.
  - name: ffn
    kind: ffn
    model: ibm-granite/granite-3.1-1b-a400m-instruct
    revision: 0da7a48b0276d500ce5922fd2b33944091fc6c09
    layers: [0, 6, 12, 18] # Without this, all of them.
    tokens: 1
    max_seconds: 3

  # A small dense model: 270 MB. A list makes one job for each value.
  - name: smollm2
    kind: llm
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    backend: [torch, mlx]
    context: 8
    max_seconds: 7

  # Which configs of a Triton kernel fit each GPU. Neither has to be present; one that is, is timed.
  - name: attention
    kind: sweep
    kernel: flash_attention
    target: [h100, l40s]
    space: {BLOCK_M: [64, 128], BLOCK_N: [64, 128], num_warps: 8, num_stages: [2, 4], PRE_LOAD_V: false}
    shortlist: 2 # Without the GPU: how many to compile in full and check in Triton's interpreter.

  # Two built-in kernels in unfused PyTorch, PyTorch's best form and Triton, side by side.
  - name: kernels
    kind: kernel
    kernel: [flash_attention, fused_moe]
    target: h100 # Without a GPU: what Triton is compiled for.
    exclude: [torch_compile, mlx] # On two cores one compiles for minutes, and the other fills the budget.
    max_seconds: 2

  # A diffusion model, run eagerly and then as a captured graph. The download is 140 MB.
  - name: ddpm
    kind: diffusion
    model: google/ddpm-cifar10-32
    revision: 267b167dc01f0e4e61923ea244e8b988f84deb80
    steps: 2
    max_seconds: 8
    warmup: 0 # Listing and checking the ops has already run both phases twice.

  # A module of your own: any torch or MLX callable.
  - name: my-block
    kind: module
    source: examples/my_block.py:build_wide
    max_seconds: 2

  # A server's trace, written for kprof: no device ran it. Name your own trace instead, or a `script`.
  - name: synthetic-trace
    kind: trace
    file: synthetic_server.json

  # What Granite should take on GPUs that are not here. It reads the model's config.json alone.
  - name: granite-on-gpus
    kind: estimate
    model: ibm-granite/granite-3.1-1b-a400m-instruct
    revision: 0da7a48b0276d500ce5922fd2b33944091fc6c09
    target: [l4, rtx4090, h100, mi300x]
    batch: [1, 32]
