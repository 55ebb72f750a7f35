"""kprof: where an inference step spends its time, and how far that is from the hardware's limit."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kprof.frames import load
    from kprof.kernels.kernel import Kernel
    from kprof.measure.instrument import instrument
    from kprof.measure.labels import section, signpost
    from kprof.tuning.search import search
    from kprof.tuning.use_tuned import use_tuned

__all__ = ["Kernel", "instrument", "load", "search", "section", "signpost", "use_tuned"]

# Loaded on first use, so that `import kprof` costs nothing.
_HOMES = {
    "Kernel": "kprof.kernels.kernel",
    "load": "kprof.frames",
    "search": "kprof.tuning.search",
    "use_tuned": "kprof.tuning.use_tuned",
    "instrument": "kprof.measure.instrument",
    "section": "kprof.measure.labels",
    "signpost": "kprof.measure.labels",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'kprof' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
