# How a language model scales with context and batch on one GPU, and whether the host holds it back.
#   kprof run config/examples/llm_on_one_gpu.yaml
# docs/reference.md lists the keys. Without a CUDA or ROCm GPU, these jobs are skipped.
experiments:
  # Nine jobs, charted as tokens/s against each axis. One that cannot fit is refused before it loads.
  - name: scaling
    kind: llm
    model: ibm-granite/granite-3.1-1b-a400m-instruct # A hub id or a folder. A gated model needs HF_TOKEN.
    device: cuda # The first GPU. `cuda:1` is the second.
    dtype: bfloat16
    context: [128, 1k, 4k]
    batch: [1, 4, 16]
    breakdown: decode

  # Eager against a CUDA graph and torch.compile, with and without int8 weights.
  - name: deployed
    kind: llm
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    device: cuda
    mode: [eager, graph, compiled]
    quantize: [null, 8]

  # What an 8B model would do here, from its config.json alone. Its weights take 16 GB.
  - name: qwen3-8b
    kind: llm
    model: Qwen/Qwen3-8B
    weights: random
    device: cuda
    context: 1k
    batch: [1, 16]
