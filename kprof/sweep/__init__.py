"""Sweeping a kernel's configs. Whatever imports torch or Triton runs in a worker, which may crash."""
