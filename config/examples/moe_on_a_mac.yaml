# Where a mixture of experts spends a token on Apple's GPU: router, experts, attention and head.
#   kprof run config/examples/moe_on_a_mac.yaml
# docs/reference.md lists the keys. Without an Apple GPU, these jobs are skipped.
experiments:
  # Fewer bits against a longer context. An MLX conversion from the hub needs no `quantize`.
  - name: granite
    kind: llm
    model: ibm-granite/granite-3.1-1b-a400m-instruct
    backend: mlx
    device: metal
    quantize: [4, 8]
    context: [128, 1k, 4k]

  # MLX beside torch, in the checkpoint's 16 bits.
  - name: backends
    kind: llm
    model: ibm-granite/granite-3.1-1b-a400m-instruct
    backend: [mlx, torch]
    device: metal
    context: 128

  # A larger model before you download it: only its config.json is fetched, and routing is not real.
  # Its weights take 17 GB. A Mac with less memory skips it, and gives both sizes.
  - name: qwen3-30b
    kind: llm
    model: Qwen/Qwen3-30B-A3B
    weights: random
    backend: mlx
    device: metal
    quantize: 4
    context: 1k
