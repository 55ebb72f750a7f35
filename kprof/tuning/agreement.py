"""Checks an autotuner's configs against each other, where there is no reference to check them against."""

import inspect
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from kprof.tuning.correctness import difference, tensors_in
from kprof.tuning.fake_gpu import run_once
from kprof.tuning.fake_values import may_write


@dataclass
class Agreement:
    reference: Any  # The first config that ran. It is as likely to be wrong as any other.
    differing: dict[Any, str]  # How each config's output differs from the reference's.
    checked: bool  # False if only one config ran, or none was seen to write anything.


def agreement(tuner: Any, configs: Sequence[Any], kwargs: dict[str, Any]) -> Agreement:
    """Runs each config once from the same memory, and leaves that as it was. `tuner.nargs` must be set."""
    source = textwrap.dedent(inspect.getsource(tuner.base_fn))
    outputs = [
        (name, tensor.detach())
        for name, value in (tuner.nargs | kwargs).items()
        if name in tuner.arg_names and may_write(source, name) and not callable(value)
        for tensor in tensors_in(value)
    ]
    storages = {storage.data_ptr(): storage for storage in (t.untyped_storage() for _, t in outputs)}
    copies = [(each, _on_the_host(each)) for each in storages.values()]
    ran: list[Any] = []
    differing: dict[Any, str] = {}
    expected: list[torch.Tensor] = []
    post_hook = tuner.post_hook

    def compare(named: dict[str, Any], exception: Exception | None) -> None:
        """Before the autotuner's own hook, with which `restore_value` undoes the launch."""
        if exception is None:
            if not ran:
                expected.extend(tensor.clone() for _, tensor in outputs)
            ran.append(config)
            for (name, tensor), theirs in zip(outputs, expected, strict=True):
                if not _same_bits(tensor, theirs) and (fault := difference(tensor, theirs, None)):
                    differing.setdefault(config, f"`{name}` {fault}")
        post_hook(named, exception=exception)

    with mock.patch.dict(vars(tuner), do_bench=run_once, post_hook=compare):
        for config in configs:
            tuner._bench(*tuner.nargs.values(), config=config, **kwargs)
            for storage, copy in copies:
                storage.copy_(copy)
    wrote = not all(map(_same_bits, (tensor for _, tensor in outputs), expected))
    return Agreement(ran[0] if ran else None, differing, checked=wrote and len(ran) > 1)


def _on_the_host(storage: Any) -> Any:
    """A copy. The GPU may have no room for one."""
    return torch.empty(storage.nbytes(), dtype=torch.uint8, device="cpu").untyped_storage().copy_(storage)


def _same_bits(*pair: torch.Tensor) -> bool:
    first, second = (tensor.clone(memory_format=torch.contiguous_format).view(-1) for tensor in pair)
    return torch.equal(first.view(torch.uint8), second.view(torch.uint8))
