"""Float32 matmuls on weights that stay on a device, for activations that live on the host."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kprof.backends import find_devices
from kprof.plan.fingerprint import installed_version
from kprof.plan.host import gpu_identity
from kprof.records.machine import DeviceInfo

Array = NDArray[Any]


@dataclass(frozen=True)
class Dense:
    name: str
    upload: Callable[[Array], Any]
    download: Callable[[list[Any]], Array]  # Joins the rows of several results, and waits for them.

    def linear(self, inputs: Array, parts: Sequence[tuple[slice, Array]]) -> Callable[[], Array]:
        """Each part is some rows of `inputs`, and the weights that multiply them: one expert's, or all."""
        resident = [(rows, self.upload(weights).T) for rows, weights in parts]

        def run() -> Array:
            there = self.upload(inputs)
            return self.download([there[rows] @ weights for rows, weights in resident])

        return run


def blas() -> Dense:
    found = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    name = f"CPU BLAS ({found['name'].removeprefix('scipy-')})"
    return Dense(name, np.asarray, lambda parts: parts[0] if len(parts) == 1 else np.concatenate(parts))


def on_device(backend: str, info: DeviceInfo) -> Dense:
    name = f"{info.name} ({backend})"
    if backend == "mlx":
        import mlx.core as mx

        mx.set_default_device(mx.cpu if info.id == "cpu" else mx.gpu)
        return Dense(name, mx.array, lambda parts: np.asarray(mx.concatenate(parts)))
    import torch

    upload = partial(torch.as_tensor, device="mps" if info.id == "metal" else info.id)
    return Dense(name, upload, lambda parts: torch.cat(parts).cpu().numpy())


def best_accelerator() -> Dense | str:
    """Or the reason that there is none. No framework is imported on a machine that shows no card."""
    mac = sys.platform == "darwin"
    if not mac and not gpu_identity()["nodes"]:
        return "this machine has no GPU"
    backends = [name for name in (("mlx", "torch") if mac else ("torch",)) if installed_version(name)]
    for backend in backends:
        if found := [info for info in find_devices(backend) if info.id != "cpu"]:
            return on_device(backend, found[0])
    return (
        f"{' and '.join(backends)} found no GPU"
        if backends
        else "torch, which drives a GPU, is not installed"
    )
