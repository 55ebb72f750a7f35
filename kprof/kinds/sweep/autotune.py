"""Finds what a kernel's own `@triton.autotune` supplies beside the parameters that are swept."""

from typing import Any
from unittest import mock

from kprof.kinds.sweep.facts import Autotuned
from kprof.tuning.configs import Config


def first_configs(compiler: Any, config: Config) -> list[Autotuned]:
    """In a compiling worker: one for each autotuner that the launch goes through, unless they are alike."""
    import triton

    found: list[Autotuned] = []
    read = triton.Config.all_kwargs

    def noted(first: Any) -> Any:
        values = read(first)
        stated = {name: repr(value) for name, value in values.items() if (name, value) != ("num_ctas", 1)}
        if (seen := Autotuned(values=stated, pre_hook=bool(first.pre_hook))) not in found:
            found.append(seen)
        return values

    # `PinnedLaunch` reads this config alone.
    with mock.patch.object(triton.Config, "all_kwargs", noted):
        compiler.launches_triton(config)
    return found
