"""Sets the attention that `attention:` asks for, and names the kernels that transformers and torch chose."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from transformers.utils import is_flash_attn_2_available, is_flash_attn_3_available

from kprof.errors import Skip

_SDPA_OP = re.compile(r"aten::_scaled_dot_product_(?:attention_)?(flash|efficient|cudnn|math|fused)")


def implementation_name(attention: str) -> str:
    """transformers' name for it. Unasked, transformers would fetch a missing flash kernel from the hub."""
    if attention != "flash":
        return attention
    if is_flash_attn_3_available():
        return "flash_attention_3"
    if is_flash_attn_2_available():
        return "flash_attention_2"
    raise Skip("transformers cannot use the installed flash-attn here: it needs a CUDA or ROCm GPU")


def set_attention(module: Any, name: str) -> None:
    model = type(module).__name__
    if name.startswith("flash") and (module.device.type != "cuda" or module.dtype.itemsize != 2):
        raise Skip("flash attention needs a CUDA or ROCm GPU, and `dtype: bfloat16` or `float16`")
    try:
        module.set_attn_implementation(name)
    except (ValueError, ImportError) as error:
        raise Skip(f"{model} cannot use {name} attention: {str(error).partition('. ')[0]}") from None
    if (kept := module.config._attn_implementation) != name:  # transformers only logs that.
        raise Skip(f"{model} cannot change its attention from {kept} to {name}")


def choices(module: Any, ops: Collection[str]) -> Iterator[tuple[str, str]]:
    """From the names of the ops that one step ran, because both are chosen anew in each call."""
    if backends := {match[1] for op in ops if (match := _SDPA_OP.match(op))}:
        yield "SDPA backend", " and ".join(sorted(backends))
    # transformers gives this attribute to the experts that go through its interface.
    experts = [part for part in module.modules() if hasattr(part, "is_transposed")]
    names = {str(part.config._experts_implementation) for part in experts}
    grouped = [op for op in ops if "grouped" in op]
    if names <= {"auto", "grouped_mm"} and grouped:
        looped = any(op.endswith("fallback") for op in grouped)
        yield "experts", "grouped_mm" + ", as a loop of matmuls" * looped
    elif names:
        yield "experts", " and ".join(sorted(names)).replace("auto", "batched_mm")
