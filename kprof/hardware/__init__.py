"""The one table of GPUs."""
