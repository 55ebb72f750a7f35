"""`torch.save` and `torch.load` on the stand-in. A file must not turn an unknown value into a known zero."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from kprof.tuning.correctness import tensors_in
from kprof.tuning.fake_tensors import GPU, memory_of

_FILE_CLOCK_S = 2  # The coarsest step of a file system's clock.


@contextlib.contextmanager
def saving_unknowns(note: Callable[[], None]) -> Iterator[None]:
    """Once an unknown value is saved, all that is loaded is unknown, but for older files: it may be moved."""
    save, load, why = torch.save, torch.load, None
    started = time.time() - _FILE_CLOCK_S

    def saving(obj: object, *args: Any, **kwargs: Any) -> None:
        nonlocal why
        if unknown := next(filter(None, (memory.get("unknown") for memory in _memories(obj))), None):
            why = unknown
            note()
        save(obj, *args, **kwargs)

    def loading(f: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = load(f, *args, **kwargs)
        older = isinstance(f, str | os.PathLike) and Path(f).stat().st_mtime < started
        for memory in _memories(loaded) if why and not older else ():
            memory["unknown"] = why
        return loaded

    torch.serialization.register_package(0, _saved_from_the_gpu, _loaded_on_the_gpu)
    with mock.patch.multiple(torch, save=saving, load=loading):
        yield


def _memories(saved: object) -> list[dict[str, Any]]:
    if isinstance(saved, torch.TypedStorage):  # `pickle` saves each tensor's storage by itself.
        return [vars(saved._untyped_storage)]
    return [memory_of(tensor) for tensor in tensors_in(saved)]


def _saved_from_the_gpu(storage: Any) -> str | None:
    return str(GPU) if vars(storage).get("on_gpu") else None


def _loaded_on_the_gpu(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    vars(storage)["on_gpu"] = True
    return storage
