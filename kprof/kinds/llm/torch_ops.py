"""Watches the ops that torch dispatches on the host, with the kernels that inductor generates for a CPU."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from kprof.measure.signposts import CallSite, Signposts

_GENERATED = "cpp_fused"


class HostOp(NamedTuple):
    start_ms: float
    end_ms: float
    name: str


@contextlib.contextmanager
def watching_ops(ops: list[HostOp]) -> Iterator[None]:
    """Adds to `ops` on leaving. Some are within others."""
    profiler = torch.autograd.profiler.profile(use_kineto=True)
    with Signposts(_generated_kernels(), _recorded).installed(), profiler:
        yield
    events = profiler.kineto_results.events() if profiler.kineto_results else []
    origin_ns = events[0].start_ns() if events else 0
    ops += [
        HostOp((event.start_ns() - origin_ns) / 1e6, (event.end_ns() - origin_ns) / 1e6, event.name())
        for event in events
        if "::" in event.name() or event.name().startswith(_GENERATED)
    ]


def _generated_kernels() -> list[CallSite]:
    """The profiler does not see them. Inductor can build that in, but it would then compile other code."""
    inductor = sys.modules.get("torch._inductor.codecache")  # Slow to import, and an eager job has no need.
    return [
        CallSite(module, name, method=name)
        for module in (inductor.PyCodeCache.modules if inductor else ())
        for name in vars(module)
        if name.startswith(_GENERATED)
    ]


def _recorded(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with torch._C._profiler._RecordFunctionFast(site.stage):
        return call(*args, **kwargs)
