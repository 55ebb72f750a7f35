# Profiles a module of your own, eagerly and as a replay.
#   kprof run config/examples/my_module.yaml
# docs/reference.md describes every key, and docs/replay.md has an example in torch.
experiments:
  - name: block
    kind: module
    # A function that returns (module, arguments). The backend follows from its imports: this one needs MLX.
    # Editing the file, or a local module that it imports, makes the job stale.
    source: my_block.py:build
    dtype: [float32, float16] # A job for each.
    # depends: [weights.safetensors]   # Other files that it reads.
    # input: inputs.npz                # Real arrays in place of the arguments that `build` returns.
