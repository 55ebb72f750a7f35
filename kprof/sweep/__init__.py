"""Keeps the import `kprof.sweep.search`, which is public."""
