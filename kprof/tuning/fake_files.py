"""`torch.save` and `torch.load` on the stand-in. A file must not turn an unknown value into a known zero."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from kprof.tuning.correctness import tensors_in
from kprof.tuning.fake_tensors import memory_of, why_unknown


@contextlib.contextmanager
def saving_unknowns(note: Callable[[], None]) -> Iterator[None]:
    """Once an unknown value is saved, all that is loaded is unknown: the file may have been moved since."""
    save, load, why = torch.save, torch.load, None

    def saving(obj: object, *args: Any, **kwargs: Any) -> None:
        nonlocal why
        if unknown := why_unknown(list(tensors_in(obj))):
            why = unknown
            note()
        save(obj, *args, **kwargs)

    def loading(*args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        for tensor in tensors_in(loaded) if why else ():
            memory_of(tensor)["unknown"] = why
        return loaded

    torch.serialization.register_package(0, lambda storage: None, _loaded_on_the_gpu)
    with mock.patch.multiple(torch, save=saving, load=loading):
        yield


def _loaded_on_the_gpu(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    vars(storage)["on_gpu"] = True
    return storage
