# The feed-forward blocks of a GGUF file, on ggml. Set `model` first. docs/reference.md has each key.
#   snakemake --cores 1 report --configfile config/examples/gguf_ffn.yaml
experiments:
  # Every layer in order, each tensor in the type that the file gives it.
  - name: mine
    kind: ffn
    model: my-model-Q4_K_M.gguf # Of a split file, name any part.
    # Or one on the hub:
    # model: owner/name-GGUF
    # file: Q4_K_M
    tokens: [1, 6] # A decode step, and a speculative step or small batch.
    repack: [false, true] # As mapped, and in the layout that llama.cpp gives them on loading.
    # libggml: ~/llama.cpp/build/bin # The build that you ship.
