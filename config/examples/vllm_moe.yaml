# Tunes the fused MoE of the vLLM that is installed beside kprof, and writes the file that vLLM loads.
# Install kprof with the `triton` extra alone: `torch` asks for a newer transformers than vLLM allows.
# It needs the GPU that you serve on. To see what fits another, add `target: h100`.
experiments:
  - name: vllm-moe
    kind: sweep
    kernel: vllm_moe.py:kernel # For an fp8 or int8 model, vllm_moe.py:quantised.
    model: ibm-granite/granite-3.1-1b-a400m-instruct # Only its config.json is fetched.
    tensor_parallel: 1
    tokens: [1, 4, 16, 64, 256, 1024, 4096]
    budget: 100 # Trials for each token count, out of 1,920 configs. Each starts from those before it.
