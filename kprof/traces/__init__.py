"""Reads profilers' traces, and turns them into measurements. Only `torch_profiler` loads a framework."""
