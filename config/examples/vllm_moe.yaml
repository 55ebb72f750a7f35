# Tunes the fused MoE of the vLLM that is installed beside kprof, and writes the file that vLLM loads.
# It needs the GPU that you serve on. To see what fits another, add `target: h100`.
experiments:
  - name: vllm-moe
    kind: sweep
    kernel: vllm_moe.py:kernel
    model: ibm-granite/granite-3.1-1b-a400m-instruct # Only its config.json is fetched.
    tensor_parallel: 1
    tokens: [1, 8, 32, 128, 512, 2048]
    budget: 200 # Trials for each token count, out of 1,920 configs.
