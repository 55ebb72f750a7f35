"""Fetching models, running them on each backend, and counting their bytes and FLOPs."""
