# Implementations of one operation, side by side. docs/reference.md describes every key.
experiments:
  # Your own kernel beside PyTorch and torch.compile, with the config that wins the sweep below.
  # Without the GPU the sweep has no winner, and the default config is checked and compiled.
  - name: mine
    kind: kernel
    kernel: my_matmul.py:matmul
    target: h100 # Name your own GPU, or on a machine that has it, remove this line.
    shape: {m: [16, 4096]}
    tuned_by: mine-sweep

  - name: mine-sweep
    kind: sweep
    kernel: my_matmul.py:matmul
    target: h100
    shape: {m: [16, 4096]}

  # A built-in kernel at two widths, with its inputs in memory and then in the cache.
  - name: softmax
    kind: kernel
    kernel: masked_softmax
    target: h100
    shape: {batch: 2, hidden_size: [256, 4096], temperature: 1.0}
    cache: [cold, hot]
    exclude: mlx
