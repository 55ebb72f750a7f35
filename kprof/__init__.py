"""kprof: where an inference step spends its time, and how far that is from the hardware's limit."""

__all__: list[str] = []
