"""`kind: estimate`: whether a model fits GPUs that are not here, and how fast it should be on them."""
