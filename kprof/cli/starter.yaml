# yaml-language-server: $schema=kprof.schema.json
# `kprof run` measures what is stale, and writes reports/report.html. Relative paths start at this file.
experiments:
  # Prefill and decode of a language model. This one is a 270 MB download.
  - name: smollm2
    kind: llm
    model: HuggingFaceTB/SmolLM2-135M-Instruct # A Hugging Face id, or a folder.
    backend: [torch, mlx] # A list makes one job for each value. A backend that is not installed is skipped.
    context: 8 # The prompt's length, and the cache's depth in decode. On a GPU, use what you serve: [512, 4k].
    max_seconds: 5 # For each phase.

  # # Your own torch or MLX module, eagerly and as a captured graph. build() returns (module, arguments).
  # - name: mine
  #   kind: module
  #   source: my_model.py:build

  # # The feed-forward blocks of a GGUF file, on ggml's kernels.
  # - name: ffn
  #   kind: ffn
  #   model: models/my-model-Q4_K_M.gguf

  # # PyTorch, torch.compile, MLX and Triton side by side.
  # - name: softmax
  #   kind: kernel
  #   kernel: masked_softmax

  # # Which configs of a Triton kernel fit a GPU. If the GPU is here, they are timed.
  # - name: attention
  #   kind: sweep
  #   kernel: flash_attention
  #   target: h100

  # # A Tenstorrent CSV, or a PyTorch profiler trace.
  # - name: captured
  #   kind: trace
  #   file: ops_perf_results.csv
