"""`kind: ffn`: the stages of a model's feed-forward blocks, on ggml's kernels."""
