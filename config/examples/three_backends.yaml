# One model on torch, MLX and llama.cpp, side by side in one report.
#   kprof run config/examples/three_backends.yaml
# docs/llama-cpp.md says how kprof finds llama.cpp. A backend that is not installed is skipped.
experiments:
  - name: checkpoint
    kind: llm
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    backend: [torch, mlx]
    dtype: float32 # 16-bit matmuls are slow on most CPUs. On a GPU, leave this out.
    context: 64

  # The same model, as GGUF files on the hub. For one of your own, give its path, and no `file`.
  - name: gguf
    kind: llm
    model: bartowski/SmolLM2-135M-Instruct-GGUF
    file: [Q4_K_M, Q8_0]
    backend: llama.cpp
    context: 64
