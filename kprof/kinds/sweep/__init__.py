"""`kind: sweep`: the configs of a Triton kernel, pruned and then executed."""
