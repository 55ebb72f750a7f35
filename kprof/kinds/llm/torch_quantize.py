"""Quantises the weights of a torch model's linear layers with torchao."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kprof.backends.torch import TorchDevice
from kprof.errors import Skip
from kprof.records.warning import ResultWarning

_INT4_GROUP = 64
_NOTABLE_SHARE = 0.1


class DirectUses(torch.overrides.TorchFunctionMode):
    """Notes the weights that go into ops other than `linear`, which torchao's tensors do not supply."""

    def __init__(self) -> None:
        self.weights: set[int] = set()  # By identity.

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if func is not torch.nn.functional.linear and isinstance(output, torch.Tensor):
            given = (*args, *(kwargs or {}).values())
            self.weights |= {id(value) for value in given if isinstance(value, torch.nn.Parameter)}
        return output


def require_kernel(bits: int, device: TorchDevice) -> None:
    """As far as that is known before the model is loaded."""
    if bits == 4 and device.torch_device.type != "cuda":
        raise Skip(f"torchao's 4-bit weights have a kernel on CUDA and ROCm, and none on {device.info.id}")
    if bits == 4 and torch.cuda.get_device_capability(device.torch_device) < (8, 0):
        raise Skip(f"torchao's 4-bit kernel needs compute capability 8.0, which {device.info.name} lacks")


def require_quantisable(module: Any, bits: int) -> None:
    if getattr(module, "hf_quantizer", None):
        raise Skip("the checkpoint is quantised already: leave `quantize` out")
    if bits == 4 and module.dtype != torch.bfloat16:
        raise Skip("torchao's 4-bit kernel multiplies only bfloat16: set `dtype: bfloat16`")


def quantize(
    module: Any, bits: int, device: TorchDevice, direct: DirectUses
) -> tuple[str, list[ResultWarning], float]:
    """In place. Says how, and in how many milliseconds. As in transformers, the output head is left."""
    from torchao import quantization

    # torchao's own settings for inductor are process-wide, and also lower the precision of float32 matmuls.
    if bits == 8:
        how, config = "a scale for each row", quantization.Int8WeightOnlyConfig(set_inductor_config=False)
    else:
        how = f"groups of {_INT4_GROUP}"
        config = quantization.Int4WeightOnlyConfig(
            group_size=_INT4_GROUP,
            int4_packing_format="tile_packed_to_4d",
            int4_tile_packed_ntile=16 if torch.version.hip else 8,
            set_inductor_config=False,
        )
    head = module.get_output_embeddings()
    outer = [part for part in module.modules() if part is head or isinstance(part, torch.nn.Embedding)]
    chosen = {
        part
        for part in module.modules()
        # A subclass may use its weight in ops that torchao does not supply.
        if type(part) is torch.nn.Linear
        and part is not head
        and id(part.weight) not in direct.weights
        and (bits == 8 or _fits_groups(part))
    }
    if not chosen:
        raise Skip("the model has no `torch.nn.Linear` that torchao can quantise")
    matrices = {w for w in module.parameters() if w.ndim > 1} - {w for p in outer for w in p.parameters()}
    left = 1 - sum(part.weight.numel() for part in chosen) / sum(w.numel() for w in matrices)
    del matrices  # Each weight is freed once it is replaced.
    start = time.perf_counter()
    quantization.quantize_(module, config, filter_fn=lambda part, _: part in chosen)
    device.finish()
    ms = (time.perf_counter() - start) * 1e3
    warning = ResultWarning(
        code="partly_quantised",
        message=f"{left:.0%} of the layers' weights, such as any stacked experts, are not quantised",
        next_step="Only linear layers are. Use a checkpoint that is quantised already.",
    )
    return f"torchao, int{bits} weights only, {how}", [warning] if left > _NOTABLE_SHARE else [], ms


def _fits_groups(linear: torch.nn.Linear) -> bool:
    return linear.in_features % _INT4_GROUP == 0
