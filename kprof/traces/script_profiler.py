"""The process that runs a script under torch's profiler. Arguments: the trace, the script, and its own."""

import runpy
import sys
import threading
import warnings
from collections import defaultdict
from itertools import count
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch

from kprof.traces.annotations import MODULE


class _ModuleRanges(threading.local):
    """Names modules as `with_stack` does. That would also record each Python call of every import."""

    def __init__(self) -> None:
        self._names: WeakKeyDictionary[torch.nn.Module, str] = WeakKeyDictionary()
        self._numbers: dict[str, count[int]] = defaultdict(count)
        self._open: list[Any] = []

    def enter(self, module: torch.nn.Module, *_: object) -> None:
        if not torch.compiler.is_compiling():
            if module not in self._names:
                name = type(module).__name__
                self._names[module] = f"{MODULE}{name}_{next(self._numbers[name])}"
            self._open.append(torch.profiler.record_function(self._names[module]).__enter__())  # type: ignore[no-untyped-call]

    def leave(self, *_: object) -> None:
        if not torch.compiler.is_compiling() and self._open:
            self._open.pop().__exit__(None, None, None)


def main() -> None:
    trace, *sys.argv = sys.argv[1:]
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    ranges = _ModuleRanges()
    warnings.filterwarnings("ignore", "Using `torch.compile.* when there are global hooks")  # These ones.
    torch.nn.modules.module.register_module_forward_pre_hook(ranges.enter)
    torch.nn.modules.module.register_module_forward_hook(ranges.leave, always_call=True)
    activities = [torch.profiler.ProfilerActivity.CPU]
    if torch.accelerator.is_available():
        activities = list(torch.profiler.supported_activities())  # type: ignore[no-untyped-call]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profiler:
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise
    profiler.export_chrome_trace(trace)


if __name__ == "__main__":
    main()
