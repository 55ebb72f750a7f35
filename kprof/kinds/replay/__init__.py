"""`kind: module` and `kind: diffusion`: work that is timed eagerly, and as the replay of a captured graph."""
