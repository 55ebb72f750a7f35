# What the default config leaves out to stay short on two CPU cores. There, this takes some minutes more.
#   kprof run config/examples/slow_tour.yaml
experiments:
  # MLX's CPU backend takes most of a second for each token of this model, in prefill too.
  - name: granite-4bit
    kind: llm
    model: ibm-granite/granite-3.1-1b-a400m-instruct
    revision: 0da7a48b0276d500ce5922fd2b33944091fc6c09
    backend: mlx
    quantize: 4
    context: 4
    breakdown: decode
    max_seconds: 30

  # Granite's experts for a few tokens at once, as in speculative decoding.
  - name: ffn
    kind: ffn
    model: ibm-granite/granite-3.1-1b-a400m-instruct
    revision: 0da7a48b0276d500ce5922fd2b33944091fc6c09
    layers: [0, 6, 12, 18]
    tokens: 6

  # Every built-in kernel, on MLX too.
  - name: kernels
    kind: kernel
    kernel: all
    target: h100
    exclude: torch_compile # Remove this line to compare it too. On two cores it compiles for minutes.
    max_seconds: 5

  # The diffusion model with as many steps as a real image takes.
  - name: ddpm
    kind: diffusion
    model: google/ddpm-cifar10-32
    revision: 267b167dc01f0e4e61923ea244e8b988f84deb80
    steps: 11
    max_seconds: 40
