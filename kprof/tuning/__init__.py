"""The Triton engine: workers, their journal, screening, checking and search."""
