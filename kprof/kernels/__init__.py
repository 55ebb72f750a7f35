"""The `Kernel` type, and the built-in kernels: one per file, listed in `kprof.kernels.registry`."""
