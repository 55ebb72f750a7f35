"""Float32 matmuls on weights that stay on a device, for activations that live on the host."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kprof.backends import find_devices, open_device
from kprof.plan.fingerprint import installed_version
from kprof.plan.host import gpu_identity
from kprof.records.machine import DeviceInfo

Array = NDArray[Any]


@dataclass(frozen=True)
class Float32Matmul:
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


def blas() -> Float32Matmul:
    found = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    name = f"CPU BLAS ({found['name'].removeprefix('scipy-')})"
    return Float32Matmul(
        name, np.asarray, lambda parts: parts[0] if len(parts) == 1 else np.concatenate(parts)
    )


def on_device(backend: str, info: DeviceInfo) -> Float32Matmul:
    name = f"{info.name} ({backend})"
    if backend == "mlx":
        import mlx.core as mx

        open_device(backend, info, threads=1)
        return Float32Matmul(name, mx.array, lambda parts: np.asarray(mx.concatenate(parts)))
    import torch

    from kprof.backends.torch import TorchDevice

    upload = partial(torch.as_tensor, device=TorchDevice(info).torch_device)
    return Float32Matmul(name, upload, lambda parts: torch.cat(parts).cpu().numpy())


def best_accelerator() -> Float32Matmul | str:
    """Or the reason that there is none. No framework is imported on a machine that shows no GPU."""
    mac = sys.platform == "darwin"
    if not mac and not gpu_identity()["nodes"]:
        return "this machine has no GPU"
    backends = [name for name in (("mlx", "torch") if mac else ("torch",)) if installed_version(name)]
    for backend in backends:
        if found := [info for info in find_devices(backend) if info.id != "cpu"]:
            return on_device(backend, found[0])
    return f"{' and '.join(backends)} found no GPU" if backends else "it needs torch, which is not installed"
